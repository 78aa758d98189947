"""DET curves of scored frames or clips. Fake is the positive class."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """A DET curve: the false positive and false negative rates as the threshold falls from above every score.

    The curve is linear between points, so tied scores are broken at random. It is NaN unless both classes occur.
    """

    false_positives: np.ndarray
    false_negatives: np.ndarray

    @property
    def equal_error_rate(self) -> float:
        """The rate at which false positives and false negatives are equal."""
        return float(np.interp(0, self.false_positives - self.false_negatives, self.false_positives))

    @property
    def auc(self) -> float:
        """The area under the ROC curve."""
        return 1 - float(np.trapezoid(self.false_negatives, self.false_positives))


class Ranking:
    """Items sorted by score once, so that the curve of a subgroup or a bootstrap sample takes one linear pass.

    All arguments have shape (items,). `labels` is true for fake, `counts` is how many identical items each stands for
    (default 1), and `clip_indices` is the clip that each belongs to (default: its own index).
    """

    def __init__(
        self,
        labels: np.ndarray,
        scores: np.ndarray,
        counts: np.ndarray | None = None,
        clip_indices: np.ndarray | None = None,
    ) -> None:
        order = np.argsort(scores)[::-1]
        counts = np.ones(len(order)) if counts is None else counts[order]
        self._fake_counts = counts * (labels[order] > 0.5)
        self._genuine_counts = counts - self._fake_counts
        self._clip_indices = order if clip_indices is None else clip_indices[order]
        sorted_scores = scores[order]
        is_threshold = np.r_[True, sorted_scores[1:] != sorted_scores[:-1], True][: len(order) + 1]
        self._threshold_indices = np.flatnonzero(is_threshold)

    def curve(self, clip_weights: np.ndarray | None = None) -> ErrorCurve:
        """Return the DET curve, with each item counted `clip_weights[its clip]` times (default: once)."""
        weights = 1 if clip_weights is None else clip_weights[self._clip_indices]
        false_positives = np.r_[0, np.cumsum(self._genuine_counts * weights, dtype=np.float64)][self._threshold_indices]
        true_positives = np.r_[0, np.cumsum(self._fake_counts * weights, dtype=np.float64)][self._threshold_indices]
        if not (false_positives[-1] and true_positives[-1]):
            return ErrorCurve(np.full(2, np.nan), np.full(2, np.nan))
        return ErrorCurve(false_positives / false_positives[-1], 1 - true_positives / true_positives[-1])
