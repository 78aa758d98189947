"""Coarse alignment of audio or video: nearest-neighbour search for one-second windows of the query in the reference."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

CANDIDATE_SPEEDS = [1.04**power for power in range(-9, 19) if power]  # 0.7 to 2
OFFSET_TOLERANCE_SECONDS = 0.065  # offsets that are closer count as equal

_TAP_SECONDS = 0.04  # a window is a series of feature vectors, or taps, at this spacing in the reference's time
_MIN_TAPS, _SHORT_WINDOW_TAPS, _MAX_TAPS = 5, 8, 25
_PROBE_WINDOW_COUNT = 12
_MAX_ANCHOR_GAP_SECONDS = 3
_MAX_REPEAT_CANDIDATES = 24

# Thresholds on cosine similarity.
_UNSCALED_SIMILARITY = 0.8  # to try the unchanged speed before ranking the others
_ISOLATED_SIMILARITY = 0.6  # to accept a window whose neighbours disagree with it
_SUPPORTED_SIMILARITY = 0.2  # to accept a window that a neighbour agrees with
_CANDIDATE_SIMILARITY = 0.4  # to propose an offset that the waveforms have yet to confirm

_CHUNK_WINDOWS = 2048
_LOCAL_SEARCH_SECONDS = 60  # on either side of the expected position
_GROUP_WINDOWS = 150  # about a minute of the query
_COARSE_STRIDE_WINDOWS = 15
_BLOCK_SECONDS, _BLOCK_CONTEXT_SECONDS = 10, 2


@dataclass(frozen=True)
class TimeScale:
    """The query's playback speed and pitch, as factors of the reference's."""

    speed: float = 1.0
    pitch: float = 1.0


@dataclass(frozen=True, eq=False)
class Anchors:
    """The query windows that were found in the reference."""

    times: np.ndarray  # of their centres, in the query's seconds
    offsets: np.ndarray
    scale: TimeScale
    similarity: float = 0.0  # the 80th percentile over all of the query's windows

    def split_into_chains(self) -> list[np.ndarray]:
        """Return the indices of each run of anchors that has no jump in offset and no long gap."""
        if not len(self.times):
            return []
        has_jump = np.abs(np.diff(self.offsets)) > OFFSET_TOLERANCE_SECONDS
        has_gap = np.diff(self.times) > _MAX_ANCHOR_GAP_SECONDS
        return np.split(np.arange(len(self.times)), np.flatnonzero(has_jump | has_gap) + 1)

    def with_scale(self, scale: TimeScale) -> Anchors:
        """Return the same correspondences, with the offsets expressed at the speed of `scale`."""
        return replace(self, offsets=self.offsets + (self.scale.speed - scale.speed) * self.times, scale=scale)

    def refine_speed(self) -> Anchors:
        """Return the anchors at the least-squares speed, under which the offset is constant within each chain."""
        variance = covariance = 0.0
        for chain in self.split_into_chains():
            centred_times = self.times[chain] - self.times[chain].mean()
            variance += centred_times @ centred_times
            covariance += centred_times @ self.offsets[chain]
        speed = float(self.scale.speed + covariance / (variance + 0.05))
        return self.with_scale(TimeScale(speed, 1.0 if self.scale.pitch == 1 else speed))

    def get_offsets_near(self, start: float, end: float) -> list[float]:
        """Return the offsets of the anchors from `start` to `end` seconds of the query, and two on either side."""
        first, last = np.searchsorted(self.times, [start, end])
        return self.offsets[max(0, first - 2) : last + 2].tolist()


@dataclass(frozen=True, eq=False)
class WindowSearch:
    """Finds windows of the query in the reference by the cosine similarity of their features."""

    reference_features: np.ndarray  # (frames, features), with frame i at i / frame_rate seconds
    frame_rate: int
    compute_query_features: Callable[[np.ndarray, TimeScale], np.ndarray]  # times (taps,) to (taps, features)
    normalize_windows: Callable[[np.ndarray], np.ndarray]  # makes (windows, taps, features) robust to re-encoding
    query_duration: float
    heartbeat: Callable[[], object]  # called regularly, so that a long search can be cancelled

    def rank_scales(self, candidates: Sequence[TimeScale]) -> Iterator[TimeScale]:
        """Yield the unchanged scale and `candidates`, best match first.

        If the unchanged scale matches well it is yielded at once, and the costly ranking runs only on demand.
        """
        is_too_short = self._tap_count < _MIN_TAPS
        try_unscaled_first = is_too_short or self._score_scales([TimeScale()])[0] >= _UNSCALED_SIMILARITY
        if try_unscaled_first:
            yield TimeScale()
        if not is_too_short:
            scales = list(candidates) if try_unscaled_first else [TimeScale(), *candidates]
            yield from (scales[index] for index in np.argsort(-self._score_scales(scales), kind="stable"))

    def find_anchors(self, scale: TimeScale) -> Anchors:
        """Search for overlapping windows of the whole query at `scale`, and return those that match reliably."""
        tap_count = self._tap_count
        if tap_count < _MIN_TAPS:
            return Anchors(np.zeros(0), np.zeros(0), scale)
        window_seconds = (tap_count - 1) * _TAP_SECONDS / scale.speed
        window_count = max(1, round(2.5 * self.query_duration / window_seconds) - 1)
        starts = np.linspace(0, max(0, self.query_duration - window_seconds), window_count)
        queries = self._embed_query(starts, scale, tap_count)
        find = self._find_nearest_coarse_to_fine if len(queries) > 4 * _GROUP_WINDOWS else self._find_nearest
        reference_times, similarities = find(queries, tap_count)
        scaled_starts = scale.speed * starts
        offsets = self._resolve_repeats(
            queries, tap_count, reference_times - scaled_starts, similarities, scaled_starts
        )
        agrees_with_next = np.abs(np.diff(offsets)) < OFFSET_TOLERANCE_SECONDS
        is_supported = np.r_[False, agrees_with_next] | np.r_[agrees_with_next, False]
        is_anchor = (similarities > _ISOLATED_SIMILARITY) | (is_supported & (similarities > _SUPPORTED_SIMILARITY))
        centres = starts[is_anchor] + window_seconds / 2
        return Anchors(centres, offsets[is_anchor], scale, float(np.quantile(similarities, 0.8)))

    def find_local_offsets(self, start: float, end: float, scale: TimeScale, offset: float) -> list[float]:
        """Return candidate offsets, within a minute of `offset`, for a query span that is too short for an anchor."""
        tap_count = min(_SHORT_WINDOW_TAPS, int((end - start) * scale.speed / _TAP_SECONDS))
        if tap_count < _MIN_TAPS:
            return []
        starts = np.linspace(start, end - (tap_count - 1) * _TAP_SECONDS / scale.speed, 3)
        queries = self._embed_query(starts, scale, tap_count)
        reference_times, similarities = self._find_nearest(queries, tap_count, offset + scale.speed * start)
        return (reference_times - scale.speed * starts)[similarities > _CANDIDATE_SIMILARITY].tolist()

    @property
    def _tap_count(self) -> int:
        """The length of a window, which must fit in both clips."""
        shorter_duration = min(self.query_duration, len(self.reference_features) / self.frame_rate)
        return min(_MAX_TAPS, int(shorter_duration / _TAP_SECONDS))

    def _score_scales(self, scales: Sequence[TimeScale]) -> np.ndarray:
        """Return, for each of `scales`, the mean similarity of the better half of a few evenly spaced windows."""
        tap_count = self._tap_count
        starts = np.linspace(0, max(0, self.query_duration - tap_count * _TAP_SECONDS), _PROBE_WINDOW_COUNT)
        queries = np.concatenate([self._embed_query(starts, scale, tap_count) for scale in scales])
        similarities = self._find_nearest(queries, tap_count)[1].reshape(len(scales), -1)
        return np.sort(similarities)[:, _PROBE_WINDOW_COUNT // 2 :].mean(1)

    def _embed(self, windows: np.ndarray) -> np.ndarray:
        """Turn (windows, taps, features) into one unit vector per window."""
        vectors = self.normalize_windows(windows).reshape(len(windows), -1).astype(np.float32)
        return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-3)

    def _embed_query(self, starts: np.ndarray, scale: TimeScale, tap_count: int) -> np.ndarray:
        """Return the embeddings of the query's windows that begin at `starts` seconds, undoing `scale`."""
        tap_times = np.arange(tap_count) * _TAP_SECONDS / scale.speed
        return self._embed(np.stack([self.compute_query_features(start + tap_times, scale) for start in starts]))

    def _embed_reference(self, start_frames: np.ndarray, tap_count: int) -> np.ndarray:
        """Return the embeddings of the reference's windows that begin at `start_frames`."""
        self.heartbeat()
        frames = start_frames[:, None] + np.arange(tap_count) * round(_TAP_SECONDS * self.frame_rate)
        return self._embed(self.reference_features.take(frames, axis=0, mode="clip"))

    def _find_nearest(
        self, queries: np.ndarray, tap_count: int, near_time: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the start time and the similarity of the best reference window for each embedding in `queries`.

        With `near_time`, only the minute on either side of that time of the reference is searched.
        """
        best_frames, best_similarities = np.zeros((2, len(queries)))
        start, end = 0, len(self.reference_features)
        if near_time is not None:
            centre, radius = round(near_time * self.frame_rate), _LOCAL_SEARCH_SECONDS * self.frame_rate
            start, end = max(start, centre - radius), min(end, centre + radius)
        for first in range(start, end, _CHUNK_WINDOWS):
            frames = np.arange(first, min(first + _CHUNK_WINDOWS, end))
            similarities = queries @ self._embed_reference(frames, tap_count).T
            chunk_best = similarities.max(1)
            is_better = chunk_best > best_similarities
            best_frames[is_better] = first + similarities[is_better].argmax(1)
            best_similarities[is_better] = chunk_best[is_better]
        return best_frames / self.frame_rate, best_similarities

    def _find_nearest_coarse_to_fine(self, queries: np.ndarray, tap_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Approximate `_find_nearest` for many `queries`: search globally for a few, and locally for their neighbours.

        A window without a good local match is searched for globally too.
        """
        times, similarities = np.zeros((2, len(queries)))
        coarse = slice(None, None, _COARSE_STRIDE_WINDOWS)
        times[coarse], similarities[coarse] = self._find_nearest(queries[coarse], tap_count)
        for first in range(0, len(queries), _GROUP_WINDOWS):
            group = slice(first, first + _GROUP_WINDOWS)
            best_time = times[group][similarities[group].argmax()]
            times[group], similarities[group] = self._find_nearest(queries[group], tap_count, best_time)
        unmatched = similarities <= _ISOLATED_SIMILARITY
        if unmatched.any():
            times[unmatched], similarities[unmatched] = self._find_nearest(queries[unmatched], tap_count)
        return times, similarities

    def _resolve_repeats(
        self,
        queries: np.ndarray,
        tap_count: int,
        offsets: np.ndarray,
        similarities: np.ndarray,
        scaled_starts: np.ndarray,
    ) -> np.ndarray:
        """Return `offsets`, moved to the repeat that explains most of the query where the reference repeats itself.

        A window moves only if it keeps 90% of its value in `similarities`. `scaled_starts` are the start times of
        `queries`, multiplied by the speed.
        """
        frame_offsets, votes = np.unique(np.round(offsets * self.frame_rate), return_counts=True)
        candidates = frame_offsets[np.argsort(-votes)[:_MAX_REPEAT_CANDIDATES]]
        matches = np.zeros((len(candidates), len(queries)), bool)
        for row, frame_offset in enumerate(candidates):
            for shift in (-1, 0, 1):
                start_frames = np.round(frame_offset + shift + scaled_starts * self.frame_rate).astype(int)
                windows = self._embed_reference(start_frames, tap_count)
                matches[row] |= np.einsum("qd,qd->q", queries, windows) > 0.9 * similarities
        preferred = candidates[(matches * matches.sum(1, keepdims=True)).argmax(0)] / self.frame_rate
        return np.where(matches.any(0) & (np.abs(preferred - offsets) > 0.25), preferred, offsets)


def cluster_offsets(offsets: Sequence[float], tolerance: float) -> list[float]:
    """Group `offsets` within `tolerance` seconds of a group's first, and return the medians in order of appearance."""
    groups: list[list[float]] = []
    for offset in offsets:
        if group := next((group for group in groups if abs(group[0] - offset) <= tolerance), None):
            group.append(offset)
        else:
            groups.append([offset])
    return [float(np.median(group)) for group in groups]


def iterate_blocks(frame_count: int, frame_rate: int) -> Iterator[tuple[range, slice]]:
    """Yield each 10 s block of `frame_count` frames with 2 s of context on either side, and the slice without it."""
    block_frames, context_frames = _BLOCK_SECONDS * frame_rate, _BLOCK_CONTEXT_SECONDS * frame_rate
    for first in range(0, frame_count, block_frames):
        frames = range(max(0, first - context_frames), min(frame_count, first + block_frames + context_frames))
        yield frames, slice(first - frames[0], first - frames[0] + block_frames)


def decode_viterbi(scores: np.ndarray, switch_penalty: float) -> np.ndarray:
    """Return the state sequence that maximizes the sum of (frames, states) `scores`, less `switch_penalty` a change."""
    totals = np.zeros(scores.shape[1])
    best_previous = np.zeros(len(scores), int)
    stays = np.zeros(scores.shape, bool)
    for frame, frame_scores in enumerate(scores):
        best_previous[frame] = best_state = totals.argmax()
        switched_total = totals[best_state] - switch_penalty
        np.greater_equal(totals, switched_total, out=stays[frame])
        totals = np.maximum(totals, switched_total) + frame_scores
    path = np.zeros(len(scores), int)
    state = totals.argmax()
    for frame in reversed(range(len(scores))):
        path[frame] = state
        if not stays[frame, state]:
            state = best_previous[frame]
    return path
