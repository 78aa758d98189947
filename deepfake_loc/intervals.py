"""IoU and Soft-NMS for spans. A span is a (start, end) pair in any one unit, and an array of spans is (..., 2)."""

import numpy as np

SOFT_NMS_SIGMA = 0.72
SOFT_NMS_IOU_THRESHOLD = 0.2
_IOU_MAP_BLOCK_FRAMES = 1024  # bounds the temporary arrays of `compute_iou_map`, whatever a span's length


def compute_iou(first: tuple[float, float], second: tuple[float, float]) -> float:
    """Return the intersection over union of two (start, end) spans, or 0 if their intersection has no length."""
    intersection = min(first[1], second[1]) - max(first[0], second[0])
    union = max(first[1], second[1]) - min(first[0], second[0])
    return intersection / union if intersection > 0 else 0.0


def compute_elementwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Apply `compute_iou` to two (..., 2) arrays of spans whose leading axes broadcast, and return (...)."""
    intersection = np.minimum(first[..., 1], second[..., 1]) - np.maximum(first[..., 0], second[..., 0])
    union = np.maximum(first[..., 1], second[..., 1]) - np.minimum(first[..., 0], second[..., 0])
    return np.maximum(intersection, 0) / np.where(intersection > 0, union, 1)


def compute_pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the IoU of every span of `first` (..., 2) with every span of `second` (M, 2), as (..., M)."""
    return compute_elementwise_iou(first[..., None, :], second)


def soft_nms(
    spans: np.ndarray,
    scores: np.ndarray,
    max_count: int,
    sigma: float = SOFT_NMS_SIGMA,
    iou_threshold: float = SOFT_NMS_IOU_THRESHOLD,
) -> tuple[np.ndarray, np.ndarray]:
    """Select up to `max_count` of `spans` (N, 2) by Gaussian Soft-NMS on `scores` (N,) (Bodla et al., 2017).

    Each selected span multiplies by exp(-IoU^2 / `sigma`) the score of every span whose IoU with it exceeds
    `iou_threshold`. Returns the selected indices, best first, and their decayed scores.
    """
    remaining_scores = scores.astype(np.float64)
    indices, decayed_scores = [], []
    for _ in range(min(max_count, len(scores))):
        best_index = int(remaining_scores.argmax())
        indices.append(best_index)
        decayed_scores.append(remaining_scores[best_index])
        iou = compute_elementwise_iou(spans[best_index], spans)
        remaining_scores *= np.where(iou > iou_threshold, np.exp(-(iou**2) / sigma), 1)
        remaining_scores[best_index] = -np.inf
    return np.array(indices, int), np.array(decayed_scores)


def compute_iou_map(spans: np.ndarray, durations: int, frames: int) -> np.ndarray:
    """Return the boundary map's target (HBMNet eq. 4) as (`durations`, `frames`).

    Cell [d, i] stands for frames i to i + d, and holds its highest IoU with any of `spans` (N, 2), given in frames.
    """
    iou_map = np.zeros((durations, frames), np.float32)
    for span in spans:
        first_start, last_start = np.clip([np.floor(span[0]) - durations, np.ceil(span[1])], 0, frames).astype(int)
        for block_start in range(first_start, last_start, _IOU_MAP_BLOCK_FRAMES):
            block = iou_map[:, block_start : min(last_start, block_start + _IOU_MAP_BLOCK_FRAMES)]
            rows, columns = np.indices(block.shape)
            starts = block_start + columns
            cells = np.stack([starts, starts + rows + 1], -1)
            np.maximum(block, compute_elementwise_iou(cells, span), out=block)
    return iou_map


def find_runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """Return the half-open index range (start, stop) of each run of true values in the 1-D `mask`."""
    edges = np.flatnonzero(np.diff(mask.astype(np.int8), prepend=0, append=0)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
