"""Fitting the logistic models, the penalties and the threshold of one track on held-out clips."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit
from scipy.stats import binom

from deepfake_loc.analysis.calibration import Calibration, LinearWeights, apply_linear_model, sigmoid
from deepfake_loc.analysis.candidates import (
    Features,
    compute_frame_features,
    compute_local_features,
    compute_long_span_features,
    compute_short_span_features,
    find_span_conditions,
    propose_long_spans,
    propose_short_spans,
)
from deepfake_loc.analysis.config import PostprocessingConfig
from deepfake_loc.analysis.outputs import TrackOutputs
from deepfake_loc.analysis.postprocessing import TrackDetections, postprocess_track
from deepfake_loc.evaluation.metrics import equal_error_rate
from deepfake_loc.intervals import compute_pairwise_iou
from deepfake_loc.models.frontends.periodicity_features import LONG_WINDOW
from deepfake_loc.timeline import SAMPLE_RATE, Track
from deepfake_loc.training.calibration_samples import (
    CalibrationSample,
)

# The fraction of genuine validation clips that each track's threshold may flag. Most of those clips have benign edits
# and degraded channels, so they are harder than plain recordings.
TARGET_FALSE_ALARM_RATES = {"audio": 0.02, "visual": 0.01}
SCORE_EPSILON = 1e-6  # keeps the logit of a score finite
LOGIT_MARGIN = 1e-3  # keeps the clip at an empirical quantile below the threshold

MIN_CLIP_COUNT = 10  # of genuine clips, and of faked ones, to calibrate a track
_MAX_FRAME_EER = 0.45  # from here on, weights count as untrained
_WEIGHT_SHRINKAGE = 0.05
_NO_POSITIVES_BIAS = -10.0
_MIN_SHORT_SPAN_IOU = 0.5  # with a fake, for a short candidate to be a positive example
_MIN_LONG_SPAN_FAKE_FRACTION = 0.7  # likewise for a long candidate
_MIN_THRESHOLD = 0.5
_THRESHOLD_CONFIDENCE = 0.95
_LONG_SPAN_FALSE_ALARM_RATE = 0.01  # in each condition; short spans have the rest of the audio's rate
_THRESHOLD_TAIL_FRACTION = 0.1
_LENGTH_TAIL_FRACTION = 0.03
_REFERENCE_LENGTH_FACTOR = 2  # times the mean examined length of the genuine clips


def _concatenate_features(clip_features: Sequence[Features]) -> Features:
    """Join the features of several clips, which must have the same names."""
    return {name: np.concatenate([features[name] for features in clip_features]) for name in clip_features[0]}


def _select_examined_frames(features: Features, outputs: TrackOutputs) -> Features:
    return {name: values[outputs.examined_mask] for name, values in features.items()}


def _concatenate_examined_labels(cases: Sequence[CalibrationSample]) -> np.ndarray:
    return np.concatenate([case.frame_labels[case.labelled_outputs.examined_mask] for case in cases])


def _fit_logistic_model(features: Features, labels: np.ndarray) -> LinearWeights:
    """Fit a logistic regression of the boolean `labels` on `features`, with no negative weights.

    The weights of the standardized features are shrunk towards their mean, since the feature that is best on these
    generators may not be on the next.
    """
    if not labels.any():
        return dict.fromkeys(features, 0.0) | {"bias": _NO_POSITIVES_BIAS}
    design_matrix = np.stack(list(features.values()), 1)
    row_count = len(design_matrix)
    feature_stds = design_matrix.std(0) + 1e-9
    design_matrix = np.c_[design_matrix / feature_stds, np.ones(row_count)]

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design_matrix @ weights
        deviations = np.r_[weights[:-1] - weights[:-1].mean(), 0]
        cross_entropy = np.mean(np.logaddexp(0, logits) - labels * logits)
        loss = cross_entropy + _WEIGHT_SHRINKAGE * deviations @ deviations + weights @ weights / 2 / row_count
        gradient = (design_matrix.T @ (sigmoid(logits) - labels) + weights) / row_count
        return loss, gradient + 2 * _WEIGHT_SHRINKAGE * deviations

    bounds = [(0, None)] * len(features) + [(None, None)]
    weights = minimize(compute_loss_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds).x
    return dict(zip([*features, "bias"], (weights / np.r_[feature_stds, 1]).tolist(), strict=True))


def _fit_short_span_model(features: Features, labels: np.ndarray) -> LinearWeights:
    """Call `_fit_logistic_model`, but give "frame_correlation" the weight that it gets as the only feature.

    The networks find most of our synthesized fakes without it, so a joint fit would underrate it on other generators.
    """
    name = "frame_correlation"
    weights = _fit_logistic_model({key: values for key, values in features.items() if key != name}, labels)
    if name in features:
        weights[name] = _fit_logistic_model({name: features[name]}, labels)[name]
    return weights


def _fit_frame_model(cases: Sequence[CalibrationSample], config: PostprocessingConfig) -> Calibration | None:
    """Return a calibration with only its `frame_weights` fitted on `cases`, or None if they are near chance."""
    clip_features = []
    for case in cases:
        outputs = case.labelled_outputs
        features = compute_frame_features(outputs.source_logits, outputs.frame_rate, config.score)
        clip_features.append(_select_examined_frames(features, outputs))
    features, labels = _concatenate_features(clip_features), _concatenate_examined_labels(cases)
    weights = _fit_logistic_model(features, labels)
    if equal_error_rate(labels, apply_linear_model(weights, features)) >= _MAX_FRAME_EER:
        return None
    return Calibration(weights, {}, {}, postprocessing=config)


def _fit_local_model(cases: Sequence[CalibrationSample], calibration: Calibration) -> Calibration:
    """Add `local_weights` to `calibration`, fitted on the `cases` that are not wholly fake, if any has a fake."""
    cases = [case for case in cases if not case.is_wholly_fake]
    labels = _concatenate_examined_labels(cases)
    if not labels.any():
        return calibration
    config = calibration.postprocessing.score
    clip_features = []
    for case in cases:
        outputs = case.labelled_outputs
        logits = calibration.compute_frame_logits(outputs.source_logits, outputs.frame_rate)
        features = compute_local_features(
            logits, outputs.frame_rate, outputs.active_mask, outputs.frame_correlation, config
        )
        clip_features.append(_select_examined_frames(features, outputs))
    return replace(calibration, local_weights=_fit_logistic_model(_concatenate_features(clip_features), labels))


def _fit_span_models(cases: Sequence[CalibrationSample], calibration: Calibration) -> Calibration:
    """Add `short_span_weights` and `long_span_weights` to `calibration`, fitted on the candidates of `cases`."""
    config = calibration.postprocessing
    short_features, long_features = [], []
    short_labels: list[bool] = []
    long_labels: list[bool] = []
    for case in cases:
        outputs, frame_labels = case.labelled_outputs, case.frame_labels
        frame_logits, local_logits = calibration.compute_logits(outputs)

        short_spans = propose_short_spans(outputs, local_logits, config.propose)
        short_features.append(compute_short_span_features(outputs, local_logits, short_spans, config.score))
        best_ious = compute_pairwise_iou(short_spans, case.fake_spans).max(1, initial=0)
        short_labels.extend(best_ious >= _MIN_SHORT_SPAN_IOU)

        long_spans = propose_long_spans(outputs, frame_logits, config.propose)
        long_features.append(compute_long_span_features(outputs, frame_logits, long_spans, config.score))
        long_labels.extend(frame_labels[start:end].mean() >= _MIN_LONG_SPAN_FAKE_FRACTION for start, end in long_spans)
    return replace(
        calibration,
        short_span_weights=_fit_short_span_model(_concatenate_features(short_features), np.array(short_labels)),
        long_span_weights=_fit_logistic_model(_concatenate_features(long_features), np.array(long_labels)),
    )


def compute_peak_logits(clip_detections: Sequence[TrackDetections], min_score: float) -> np.ndarray:
    """Return the logit of each clip's best proposal, with its score raised to `min_score` at least."""
    peak_scores = [
        max((segment.score or 0 for segment in detections.findings + detections.other_proposals), default=0)
        for detections in clip_detections
    ]
    return logit(np.clip(peak_scores, min_score, 1 - SCORE_EPSILON))


