"""The propose stage, which lists the spans that might be fake, and the features by which frames and spans are scored.

Spans are integer arrays (N, 2) of first frame and one past the last, in the frames of a `TrackOutputs`.
"""

from collections.abc import Mapping

import numpy as np

from deepfake_loc.analysis.config import ProposeConfig, ScoreConfig
from deepfake_loc.analysis.outputs import BranchOutputs, TrackOutputs
from deepfake_loc.intervals import find_runs
from deepfake_loc.models.hbmnet.decode import compute_cell_factors
from deepfake_loc.timeline import AUDIO_FRAME_RATE, VIDEO_FRAME_RATE

Features = dict[str, np.ndarray]  # by name, one value for each frame or span


def compute_moving_mean(values: np.ndarray, window_size: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the mean of the odd `window_size` `values` around each one, optionally under non-negative `weights`."""
    weights = np.ones(len(values)) if weights is None else weights + 1e-6
    centred = slice(window_size // 2, window_size // 2 + len(values))
    window = np.ones(window_size)
    return np.convolve(values * weights, window)[centred] / np.convolve(weights, window)[centred]


def subtract_moving_mean(
    values: np.ndarray, frame_rate: int, active_mask: np.ndarray | None, config: ScoreConfig
) -> np.ndarray:
    """Subtract from `values` their mean over the nearby frames of `active_mask`, to remove a per-speaker offset."""
    window_size = 2 * round(config.context_radius_seconds * frame_rate) + 1
    return values - compute_moving_mean(values, window_size, active_mask)


def _compute_span_means(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the mean of `values[start:end]` for each span, or NaN for a span that lies outside `values`."""
    starts, ends = starts.clip(0, len(values)), ends.clip(0, len(values))
    cumulative = np.r_[0, np.cumsum(values, dtype=np.float64)]
    return (cumulative[ends] - cumulative[starts]) / np.where(ends > starts, ends - starts, np.nan)


def _compute_clipped_excess(values: np.ndarray, value_range: tuple[float, float]) -> np.ndarray:
    """Return by how much `values`, clipped to `value_range`, exceed its lower limit."""
    return values.clip(*value_range) - value_range[0]


def _find_level_runs(logits: np.ndarray, levels: tuple[float, ...], mask: np.ndarray) -> np.ndarray:
    """Return, for all `levels` together, the spans in which `logits` exceeds the level and `mask` is true."""
    return np.array([run for level in levels for run in find_runs((logits > level) & mask)], int).reshape(-1, 2)


def propose_short_spans(outputs: TrackOutputs, local_logits: np.ndarray, config: ProposeConfig) -> np.ndarray:
    """Pool HBMNet's proposals, the PRN's and the runs of `local_logits`, and keep the short, examined, active ones."""
    runs = _find_level_runs(local_logits, config.logit_levels, outputs.examined_mask)
    spans = np.concatenate([outputs.hbmnet_proposals, outputs.prn_proposals[:, :2], runs])
    spans = np.unique(spans.round().astype(int), axis=0)
    lengths = spans[:, 1] - spans[:, 0]
    min_length = config.min_span_seconds * outputs.frame_rate
    max_length = config.max_short_span_seconds * outputs.frame_rate
    spans = spans[(lengths >= min_length) & (lengths <= max_length)]
    is_examined = _compute_span_means(outputs.examined_mask, *spans.T) > config.min_examined_fraction
    is_active = _compute_span_means(outputs.active_mask, *spans.T) > 0
    return spans[is_examined & is_active]


def propose_long_spans(outputs: TrackOutputs, frame_logits: np.ndarray, config: ProposeConfig) -> np.ndarray:
    """Return the whole examined range, and each long run in which `frame_logits` stays high, bridging pauses."""
    window_size = 2 * round(config.trend_radius_seconds * outputs.frame_rate) + 1
    trend = compute_moving_mean(frame_logits, window_size, outputs.active_mask)
    active_frames = np.flatnonzero(outputs.active_mask)
    if len(active_frames):
        trend = np.interp(np.arange(len(trend)), active_frames, trend[active_frames])
    examined_frames = np.flatnonzero(outputs.examined_mask)
    examined_range = examined_frames[0], examined_frames[-1] + 1
    runs = _find_level_runs(trend, config.logit_levels, np.ones(len(trend), bool)).clip(*examined_range)
    runs = runs[runs[:, 1] - runs[:, 0] > config.min_long_run_seconds * outputs.frame_rate]
    spans = np.unique(np.r_[runs, [examined_range]], axis=0)
    is_long = spans[:, 1] - spans[:, 0] > config.max_short_span_seconds * outputs.frame_rate
    is_active = _compute_span_means(outputs.active_mask, *spans.T) > 0
    return spans[is_long & is_active]


def compute_frame_features(source_logits: Mapping[str, np.ndarray], frame_rate: int, config: ScoreConfig) -> Features:
    """Return each classifier's logits, smoothed in time if `frame_rate` is that of audio."""
    window_size = config.audio_smoothing_frames if frame_rate == AUDIO_FRAME_RATE else 1
    return {name: compute_moving_mean(logits, window_size) for name, logits in source_logits.items()}


def compute_local_features(
    frame_logits: np.ndarray,
    frame_rate: int,
    active_mask: np.ndarray | None,
    frame_correlation: np.ndarray | None,
    config: ScoreConfig,
) -> Features:
    """Return `frame_logits` and the audio's `frame_correlation`, both unchanged and relative to their moving mean."""
    features = {
        "frame_logit": frame_logits,
        "relative_logit": subtract_moving_mean(frame_logits, frame_rate, active_mask, config),
    }
    if frame_correlation is not None:
        features["frame_correlation"] = frame_correlation
        features["relative_frame_correlation"] = subtract_moving_mean(
            frame_correlation, frame_rate, active_mask, config
        )
    return features


def _compute_hbmnet_scores(branch: BranchOutputs, spans: np.ndarray) -> np.ndarray:
    """Score `spans`, in fractional frames at 25 Hz, by eq. 9 at the nearest cell of the boundary map of `branch`."""
    durations, frame_count = branch.boundary_map.shape
    first_frames = spans[:, 0].round().astype(int).clip(0, frame_count - 1)
    max_last_frames = np.minimum(first_frames + durations, frame_count) - 1
    last_frames = np.clip(spans[:, 1].round().astype(int) - 1, first_frames, max_last_frames)
    confidences = np.nan_to_num(branch.boundary_map[last_frames - first_frames, first_frames].astype(np.float32))
    return confidences * np.prod(compute_cell_factors(branch.curves, first_frames, last_frames), 0)


def _compute_prn_scores(outputs: TrackOutputs, spans: np.ndarray) -> np.ndarray:
    """Give each frame the score of the best PRN proposal that covers it, and average that over each of `spans`."""
    frame_scores = np.zeros(outputs.frame_count)
    for start, end, score in outputs.prn_proposals[outputs.prn_proposals[:, 2].argsort()]:
        frame_scores[round(start) : round(end)] = score
    return _compute_span_means(frame_scores, *spans.T)


def compute_short_span_features(
    outputs: TrackOutputs, local_logits: np.ndarray, spans: np.ndarray, config: ScoreConfig
) -> Features:
    """Describe `spans` by their mean of `local_logits`, its contrast with their flanks, and their duration.

    HBMNet's score, the PRN's and the relative frame correlation are added if `outputs` has them.
    """
    frame_rate = outputs.frame_rate
    starts, ends = spans.T
    durations = (ends - starts) / frame_rate
    flank_frames = round(config.flank_seconds * frame_rate)
    mean_logits = _compute_span_means(local_logits, starts, ends)
    left_flanks = _compute_span_means(local_logits, starts - flank_frames, starts)
    right_flanks = _compute_span_means(local_logits, ends, ends + flank_frames)
    # The mean of the two flanks, or at either end of the clip the one that exists.
    flank_logits = (np.fmax(left_flanks, right_flanks) + np.fmin(left_flanks, right_flanks)) / 2
    features = {
        "mean_logit": mean_logits,
        "flank_contrast": np.nan_to_num(mean_logits - flank_logits),
        "log_duration": np.log(durations),
    }
    if outputs.branches:
        video_spans = spans * VIDEO_FRAME_RATE / frame_rate
        branch_scores = [_compute_hbmnet_scores(branch, video_spans) for branch in outputs.branches.values()]
        features["hbmnet"] = np.log(np.mean(branch_scores, 0) + config.hbmnet_score_floor)
    if outputs.boundary_curve is not None:
        features["prn"] = _compute_prn_scores(outputs, spans)
    if outputs.frame_correlation is not None:
        relative_correlation = subtract_moving_mean(outputs.frame_correlation, frame_rate, outputs.active_mask, config)
        span_scores = _compute_span_means(relative_correlation, starts, ends) * np.sqrt(durations)
        features["frame_correlation"] = _compute_clipped_excess(span_scores, config.frame_correlation_range)
    return features


def compute_long_span_features(
    outputs: TrackOutputs, frame_logits: np.ndarray, spans: np.ndarray, config: ScoreConfig
) -> Features:
    """Describe `spans` by the mean and a low quantile of their active `frame_logits`.

    The mean of each utterance probe over the active frames, and the harmonic peaks, are added if `outputs` has them.
    """
    active_logits = [frame_logits[start:end][outputs.active_mask[start:end]] for start, end in spans]
    features = {
        "mean_logit": np.array([logits.mean() for logits in active_logits]),
        "quantile_logit": np.array([np.quantile(logits, config.long_span_quantile) for logits in active_logits]),
    }
    active_fractions = _compute_span_means(outputs.active_mask, *spans.T)
    for name, logits in outputs.utterance_logits.items():
        features[name] = _compute_span_means(logits * outputs.active_mask, *spans.T) / active_fractions
    if outputs.harmonic_peaks is not None:
        peak_scores = _compute_clipped_excess(outputs.harmonic_peaks, config.harmonic_peaks_range)
        features["harmonic_peaks"] = _compute_span_means(peak_scores, *spans.T)
    return features


def find_span_conditions(outputs: TrackOutputs, spans: np.ndarray, config: ScoreConfig) -> dict[str, np.ndarray]:
    """Return, by name, a mask (N,) of the long `spans` in each condition that makes their scores less reliable.

    The conditions are "brief", and each degradation of `outputs` that most of a span's frames have.
    """
    starts, ends = spans.T
    conditions = {"brief": ends - starts < config.max_brief_span_seconds * outputs.frame_rate}
    for name, mask in outputs.degradation_masks.items():
        conditions[name] = _compute_span_means(mask, starts, ends) > 0.5
    return conditions
