"""Adjusting the threshold of fine-tuned weights, on too few clips to fit a new calibration."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special, stats

from deepfake_loc.analysis.calibration import Calibration
from deepfake_loc.analysis.postprocessing import postprocess_track
from deepfake_loc.timeline import Track
from deepfake_loc.training.calibration_fitting import (
    LOGIT_MARGIN,
    SCORE_EPSILON,
    TARGET_FALSE_ALARM_RATES,
    compute_peak_logits,
)
from deepfake_loc.training.calibration_samples import CalibrationSample

_MIN_PEAK_SCORE = 0.005  # how far below this a genuine clip scores says nothing about false alarms


def compute_genuine_peak_logits(
    cases: Sequence[CalibrationSample], calibration: Calibration, track: Track
) -> np.ndarray:
    """Return the logit of the best proposal on `track`, under `calibration`, for each examined genuine case."""
    genuine_cases = [case for case in cases if case.outputs_by_face and not case.fakes]
    detections = [postprocess_track(case.outputs_by_face, calibration, track, case.duration) for case in genuine_cases]
    return compute_peak_logits(detections, _MIN_PEAK_SCORE)


def raise_threshold(
    calibration: Calibration, track: Track, logits_before: np.ndarray, logits_after: np.ndarray, recording_count: int
) -> Calibration:
    """Return `calibration` with its threshold raised enough to keep the false alarm rate of `track` after fine-tuning.

    `logits_before` and `logits_after` are the peak logits of the same genuine clips under the initial and the tuned
    weights. The clips come from `recording_count` independent recordings; the fewer, the wider the margin.
    """
    sample_size = max(2, min(recording_count, len(logits_after)))  # one recording gets the widest margin that exists
    confidence = 1 - TARGET_FALSE_ALARM_RATES[track]
    t_quantile = stats.t.ppf(confidence, sample_size - 1)
    # The initial threshold was set on many more kinds of genuine clip, whose logits may have risen as much as these.
    increases = logits_after - logits_before
    increase_bound = increases.mean() + t_quantile * increases.std(ddof=1) / math.sqrt(sample_size)
    shifted_threshold = special.logit(calibration.threshold) + max(0, increase_bound)
    # Two upper bounds for the next genuine clip of this kind: Student's prediction interval, and the sample's quantile.
    prediction_bound = logits_after.mean() + t_quantile * logits_after.std(ddof=1) * math.sqrt(1 + 1 / sample_size)
    empirical_bound = np.quantile(logits_after, confidence, method="higher") + LOGIT_MARGIN
    threshold = special.expit(max(shifted_threshold, prediction_bound, empirical_bound))
    return replace(calibration, threshold=float(np.clip(threshold, calibration.threshold, 1 - SCORE_EPSILON)))