def _estimate_tail_quantile(peak_logits: np.ndarray, exceedance_rate: float) -> float:
    """Return the logit that a fraction `exceedance_rate` of values like `peak_logits` exceed.

    The upper tail is about exponential, and its fit varies less than an empirical quantile.
    """
    tail_start = np.quantile(peak_logits, 1 - _THRESHOLD_TAIL_FRACTION)
    mean_excess = (peak_logits[peak_logits >= tail_start] - tail_start).mean()
    return float(tail_start + mean_excess * np.log(_THRESHOLD_TAIL_FRACTION / exceedance_rate))


def compute_tolerance_bound(peak_logits: np.ndarray, exceedance_rate: float) -> float:
    """Return a logit that, with 95% confidence, at most `exceedance_rate` of values like `peak_logits` reach.

    It is just above an order statistic, so it holds for any distribution. With too few values it is minus infinity.
    """
    rank = int(binom.ppf(1 - _THRESHOLD_CONFIDENCE, len(peak_logits), exceedance_rate))
    return float(np.sort(peak_logits)[-rank]) + LOGIT_MARGIN if rank else -np.inf


def _fit_long_span_penalties(genuine_cases: Sequence[CalibrationSample], calibration: Calibration) -> Calibration:
    """Add to `calibration` the penalty that limits the long findings in each condition of `genuine_cases` to 1%.

    The penalties are for the lowest threshold. A condition with fewer than 10 cases gets none.
    """
    config = calibration.postprocessing
    peak_logits = defaultdict(list)
    for case in genuine_cases:
        outputs = case.labelled_outputs
        frame_logits = calibration.compute_frame_logits(outputs.source_logits, outputs.frame_rate)
        spans = propose_long_spans(outputs, frame_logits, config.propose)
        span_logits = calibration.compute_long_span_logits(outputs, frame_logits, spans)
        for name, mask in find_span_conditions(outputs, spans, config.score).items():
            if mask.any():
                peak_logits[name].append(span_logits[mask].max())
    penalties = {
        name: max(0.0, _estimate_tail_quantile(np.array(peaks), _LONG_SPAN_FALSE_ALARM_RATE) - logit(_MIN_THRESHOLD))
        for name, peaks in peak_logits.items()
        if len(peaks) >= MIN_CLIP_COUNT
    }
    return replace(calibration, long_span_penalties=penalties)


