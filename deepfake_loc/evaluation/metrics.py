"""The main metrics for plain lists and arrays. Fake is the positive class, and an undefined metric is NaN."""

import numpy as np

from deepfake_loc.evaluation.matching import Matching
from deepfake_loc.evaluation.ranking import ErrorCurve, Ranking
from deepfake_loc.timeline import Segment, segments_to_rows


def error_curve(truth: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> ErrorCurve:
    """Return the DET curve of items with `truth` (1 is fake), `score` and optional `weight`, all of one shape."""
    counts = None if weight is None else np.ravel(weight).astype(float)
    return Ranking(np.ravel(truth), np.ravel(score), counts).curve()


def equal_error_rate(truth: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> float:
    """Return the rate at which false positives and false negatives are equal. Arguments are as for `error_curve`."""
    return error_curve(truth, score, weight).equal_error_rate


def auc(truth: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> float:
    """Return the probability that a fake item scores above a genuine one. Arguments are as for `error_curve`."""
    return error_curve(truth, score, weight).auc


def average_precision(truths: list[list[Segment]], proposals: list[list[Segment]], iou: float) -> float:
    """Return ActivityNet's AP at the threshold `iou`. Both lists have one item per clip; tracks are not compared."""
    return _match_segments(truths, proposals).average_precision([iou])[0]


def average_recall(truths: list[list[Segment]], proposals: list[list[Segment]], count: int) -> float:
    """Return the recall of each clip's best `count` proposals, averaged over IoU thresholds from 0.5 to 0.95."""
    return _match_segments(truths, proposals).average_recall(count)


def _match_segments(truths: list[list[Segment]], proposals: list[list[Segment]]) -> Matching:
    """Match `proposals` with `truths`, which both have one list of segments per clip."""
    if len(truths) != len(proposals):
        raise ValueError(f"There are truths for {len(truths)} clips and proposals for {len(proposals)}.")
    true_spans = [segments_to_rows(segments)[:, 1:] for segments in truths]
    return Matching(true_spans, [segments_to_rows(segments) for segments in proposals])
