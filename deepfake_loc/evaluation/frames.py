"""Rasterize true spans and predictions into frames of 20 to 640 ms."""

from collections.abc import Sequence

import numpy as np

from deepfake_loc.evaluation.matching import concatenate_clips
from deepfake_loc.evaluation.predictions import Prediction
from deepfake_loc.evaluation.ranking import Ranking
from deepfake_loc.timeline import AUDIO_FRAME_RATE

RESOLUTIONS_MS = (20, 40, 80, 160, 320, 640)

_MAX_POOLING_FACTOR = RESOLUTIONS_MS[-1] // RESOLUTIONS_MS[0]
_MAX_FRAMES_PER_BLOCK = 1_000_000
_FRAME_TOLERANCE = 1e-4  # a time this close to a frame boundary, in frames, is on it


class FrameScores:
    """Frame labels and scores of a data set. A coarse frame is fake if any part is, and has its parts' highest score.

    Each argument has one item per clip: (start, end) rows in `truths`, (score, start, end) rows in `findings`, and
    `durations` in seconds. `rankings` has a `Ranking` of the clips in `scored_mask` for each of RESOLUTIONS_MS.
    `confusion[clip, is_fake, is_flagged]` counts the 20 ms frames of every clip.
    """

    def __init__(
        self,
        truths: Sequence[np.ndarray],
        predictions: Sequence[Prediction],
        findings: Sequence[np.ndarray],
        durations: np.ndarray,
        scored_mask: np.ndarray,
    ) -> None:
        frame_counts = np.ceil(durations * AUDIO_FRAME_RATE - _FRAME_TOLERANCE).astype(int).clip(1)
        self.confusion = np.zeros((len(frame_counts), 2, 2))
        runs: dict[int, list[tuple[np.ndarray, ...]]] = {resolution_ms: [] for resolution_ms in RESOLUTIONS_MS}
        block_starts = (np.flatnonzero(np.diff(frame_counts.cumsum() // _MAX_FRAMES_PER_BLOCK)) + 1).tolist()
        for block in map(slice, [0, *block_starts], [*block_starts, len(frame_counts)], strict=True):
            packed = _PackedClips(frame_counts[block])
            is_fake = packed.rasterize_spans(truths[block], include_points=True)
            is_flagged = packed.rasterize_spans([rows[:, 1:] for rows in findings[block]])
            cells = (packed.clip_indices * 4 + is_fake * 2 + is_flagged)[packed.valid_mask]
            self.confusion[block] = np.bincount(cells, minlength=self.confusion[block].size).reshape(-1, 2, 2)

            scores = packed.rasterize_scores(predictions[block])
            clip_indices = packed.clip_indices + block.start
            mask = packed.valid_mask & scored_mask[clip_indices]
            for resolution_ms in RESOLUTIONS_MS:
                if resolution_ms > RESOLUTIONS_MS[0]:
                    is_fake = is_fake[::2] | is_fake[1::2]
                    scores = np.maximum(scores[::2], scores[1::2])
                    clip_indices, mask = clip_indices[::2], mask[::2]
                runs[resolution_ms].append(_encode_runs(is_fake[mask], scores[mask], clip_indices[mask]))
        self.rankings = {
            resolution_ms: Ranking(*map(np.concatenate, zip(*runs.pop(resolution_ms), strict=True)))
            for resolution_ms in RESOLUTIONS_MS
        }


def _encode_runs(is_fake: np.ndarray, scores: np.ndarray, clip_indices: np.ndarray) -> tuple[np.ndarray, ...]:
    """Run-length encode three (frames,) arrays into the (labels, scores, counts, clip_indices) of a `Ranking`."""
    differs = (is_fake[1:] != is_fake[:-1]) | (scores[1:] != scores[:-1]) | (clip_indices[1:] != clip_indices[:-1])
    starts = np.flatnonzero(np.r_[True, differs][: len(is_fake)])
    counts = np.diff(starts, append=len(is_fake)).astype(np.float32)
    return is_fake[starts], scores[starts], counts, clip_indices[starts]


class _PackedClips:
    """One frame axis for clips with `frame_counts` frames of 20 ms, each padded to a multiple of the coarsest frame."""

    def __init__(self, frame_counts: np.ndarray) -> None:
        self._frame_counts = frame_counts
        padded_counts = frame_counts + -frame_counts % _MAX_POOLING_FACTOR
        self._offsets = padded_counts.cumsum() - padded_counts
        self.clip_indices = np.repeat(np.arange(len(frame_counts), dtype=np.int32), padded_counts)
        self.valid_mask = np.arange(len(self.clip_indices)) < (self._offsets + frame_counts)[self.clip_indices]

    def _spans_to_frames(
        self, spans: np.ndarray, clip_indices: np.ndarray, include_points: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the first frame that each (start, end) row of `spans` touches, and one past the last."""
        starts = np.floor(spans[:, 0] * AUDIO_FRAME_RATE + _FRAME_TOLERANCE)
        ends = np.ceil(spans[:, 1] * AUDIO_FRAME_RATE - _FRAME_TOLERANCE)
        ends = np.where(spans[:, 1] > spans[:, 0], ends, starts + include_points)
        frame_counts, offsets = self._frame_counts[clip_indices], self._offsets[clip_indices]
        starts = starts.clip(0, frame_counts).astype(int) + offsets
        ends = ends.clip(0, frame_counts).astype(int) + offsets
        return starts, np.maximum(starts, ends)

    def rasterize_spans(self, spans: Sequence[np.ndarray], include_points: bool = False) -> np.ndarray:
        """Return a (frames,) mask of the frames that `spans` touch, given one array of (start, end) rows per clip.

        With `include_points`, a span of zero length marks the frame in which it lies.
        """
        starts, ends = self._spans_to_frames(*concatenate_clips(spans, 2), include_points)
        length = len(self.clip_indices) + 1
        open_span_counts = (np.bincount(starts, minlength=length) - np.bincount(ends, minlength=length)).cumsum()
        return open_span_counts[:-1] > 0

    def rasterize_scores(self, predictions: Sequence[Prediction]) -> np.ndarray:
        """Return (frames,) scores: a prediction's `frames`, or else the best score of the proposals on each frame."""
        proposals = [each.proposals if each.frames is None else each.proposals[:0] for each in predictions]
        rows, clip_indices = concatenate_clips(proposals, 3)
        starts, ends = self._spans_to_frames(rows[:, 1:], clip_indices)
        # A sparse table in reverse: two windows of 2**level frames cover a span. Each pass writes the scores of its
        # level at their windows' first frames, then splits every window in two.
        levels = np.frexp(ends - starts)[1] - 1
        scores = np.full(len(self.clip_indices), -np.inf, np.float32)
        for level in range(levels.max(initial=-1), -1, -1):
            window_size, on_level = 2**level, levels == level
            for window_starts in (starts[on_level], ends[on_level] - window_size):
                np.maximum.at(scores, window_starts, rows[on_level, 0].astype(np.float32))
            if half_size := window_size // 2:
                scores[half_size:] = np.maximum(scores[half_size:], scores[:-half_size])
        for prediction, offset, frame_count in zip(predictions, self._offsets, self._frame_counts, strict=True):
            if prediction.frames is not None:
                frame_scores = prediction.frames[:frame_count]
                scores[offset : offset + len(frame_scores)] = frame_scores
        scores[scores == 0] = -np.inf  # the same as no proposal, which ranks below even a negative score
        return scores