def _fit_threshold(genuine_cases: Sequence[CalibrationSample], calibration: Calibration, track: Track) -> Calibration:
    """Set the threshold and the length penalty of `calibration` from the peak logits of `genuine_cases`."""
    detections = [postprocess_track(case.outputs_by_face, calibration, track, case.duration) for case in genuine_cases]
    peak_logits = compute_peak_logits(detections, SCORE_EPSILON)
    target_rate = TARGET_FALSE_ALARM_RATES[track]
    threshold_logit = max(
        _estimate_tail_quantile(peak_logits, target_rate), compute_tolerance_bound(peak_logits, target_rate)
    )
    # The far tail falls off faster, so the length penalty is fitted on the highest peaks alone.
    far_tail = np.sort(peak_logits)[-max(MIN_CLIP_COUNT, round(_LENGTH_TAIL_FRACTION * len(peak_logits))) :]
    return replace(
        calibration,
        threshold=max(_MIN_THRESHOLD, float(expit(threshold_logit))),
        reference_seconds=_REFERENCE_LENGTH_FACTOR * float(np.mean([each.examined_seconds for each in detections])),
        tail_scale=float(far_tail[1:].mean() - far_tail[0]),
    )


def fit_calibration(
    cases: Sequence[CalibrationSample], track: Track, config: PostprocessingConfig | None = None
) -> Calibration | None:
    """Fit the logistic models and the threshold of `track` on `cases`, under `config` or the default constants.

    Returns None if fewer than 10 genuine or 10 faked cases were examined, or if the frame EER is near chance.
    """
    cases = [case for case in cases if case.outputs_by_face]
    genuine_cases = [case for case in cases if not case.fakes]
    if min(len(genuine_cases), len(cases) - len(genuine_cases)) < MIN_CLIP_COUNT:
        return None
    config = config or PostprocessingConfig()
    has_probes = bool(cases[0].labelled_outputs.utterance_logits)
    if has_probes:
        # The utterance probes cannot locate a span shorter than their window. Fitted penalties replace the divisor.
        config = replace(
            config,
            propose=replace(config.propose, min_long_run_seconds=LONG_WINDOW.length / SAMPLE_RATE),
            threshold=replace(config.threshold, degraded_odds_divisor=1),
        )
    calibration = _fit_frame_model(cases, config)
    if calibration is None:
        return None
    calibration = _fit_local_model(cases, calibration)
    calibration = _fit_span_models(cases, calibration)
    if has_probes:
        calibration = _fit_long_span_penalties(genuine_cases, calibration)
    return _fit_threshold(genuine_cases, calibration, track)
