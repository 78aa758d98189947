"""Audio comparison: locate the query in the reference, fit a channel model, then score every 10 ms frame."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import islice

import numpy as np
from scipy.ndimage import uniform_filter1d

from deepfake_loc.analysis.compare import Change, Difference
from deepfake_loc.comparison.buffers import AudioBuffer
from deepfake_loc.comparison.channel import ChannelModel
from deepfake_loc.comparison.edits import Alignment, TrackComparison
from deepfake_loc.comparison.search import (
    CANDIDATE_SPEEDS,
    Anchors,
    TimeScale,
    WindowSearch,
    cluster_offsets,
    decode_viterbi,
    iterate_blocks,
)
from deepfake_loc.comparison.waveform import (
    FRAME_RATE,
    N_FFT,
    AlignedSpectra,
    Playback,
    align_spectra,
    compute_spectra,
    estimate_resampling_speed,
)
from deepfake_loc.intervals import find_runs
from deepfake_loc.timeline import SAMPLE_RATE, Gap

_SEARCH_FRAME_RATE = 50
_FEATURE_CHUNK_FRAMES = 2000
_BAND_COUNT = 20
_BAND_EDGES_HZ = np.geomspace(500, 4000, _BAND_COUNT + 2) - 350
_CANDIDATE_SCALES = [TimeScale(speed, pitch) for speed in CANDIDATE_SPEEDS for pitch in (1.0, speed)]
_MAX_SCALES_TRIED = 4

_OFFSET_SWITCH_PENALTY = 2.0
_OFFSET_TOLERANCE_SECONDS = 0.03
_MIN_MISMATCH = 4.0  # summed over audible frames, to call a span edited; half of it calls a span matched
_MIN_EDIT_SECONDS = 0.1

# Thresholds on `ChannelModel.peak_agreement`: to accept each kind of model, and to stop trying other time scales.
_MIN_PHASE_AGREEMENT = 0.45
_MIN_STRETCHED_PHASE_AGREEMENT = 0.65
_MIN_PATTERN_AGREEMENT = 0.3
_CONCLUSIVE_AGREEMENT = 0.7

# The smallest changes that are reported.
_MIN_PITCH_CHANGE = 0.005
_MIN_GAIN_DB = 1.5
_MIN_BACKGROUND_DB = -35

# The rows of a score table, which is (4, frames).
_OFFSET, _SIMILARITY, _MATCH_SCORE, _AUDIBLE_MATCH_SCORE = range(4)

_NO_PHASE_REASON = (
    "The suspect follows the original's audio but not its waveform, as after a re-recording, a voice effect or"
    " regeneration of the whole. Other words can be found, but not the same words regenerated."
)


def compare_audio(query: AudioBuffer, reference: AudioBuffer, on_progress: Callable[[float], None]) -> TrackComparison:
    """Align `query` with `reference` and list the edits. `on_progress` receives the completed fraction."""
    times = np.arange(math.ceil(reference.duration * _SEARCH_FRAME_RATE)) / _SEARCH_FRAME_RATE
    chunks = np.array_split(times, len(times) // _FEATURE_CHUNK_FRAMES + 1)
    search = WindowSearch(
        reference_features=np.concatenate([_compute_band_powers(reference, chunk, TimeScale()) for chunk in chunks]),
        frame_rate=_SEARCH_FRAME_RATE,
        compute_query_features=partial(_compute_band_powers, query),
        normalize_windows=_compute_log_power_deltas,
        query_duration=query.duration,
        heartbeat=partial(on_progress, 0),
    )
    aligners = []
    for scale in islice(search.rank_scales(_CANDIDATE_SCALES), _MAX_SCALES_TRIED):
        anchors = search.find_anchors(scale).refine_speed()
        if len(anchors.times) and (aligner := _fit_aligner(query, reference, anchors)):
            aligners.append(aligner)
            if aligner.channel.uses_phase and aligner.channel.peak_agreement > _CONCLUSIVE_AGREEMENT:
                break
    if not aligners:
        return TrackComparison()
    aligner = max(aligners, key=lambda aligner: (aligner.channel.uses_phase, aligner.channel.peak_agreement))
    alignment = aligner.align(search, on_progress)
    pieces = alignment.find_pieces()
    if not pieces:
        return TrackComparison()
    uncompared = [] if aligner.channel.uses_phase else [Gap(0.0, round(query.duration, 3), "audio", _NO_PHASE_REASON)]
    edits = [edit for edit in alignment.find_differences() if not _is_silent_padding(edit, query)]
    return TrackComparison(pieces, edits, aligner.describe_changes(), uncompared, alignment.speed)


def _is_silent_padding(edit: Difference, query: AudioBuffer) -> bool:
    """Return whether `edit` is only silence at the start or the end of `query`, which counts as trimming."""
    is_interior = edit.start > 0 and edit.end < query.duration - 2 / FRAME_RATE
    if edit.start == edit.end or is_interior:
        return False
    margin_seconds = 0.04  # the adjacent frames still contain some of the excerpt
    first = round((edit.start + margin_seconds) * SAMPLE_RATE)
    last = round((edit.end - margin_seconds) * SAMPLE_RATE)
    chunks = (query.read(start, min(SAMPLE_RATE, last - start)) for start in range(first, last, SAMPLE_RATE))
    return all(np.abs(chunk).max() < 0.05 * query.peak_amplitude for chunk in chunks)


@lru_cache(maxsize=64)
def _create_filterbank(pitch: float) -> np.ndarray:
    """Return triangular filters as (FFT bins, bands), with their frequencies multiplied by `pitch`."""
    frequencies_hz = np.fft.rfftfreq(N_FFT, 1 / SAMPLE_RATE) / pitch
    filters = [np.interp(frequencies_hz, _BAND_EDGES_HZ[band : band + 3], [0, 1, 0]) for band in range(_BAND_COUNT)]
    return np.stack(filters, 1).astype(np.float32)


def _compute_band_powers(audio: AudioBuffer, times: np.ndarray, scale: TimeScale) -> np.ndarray:
    """Return the (times, bands) power of `audio` at ascending `times` in seconds, in bands shifted by `scale.pitch`."""
    frame_starts = np.round(times * SAMPLE_RATE).astype(int) - N_FFT // 2
    samples = audio.read(int(frame_starts[0]), int(frame_starts[-1] - frame_starts[0]) + N_FFT)
    return np.abs(compute_spectra(samples, frame_starts - frame_starts[0])) ** 2 @ _create_filterbank(scale.pitch)


def _compute_log_power_deltas(windows: np.ndarray) -> np.ndarray:
    """Return the change in log power between the taps of (windows, taps, bands), floored 10 dB below each mean."""
    return np.diff(np.log(windows + 0.1 * windows.mean(1, keepdims=True) + 1e-10), axis=1)


def _select_anchor_groups(anchors: Anchors) -> list[np.ndarray]:
    """Return the indices of up to nine well-spread groups, each of up to ten consecutive anchors without a cut."""
    groups = [part for chain in anchors.split_into_chains() for part in np.array_split(chain, len(chain) // 10 + 1)]
    max_length = max(map(len, groups))
    groups = [group for group in groups if 3 * len(group) >= max_length]
    return groups[:: len(groups) // 9 + 1]


def _estimate_speed_error(excerpts: list[AlignedSpectra]) -> float:
    """Return the typical drift of the offsets in `excerpts`, in seconds per second, ignoring outliers."""
    lag_frames = FRAME_RATE // 2
    changes = [excerpt.offsets[lag_frames:] - excerpt.offsets[:-lag_frames] for excerpt in excerpts]
    drifts = np.concatenate([*changes, np.zeros(1)]) * FRAME_RATE / lag_frames
    median_drift = np.quantile(drifts, 0.5, method="lower")
    return float(np.mean(drifts[np.abs(drifts - median_drift) <= 0.004]))


def _fit_aligner(query: AudioBuffer, reference: AudioBuffer, anchors: Anchors) -> _AudioAligner | None:
    """Choose the playback and fit the channel on a few excerpts around `anchors`. Return None if no model fits."""
    groups = _select_anchor_groups(anchors)

    def align_excerpts(playback: Playback) -> list[AlignedSpectra]:
        offsets = anchors.with_scale(playback.scale).offsets
        excerpts = []
        for group in groups:
            start, end = anchors.times[group[[0, -1]]]
            frames = range(max(0, int((start - 0.3) * FRAME_RATE)), int(min(end + 0.3, query.duration) * FRAME_RATE))
            excerpts.append(align_spectra(query, reference, frames, float(np.median(offsets[group])), playback))
        return excerpts

    def score_playback(playback: Playback) -> float:
        # A free lag per frame always correlates somewhat better, so simpler hypotheses are favoured.
        prior = 0.6 if playback.is_time_stretched else 1.05 if playback.scale == TimeScale() else 1
        return float(np.mean([excerpt.correlation for excerpt in align_excerpts(playback)])) * prior

    is_near_unit_speed = abs(anchors.scale.speed - 1) < 0.03
    hypotheses = [Playback(TimeScale())] if is_near_unit_speed else []
    if anchors.scale.pitch != 1 or is_near_unit_speed:
        # Resampling must be undone far more exactly than anchors can measure.
        speed = estimate_resampling_speed(query, reference, anchors)
        for _ in range(2):
            speed += _estimate_speed_error(align_excerpts(Playback(TimeScale(speed, speed))))
        hypotheses.append(Playback(TimeScale(speed, speed)))
    hypotheses.append(Playback(TimeScale(anchors.scale.speed), is_time_stretched=True))
    candidates = [replace(hypothesis, polarity=polarity) for hypothesis in hypotheses for polarity in (1, -1)]
    playback = max(candidates, key=score_playback)

    channel = ChannelModel(align_excerpts(playback), uses_phase=True)
    min_agreement = _MIN_STRETCHED_PHASE_AGREEMENT if playback.is_time_stretched else _MIN_PHASE_AGREEMENT
    if channel.peak_agreement < min_agreement:
        playback = Playback(anchors.scale, is_time_stretched=True)
        channel = ChannelModel(align_excerpts(playback), uses_phase=False)
        if channel.peak_agreement < _MIN_PATTERN_AGREEMENT:
            return None
    return _AudioAligner(query, reference, anchors.with_scale(playback.scale), playback, channel)


@dataclass(frozen=True, eq=False)
class _AudioAligner:
    """Assigns an offset to every frame of the query, under one playback and one channel model."""

    query: AudioBuffer
    reference: AudioBuffer
    anchors: Anchors
    playback: Playback
    channel: ChannelModel

    @property
    def agreement_threshold(self) -> float:
        """The fraction of the expected agreement above which a frame counts as matching."""
        if not self.channel.uses_phase:
            return 0.35
        # With a free lag per frame, regenerated speech agrees somewhat by chance.
        return 0.68 if self.playback.is_time_stretched else 0.62

    @property
    def min_mismatch(self) -> float:
        """The summed mismatch that makes a span an edit. It grows with the variance of the agreement."""
        if not self.channel.uses_phase:
            return _MIN_MISMATCH
        return max(_MIN_MISMATCH, (70 if self.playback.is_time_stretched else 50) * self.channel.agreement_std)

    def align(self, search: WindowSearch, on_progress: Callable[[float], None]) -> Alignment:
        """Align the whole query block by block, using `search` for spans that no anchor explains."""
        frame_count = int(self.query.duration * FRAME_RATE)
        table = np.zeros((4, frame_count))
        previous_offsets: list[float] = []
        for frames, core in iterate_blocks(frame_count, FRAME_RATE):
            on_progress(frames[0] / frame_count)
            block = self._align_block(frames, previous_offsets, search)[:, core]
            table[:, frames[0] :][:, core] = block
            matched_offsets = block[_OFFSET][~np.isnan(block[_OFFSET])]
            previous_offsets = matched_offsets[-1:].tolist() or previous_offsets
        alignment = Alignment(
            track="audio",
            frame_rate=FRAME_RATE,
            offsets=table[_OFFSET],
            similarities=table[_SIMILARITY],
            speed=self.playback.scale.speed,
            reference_duration=self.reference.duration,
            min_edit_seconds=_MIN_EDIT_SECONDS,
        )
        _unmatch_inaudible_pieces(alignment, table[_AUDIBLE_MATCH_SCORE])
        _fill_alignment_gaps(alignment.offsets, table[_AUDIBLE_MATCH_SCORE], self.min_mismatch)
        return alignment

    def _align_block(self, frames: range, previous_offsets: list[float], search: WindowSearch) -> np.ndarray:
        """Return the score table of `frames` along the best path through `previous_offsets` and nearby anchors.

        Each audibly unmatched span is then looked up with `search`, and the path is decoded again.
        """
        score_offset = cache(partial(self._score_offset, frames))
        anchor_offsets = self.anchors.get_offsets_near(frames[0] / FRAME_RATE, frames[-1] / FRAME_RATE)
        candidates = cluster_offsets(previous_offsets + anchor_offsets, _OFFSET_TOLERANCE_SECONDS)
        table = _select_best_offsets([score_offset(offset) for offset in candidates])
        for start, end in find_runs(np.isnan(table[_OFFSET])):
            if table[_AUDIBLE_MATCH_SCORE, start:end].sum() > -_MIN_MISMATCH:
                continue
            span = (frames[0] + start) / FRAME_RATE, (frames[0] + end) / FRAME_RATE
            local_offsets = search.find_local_offsets(*span, self.playback.scale, candidates[0])
            candidates += [
                offset
                for offset in cluster_offsets(local_offsets, _OFFSET_TOLERANCE_SECONDS)
                if np.abs(np.subtract(candidates, offset)).min() > _OFFSET_TOLERANCE_SECONDS
            ]
        return _select_best_offsets([score_offset(offset) for offset in candidates])

    def _score_offset(self, frames: range, offset: float) -> np.ndarray:
        """Return the (4, frames) score table of `frames` near `offset` seconds.

        Its rows are the exact offset, the similarity from 0 to 1, a match score that is positive for a match, and
        that score weighted by audibility.
        """
        spectra = align_spectra(self.query, self.reference, frames, offset, self.playback)
        scores = self.channel.score_frames(spectra.query, spectra.reference)
        threshold = self.agreement_threshold * (0.8 + 0.2 * scores.audibility)  # codecs distort quiet frames more
        margins = (scores.agreement - threshold) / (2 - 2 * threshold)
        match_scores = margins * scores.weight * (0.4 + 0.6 * scores.audibility)

        # Speech added in a pause has no reference phase to disagree with, but exceeds the background elsewhere.
        is_intact = uniform_filter1d(match_scores, 31) > 0.1
        background_power = self.channel.background_power
        if is_intact.any():
            background_power = np.quantile(scores.excess_power[is_intact], 0.95)
        has_excess_power = scores.excess_power > max(0.02, 8 * background_power)
        is_added = has_excess_power & (scores.audibility < 0.25) & (match_scores < 0.1)
        match_scores = np.where(is_added, -0.4, match_scores) + 0.01
        similarities = np.where(is_added, 0, scores.agreement.clip(0, 1))
        audible_scores = match_scores * np.maximum(scores.audibility, is_added)
        return np.stack([spectra.offsets, similarities, match_scores, audible_scores])

    def describe_changes(self) -> list[Change]:
        """Return the changes of pitch, loudness and background level, which are not edits."""
        changes = []
        pitch = self.playback.scale.pitch
        if abs(pitch - 1) > _MIN_PITCH_CHANGE:
            changes.append(Change("pitch", "audio", "The pitch moves with the speed.", pitch))
        gain_db = 10 * math.log10(self.channel.power_gain)
        if abs(gain_db) >= _MIN_GAIN_DB:
            description = f"It is {abs(gain_db):.0f} dB {'louder' if gain_db > 0 else 'quieter'}."
            changes.append(Change("loudness", "audio", description, gain_db))
        background_db = 10 * math.log10(self.channel.background_power + 1e-12)
        if background_db > _MIN_BACKGROUND_DB:
            description = "Its background is louder: music or noise was added, or quiet parts were raised."
            changes.append(Change("added_sound", "audio", description, background_db))
        return changes


def _select_best_offsets(candidate_tables: list[np.ndarray]) -> np.ndarray:
    """Merge one score table per candidate offset along the Viterbi path, with a NaN offset where none matches."""
    tables = np.stack(candidate_tables)
    candidate_count, _, frame_count = tables.shape
    frames = np.arange(frame_count)
    # A slight bias towards earlier candidates keeps to one copy where the reference repeats itself.
    match_scores = tables[:, _MATCH_SCORE].T - 0.001 * np.arange(candidate_count)
    path = decode_viterbi(np.pad(match_scores, ((0, 0), (0, 1))), _OFFSET_SWITCH_PENALTY)  # the extra state: no match
    is_matched = path < candidate_count
    # An unmatched frame takes its scores from the candidate of the last matched frame.
    last_matched_frames = np.maximum.accumulate(np.where(is_matched, frames, is_matched.argmax()))
    table = tables[path[last_matched_frames] % candidate_count, :, frames].T
    table[_OFFSET, ~is_matched] = np.nan
    return table


def _unmatch_inaudible_pieces(alignment: Alignment, match_scores: np.ndarray) -> None:
    """Set to NaN the offsets of each piece unless some piece at that offset has enough summed `match_scores`.

    A pause matches anywhere, so it cannot establish an offset.
    """
    spans = [slice(round(piece.start * FRAME_RATE), round(piece.end * FRAME_RATE)) for piece in alignment.find_pieces()]
    piece_offsets = np.array([np.median(alignment.offsets[span]) for span in spans])
    confirmed_offsets = piece_offsets[[match_scores[span].sum() >= _MIN_MISMATCH / 2 for span in spans]]
    for span, offset in zip(spans, piece_offsets, strict=True):
        if not (np.abs(confirmed_offsets - offset) < _MIN_EDIT_SECONDS).any():
            alignment.offsets[span] = np.nan


def _fill_alignment_gaps(offsets: np.ndarray, match_scores: np.ndarray, min_mismatch: float) -> None:
    """Fill each NaN run of `offsets` if its neighbours agree and its `match_scores` sum to above -`min_mismatch`."""
    for start, end in find_runs(np.isnan(offsets)):
        neighbours = np.r_[offsets[max(0, start - 1) : start], offsets[end : end + 1]]
        if len(neighbours) and np.ptp(neighbours) < _MIN_EDIT_SECONDS and match_scores[start:end].sum() > -min_mismatch:
            offsets[start:end] = neighbours[0]
