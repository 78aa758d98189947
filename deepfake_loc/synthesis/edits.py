"""Random edit plans: where a clip is cut and which of its spans are regenerated, for audio and video alike."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from deepfake_loc.synthesis.sampling import choose_item, sample_log_uniform

Span = tuple[int, int]  # the first index and one past the last, in samples or frames

_DELETED_SECONDS = 0.2, 0.9
_DELETION_BOUNDARY_SECONDS = 0.25, 0.6
_INSERTED_SECONDS = 0.3, 1.3
_REPLACED_SECONDS = 0.2, 1.7
_SINGLE_REPLACED_SECONDS = 0.3, 1.7
_REPLACEMENT_COUNTS = 1, 1, 1, 2, 2, 3  # drawn uniformly
_MIN_GAP_SECONDS = 0.15  # between two replacements


@dataclass(frozen=True)
class Edit:
    """How a clip is assembled from a source. Indices count samples or frames, as the caller does."""

    source_spans: list[Span]  # the parts of the source that make up the clip, in order
    fake_spans: list[Span]  # the parts of the clip that are regenerated

    def get_source_indices(self) -> np.ndarray:
        """Return the source index of each sample or frame of the clip."""
        return np.concatenate([np.arange(start, end) for start, end in self.source_spans])

    def get_cuts(self) -> list[tuple[int, int]]:
        """Return, for each cut, its index in the clip and the source index at which the preceding span ends."""
        cuts, clip_index = [], 0
        for start, end in self.source_spans[:-1]:
            clip_index += end - start
            cuts.append((clip_index, end))
        return cuts


def sample_edit(
    kind: str, rng: Generator, length: int, rate: float, position_weights: np.ndarray, single_span: bool = False
) -> Edit:
    """Draw a random edit of a source.

    Args:
        kind: "replacement", "insertion", "deletion" or "whole".
        rng: The random generator.
        length: The edited clip's length, in samples or frames.
        rate: Samples or frames per second.
        position_weights: For each index of the source, the relative probability that a span is centred on it. For
            an insertion or a deletion, the source must be at least one second longer than `length`.
        single_span: Whether a replacement has exactly one span instead of up to three.
    """

    def sample_start(span_length: int, limit: int) -> int:
        cumulative = np.cumsum(position_weights[:limit], dtype=np.float64)
        centre = int(np.searchsorted(cumulative, rng.uniform(0, cumulative[-1])))
        return int(np.clip(centre - span_length // 2, 0, limit - span_length))

    def sample_length(range_seconds: tuple[float, float]) -> int:
        return min(round(sample_log_uniform(rng, *range_seconds) * rate), length // 2)

    if kind == "whole":
        return Edit([(0, length)], [(0, length)])
    if kind == "deletion":
        deleted_length = sample_length(_DELETED_SECONDS)
        boundary_length = sample_length(_DELETION_BOUNDARY_SECONDS)
        start = sample_start(boundary_length, length)
        cut = start + boundary_length // 2
        return Edit([(0, cut), (cut + deleted_length, length + deleted_length)], [(start, start + boundary_length)])
    if kind == "insertion":
        inserted_length = sample_length(_INSERTED_SECONDS)
        start = sample_start(inserted_length, length)
        source_start = sample_start(inserted_length, len(position_weights))
        source_spans = [(0, start), (source_start, source_start + inserted_length), (start, length - inserted_length)]
        return Edit(source_spans, [(start, start + inserted_length)])

    spans: list[Span] = []
    min_gap = round(_MIN_GAP_SECONDS * rate)
    for _ in range(1 if single_span else choose_item(rng, _REPLACEMENT_COUNTS)):
        span_length = sample_length(_SINGLE_REPLACED_SECONDS if single_span else _REPLACED_SECONDS)
        start = sample_start(span_length, length)
        end = start + span_length
        if all(start > other_end + min_gap or end < other_start - min_gap for other_start, other_end in spans):
            spans.append((start, end))
    return Edit([(0, length)], sorted(spans))
