"""Decoding HBMNet's boundary map and curves into scored spans (eq. 9). This module needs no torch."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def score_cells(boundary_map: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Score each cell of `boundary_map` (L, frames) by eq. 9: confidence * start * end * mean content.

    `curves` is (3, frames): the start, end and content probabilities. Cell [d, i] spans frames i to i + d, and scores
    0 if that runs past the last frame.
    """
    durations, frame_count = boundary_map.shape
    start, end, content = curves

    def sample_at_last_frame(curve: np.ndarray) -> np.ndarray:
        return sliding_window_view(np.pad(curve, (0, durations - 1)), frame_count)

    span_lengths = np.arange(1, durations + 1, dtype=np.float32)[:, None]
    mean_content = sample_at_last_frame(content).cumsum(0) / span_lengths
    return boundary_map * start * sample_at_last_frame(end) * mean_content


def select_top_cells(scores: np.ndarray, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Select the `max_count` highest positive cells of `scores` (L, frames).

    Returns their spans (N, 2) as first frame and one past the last, and their scores (N,), in the map's order.
    """
    flat_scores = scores.ravel()
    indices = np.argpartition(flat_scores, -min(max_count, len(flat_scores)))[-max_count:]
    indices = np.sort(indices[flat_scores[indices] > 0])
    rows, starts = np.unravel_index(indices, scores.shape)
    return np.stack([starts, starts + rows + 1], 1), flat_scores[indices]


def compute_cell_factors(curves: np.ndarray, first_frames: np.ndarray, last_frames: np.ndarray) -> list[np.ndarray]:
    """Return eq. 9's start, end and mean content factors, from `curves` (3, frames), for some spans.

    Each span runs from its entry of `first_frames` to that of `last_frames`, inclusive, clipped to the last frame.
    """
    start, end, content = curves
    last_frames = np.minimum(last_frames, curves.shape[1] - 1)
    cumulative = np.r_[0, np.nancumsum(content, dtype=np.float64)]
    mean_content = (cumulative[last_frames + 1] - cumulative[first_frames]) / (last_frames + 1 - first_frames)
    return [start[first_frames], end[last_frames], mean_content]
