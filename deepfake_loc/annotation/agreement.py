"""Agreement between two annotators. Audio and video are compared separately; a segment on both counts on each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from deepfake_loc.intervals import compute_pairwise_iou
from deepfake_loc.timeline import VIDEO_FRAME_RATE, Segment

Span = tuple[float, float]  # start and end in seconds

_TRACKS = ("audio", "visual")
_FRAME_SECONDS = 1 / VIDEO_FRAME_RATE
_EPSILON = 1e-9


def _select_spans(segments: Sequence[Segment], track: str) -> list[Span]:
    """Return the spans of the `segments` that lie on `track` or on both tracks."""
    return [(segment.start, segment.end) for segment in segments if segment.track in (track, "both")]


def _count_matches(first_spans: list[Span], second_spans: list[Span], min_iou: float) -> int:
    """Match spans one to one, greedily by descending IoU down to `min_iou`, and return the number of pairs.

    Two spans that together cover at most one frame, such as two zero-length removals, count as IoU 1.
    """
    if not (first_spans and second_spans):
        return 0
    if first_spans == second_spans:  # as when both accepted the same proposals
        return len(first_spans)
    second_array = np.array(second_spans)
    candidates = []
    for first_index, span in enumerate(np.array(first_spans)):
        ious = compute_pairwise_iou(span, second_array)
        extents = np.maximum(span[1], second_array[:, 1]) - np.minimum(span[0], second_array[:, 0])
        ious[extents <= _FRAME_SECONDS + _EPSILON] = 1
        candidates += [(ious[index], first_index, index) for index in np.flatnonzero(ious >= min_iou - _EPSILON)]
    first_matched, second_matched = set(), set()
    for _, first_index, second_index in sorted(candidates, reverse=True):
        if first_index not in first_matched and second_index not in second_matched:
            first_matched.add(first_index)
            second_matched.add(second_index)
    return len(first_matched)


def _compute_frame_bitmask(spans: list[Span]) -> int:
    """Return an integer whose bit i is set if one of `spans` covers the centre of video frame i."""
    bitmask = 0
    for start, end in spans:
        bitmask |= (1 << round(end * VIDEO_FRAME_RATE)) - (1 << round(start * VIDEO_FRAME_RATE))
    return bitmask


@dataclass
class AgreementCounts:
    """The counts behind the agreement of one pair of annotators, accumulated over clips."""

    min_iou: float  # at which two segments match
    clip_count: int = 0
    segment_count: int = 0  # of both annotators
    matched_segment_count: int = 0
    frame_count: int = 0
    first_fake_frame_count: int = 0
    second_fake_frame_count: int = 0
    differing_frame_count: int = 0

    def add_clip(self, first: Sequence[Segment], second: Sequence[Segment], track_seconds: float = 0) -> Self:
        """Add the two annotators' segments on one clip. `track_seconds` is its duration times its track count."""
        self.clip_count += 1
        marked_frame_count = 0
        for track in _TRACKS:
            first_spans, second_spans = _select_spans(first, track), _select_spans(second, track)
            self.segment_count += len(first_spans) + len(second_spans)
            self.matched_segment_count += 2 * _count_matches(first_spans, second_spans, self.min_iou)
            first_mask, second_mask = _compute_frame_bitmask(first_spans), _compute_frame_bitmask(second_spans)
            self.first_fake_frame_count += first_mask.bit_count()
            self.second_fake_frame_count += second_mask.bit_count()
            self.differing_frame_count += (first_mask ^ second_mask).bit_count()
            marked_frame_count += (first_mask | second_mask).bit_count()
        self.frame_count += max(marked_frame_count, round(track_seconds * VIDEO_FRAME_RATE))
        return self

    @property
    def f1(self) -> float | None:
        """The fraction of segments that have a match, or None if neither annotator has marked any."""
        return self.matched_segment_count / self.segment_count if self.segment_count else None

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa over frames, or None if both annotators gave every frame the same single label."""
        first, second, total = self.first_fake_frame_count, self.second_fake_frame_count, self.frame_count
        chance_disagreement = first * (total - second) + second * (total - first)
        return 1 - self.differing_frame_count * total / chance_disagreement if chance_disagreement else None
