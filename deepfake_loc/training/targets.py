"""Training targets from a clip's fake spans. `spans` is always (count, 2): start and end, in fractional frames."""

from dataclasses import dataclass

import numpy as np

from deepfake_loc.intervals import compute_iou_map

_EDGE_WIDTH_FRAMES = 2  # HBMNet's d^f
_BOUNDARY_WIDTH_FRAMES = 3  # of T3-Tracer's boundary target


def compute_frame_coverage(spans: np.ndarray, frame_count: int) -> np.ndarray:
    """Return, as (frame_count,), the largest fraction of each frame that one of `spans` covers: the IoA."""
    frame_starts = np.arange(frame_count)[:, None]
    overlaps = np.minimum(frame_starts + 1, spans[:, 1]) - np.maximum(frame_starts, spans[:, 0])
    return overlaps.max(1, initial=0).astype(np.float32)


def _compute_window_coverage(centres: np.ndarray, width_frames: float, frame_count: int) -> np.ndarray:
    """Return, as (frame_count,), each frame's coverage by windows of `width_frames` around `centres`."""
    return compute_frame_coverage(centres[:, None] + np.array([-width_frames, width_frames]) / 2, frame_count)


@dataclass(frozen=True)
class StemTargets:
    """The targets of one HBMNet stem for one clip."""

    curves: np.ndarray  # (3, frames): start, end and content
    boundary_map: np.ndarray  # (L, frames): eq. 4


def compute_stem_targets(spans: np.ndarray, frame_count: int, duration_count: int) -> StemTargets:
    """Return HBMNet's targets for `frame_count` frames and a boundary map with `duration_count` (L) rows.

    The start curve peaks on a span's first frame and the end curve on its last, so time reversal swaps them exactly.
    """
    start = _compute_window_coverage(spans[:, 0] + 0.5, _EDGE_WIDTH_FRAMES, frame_count)
    end = _compute_window_coverage(spans[:, 1] - 0.5, _EDGE_WIDTH_FRAMES, frame_count)
    content = compute_frame_coverage(spans, frame_count)
    return StemTargets(np.stack([start, end, content]), compute_iou_map(spans, duration_count, frame_count))


def compute_boundary_targets(spans: np.ndarray, clip_frames: int, padded_frames: int) -> np.ndarray:
    """Return T3-Tracer's soft boundary target as (padded_frames,): a 3-frame window around each edge of `spans`.

    Edges at 0 and at `clip_frames`, the unpadded length, are not transitions between real and fake and are skipped.
    """
    edges = spans.ravel()
    interior_edges = edges[(edges > 0) & (edges < clip_frames)]
    return _compute_window_coverage(interior_edges, _BOUNDARY_WIDTH_FRAMES, padded_frames)
