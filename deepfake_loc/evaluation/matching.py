"""Average precision and recall of proposals, by ActivityNet's rules or by the AV-Deepfake1M evaluator's."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from deepfake_loc.intervals import compute_elementwise_iou

IOU_THRESHOLDS = tuple(round(0.5 + 0.05 * step, 2) for step in range(10))

_IOU_TOLERANCE = 1e-9  # keeps an IoU that equals the threshold from failing by rounding
_MAX_PAIRS_PER_BLOCK = 2_000_000


def concatenate_clips(arrays: Sequence[np.ndarray], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate one (rows, `width`) array per clip. Return the rows, and the clip index of each."""
    clip_indices = np.repeat(np.arange(len(arrays), dtype=np.int32), [len(array) for array in arrays])
    return np.concatenate([np.zeros((0, width)), *arrays]), clip_indices


class Matching:
    """The overlaps between true spans and proposals, computed once for all thresholds.

    `truths` has one array of (start, end) rows per clip, and `proposals` one of (score, start, end) rows. `official`
    selects the AV-Deepfake1M evaluator's rules and float32 arithmetic. The metrics accept `weights` of shape (clips,),
    which select a subgroup or a bootstrap sample.
    """

    def __init__(self, truths: Sequence[np.ndarray], proposals: Sequence[np.ndarray], official: bool = False) -> None:
        self._official = official
        self._clip_count = len(truths)
        dtype = np.float32 if official else np.float64
        true_spans, self._truth_clips = concatenate_clips(truths, 2)
        rows, proposal_clips = concatenate_clips(proposals, 3)
        true_spans, rows = true_spans.astype(dtype, copy=False), rows.astype(dtype, copy=False)

        score_order = np.argsort(-rows[:, 0], kind="stable")
        self._clips_by_rank = proposal_clips[score_order]
        self._global_ranks = np.empty_like(score_order)
        self._global_ranks[score_order] = np.arange(len(score_order))

        # Within a clip, the official rules rank proposals in file order, and the standard rules by score.
        clip_offsets = np.searchsorted(proposal_clips, np.arange(self._clip_count + 1))
        self._clip_ranks = np.arange(len(proposal_clips)) - clip_offsets[proposal_clips]
        if not official:
            clip_then_score_order = score_order[np.argsort(self._clips_by_rank, kind="stable")]
            self._clip_ranks[clip_then_score_order] = self._clip_ranks.copy()

        truth_indices, proposal_indices, ious = _find_overlapping_pairs(
            true_spans, rows[:, 1:], clip_offsets[self._truth_clips], clip_offsets[self._truth_clips + 1]
        )
        # Greedy matching tries the pairs officially in listed order, and otherwise by best score, then best IoU.
        pair_order = slice(None) if official else np.lexsort((-ious, self._global_ranks[proposal_indices]))
        self._pair_truths = truth_indices[pair_order]
        self._pair_proposals = proposal_indices[pair_order]
        self._pair_ious = ious[pair_order]
        self._true_positive_cache: dict[float, np.ndarray] = {}

    def _select_pairs(self, iou_threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the truth indices and proposal indices of the pairs that pass `iou_threshold`."""
        if self._official:
            passes = self._pair_ious > np.float32(iou_threshold)
        else:
            passes = self._pair_ious >= iou_threshold - _IOU_TOLERANCE
        return self._pair_truths[passes], self._pair_proposals[passes]

    def _find_true_positives(self, iou_threshold: float) -> np.ndarray:
        """Return the sorted global ranks of the proposals that greedy one-to-one matching pairs with a true span."""
        if iou_threshold not in self._true_positive_cache:
            matched_truths: set[int] = set()
            matched_proposals: set[int] = set()
            truth_indices, proposal_indices = self._select_pairs(iou_threshold)
            for truth, proposal in zip(truth_indices.tolist(), proposal_indices.tolist(), strict=True):
                if truth not in matched_truths and proposal not in matched_proposals:
                    matched_truths.add(truth)
                    matched_proposals.add(proposal)
            self._true_positive_cache[iou_threshold] = np.sort(self._global_ranks[np.fromiter(matched_proposals, int)])
        return self._true_positive_cache[iou_threshold]

    def precision_recall(
        self, ious: Sequence[float], weights: np.ndarray | None = None
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return (interpolated precision, recall) for each threshold in `ious`, with one point per true positive."""
        weights = np.ones(self._clip_count) if weights is None else weights
        weights_by_rank = weights[self._clips_by_rank]
        proposal_counts = np.cumsum(weights_by_rank)
        truth_count = weights[self._truth_clips].sum()
        curves = []
        for iou_threshold in ious:
            ranks = self._find_true_positives(iou_threshold)
            ranks = ranks[weights_by_rank[ranks] > 0]
            true_positive_counts = np.cumsum(weights_by_rank[ranks])
            raw_precision = true_positive_counts / proposal_counts[ranks]
            precision = np.maximum.accumulate(raw_precision[::-1])[::-1]
            if self._official and len(ranks) and proposal_counts[ranks[0]] == true_positive_counts[0]:
                precision[0] *= 1 - 1 / true_positive_counts[0]  # the evaluator never counts the top proposal
            curves.append((precision, true_positive_counts / (truth_count or 1)))
        return curves

    def average_precision(self, ious: Sequence[float], weights: np.ndarray | None = None) -> list[float]:
        """Return the AP at each threshold in `ious`, or NaN if the weighted clips have no true span."""
        has_truths = len(self._truth_clips) if weights is None else weights[self._truth_clips].any()
        if not has_truths:
            return [float("nan")] * len(ious)
        curves = self.precision_recall(ious, weights)
        return [float((precision * np.diff(recall, prepend=0)).sum()) for precision, recall in curves]

    @cached_property
    def _first_match_ranks(self) -> np.ndarray:
        """The rank within its clip of the first proposal that matches each true span, as (IOU_THRESHOLDS, truths)."""
        ranks = np.full((len(IOU_THRESHOLDS), len(self._truth_clips)), np.iinfo(np.int64).max)
        for threshold_ranks, iou_threshold in zip(ranks, IOU_THRESHOLDS, strict=True):
            truth_indices, proposal_indices = self._select_pairs(iou_threshold)
            np.minimum.at(threshold_ranks, truth_indices, self._clip_ranks[proposal_indices])
        return ranks

    def average_recall(self, count: int, weights: np.ndarray | None = None) -> float:
        """Return the fraction of true spans matched by a clip's first `count` proposals, over IOU_THRESHOLDS."""
        truth_weights = np.ones(len(self._truth_clips)) if weights is None else weights[self._truth_clips]
        if not truth_weights.any():
            return float("nan")
        recall_per_truth = (self._first_match_ranks < count).mean(axis=0)
        return float((recall_per_truth * truth_weights).sum() / truth_weights.sum())


def _find_overlapping_pairs(
    true_spans: np.ndarray, proposed_spans: np.ndarray, start_indices: np.ndarray, end_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (truth indices, proposal indices, IoUs) of all overlapping pairs, in the dtype of the spans.

    True span i is compared with `proposed_spans[start_indices[i]:end_indices[i]]`, in blocks that bound memory.
    """
    pair_counts = end_indices - start_indices
    block_starts = np.flatnonzero(np.diff(pair_counts.cumsum() // _MAX_PAIRS_PER_BLOCK)) + 1
    blocks = []
    for block in np.split(np.arange(len(true_spans)), block_starts):
        counts = pair_counts[block]
        truth_indices = np.repeat(block, counts)
        proposal_indices = np.arange(len(truth_indices)) + np.repeat(end_indices[block] - counts.cumsum(), counts)
        ious = compute_elementwise_iou(true_spans[truth_indices], proposed_spans[proposal_indices])
        overlaps = ious > 0
        blocks.append((truth_indices[overlaps], proposal_indices[overlaps], ious[overlaps]))
    truth_indices, proposal_indices, ious = map(np.concatenate, zip(*blocks, strict=True))
    return truth_indices, proposal_indices, ious
