"""The logistic models that turn a track's features into probabilities, with their threshold and their error rates."""

import math
from collections.abc import Collection, Mapping
from dataclasses import field, replace
from typing import Literal

import numpy as np
from pydantic import ConfigDict
from pydantic.dataclasses import dataclass

from deepfake_loc.analysis.candidates import (
    compute_frame_features,
    compute_local_features,
    compute_long_span_features,
    find_span_conditions,
)
from deepfake_loc.analysis.config import PostprocessingConfig
from deepfake_loc.analysis.outputs import TrackOutputs
from deepfake_loc.errors import InputError
from deepfake_loc.models.checkpoint import Checkpoint, parse_strictly
from deepfake_loc.timeline import Track

LinearWeights = dict[str, float]  # of a logistic model: one for each feature, and "bias"
ErrorRates = dict[str, float]  # see `TrackReport.error_rates`


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Convert `logits` to probabilities, without overflow."""
    return (1 + np.tanh(logits / 2)) / 2


def apply_linear_model(weights: LinearWeights, features: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the bias plus the weighted sum of `features`. Raises `InputError` unless `weights` has exactly those."""
    if weights.keys() != {*features, "bias"}:
        raise InputError(
            f"The calibration has weights for {sorted(weights)}, but needs them for {sorted([*features, 'bias'])}. "
            "Run deepfake-loc calibrate."
        )
    return weights["bias"] + np.sum([weights[name] * values for name, values in features.items()], 0)


def _lower_bias(weights: LinearWeights, logit: float) -> LinearWeights:
    """Copy `weights` with `logit` subtracted from their bias."""
    return {name: weight - logit if name == "bias" else weight for name, weight in weights.items()}


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Calibration:
    """Everything that turns one track's model outputs into findings, and the error rates that were measured with it."""

    frame_weights: LinearWeights  # from `compute_frame_features` to the frame logit
    short_span_weights: LinearWeights  # from `compute_short_span_features` to the logit that a span matches a fake
    long_span_weights: LinearWeights  # from `compute_long_span_features`, likewise
    threshold: float = 1  # the minimum score of a finding
    reference_seconds: float = math.inf  # the examined length up to which `threshold` holds without a length penalty
    tail_scale: float = 0  # how far a genuine clip's peak logit rises when the clip is e times as long
    error_rates: ErrorRates = field(default_factory=dict)
    measured_on: str = ""  # a noun phrase for the clips behind the error rates
    degraded_error_rates: dict[str, ErrorRates] = field(default_factory=dict)  # by degradation, and "long"
    local_weights: LinearWeights = field(default_factory=dict)  # from `compute_local_features` to the local logit
    long_span_penalties: dict[str, float] = field(default_factory=dict)  # logits, by `find_span_conditions` name
    postprocessing: PostprocessingConfig = field(default_factory=PostprocessingConfig)

    def compute_frame_logits(self, source_logits: Mapping[str, np.ndarray], frame_rate: int) -> np.ndarray:
        """Fuse the classifiers' `source_logits` into the logit that each frame is fake."""
        features = compute_frame_features(source_logits, frame_rate, self.postprocessing.score)
        return apply_linear_model(self.frame_weights, features)

    def compute_local_logits(
        self,
        frame_logits: np.ndarray,
        frame_rate: int,
        active_mask: np.ndarray | None,
        frame_correlation: np.ndarray | None,
    ) -> np.ndarray:
        """Turn `frame_logits` into the logit that each frame is fake, given that most of its clip is genuine.

        Without `local_weights`, they are returned unchanged.
        """
        if not self.local_weights:
            return frame_logits
        config = self.postprocessing.score
        features = compute_local_features(frame_logits, frame_rate, active_mask, frame_correlation, config)
        return apply_linear_model(self.local_weights, features)

    def compute_logits(self, outputs: TrackOutputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the frame logits and the local logits of `outputs`."""
        frame_logits = self.compute_frame_logits(outputs.source_logits, outputs.frame_rate)
        local_logits = self.compute_local_logits(
            frame_logits, outputs.frame_rate, outputs.active_mask, outputs.frame_correlation
        )
        return frame_logits, local_logits

    def compute_long_span_logits(
        self, outputs: TrackOutputs, frame_logits: np.ndarray, spans: np.ndarray
    ) -> np.ndarray:
        """Return the logit (N,) that each of the long `spans` is fake, less the largest penalty of its conditions."""
        config = self.postprocessing.score
        features = compute_long_span_features(outputs, frame_logits, spans, config)
        penalties = [
            self.long_span_penalties.get(name, 0) * mask
            for name, mask in find_span_conditions(outputs, spans, config).items()
        ]
        return apply_linear_model(self.long_span_weights, features) - np.max(penalties, 0)

    def adjust_for_degradation(self) -> Calibration:
        """Return the calibration for a compressed or noisy track, in which long spans need higher odds."""
        penalty = math.log(self.postprocessing.threshold.degraded_odds_divisor)
        return replace(self, long_span_weights=_lower_bias(self.long_span_weights, penalty))

    def adjust_for_face(self) -> Calibration:
        """Return the audio calibration for a clip with a face, with which it shares the clip's false alarm rate."""
        penalty = -self.tail_scale * math.log(self.postprocessing.threshold.false_alarm_fraction_with_face)
        return replace(
            self,
            short_span_weights=_lower_bias(self.short_span_weights, penalty),
            long_span_weights=_lower_bias(self.long_span_weights, penalty),
        )

    def compute_length_penalty(self, examined_seconds: float) -> float:
        """Return the logit to subtract from each candidate, so that false alarms don't grow with `examined_seconds`."""
        return self.tail_scale * math.log(max(1, examined_seconds / self.reference_seconds))

    def is_long_clip(self, examined_seconds: float) -> bool:
        """Whether the length penalty for `examined_seconds` is closer to that of `long_clip_seconds` than to zero."""
        long_clip_penalty = self.compute_length_penalty(self.postprocessing.threshold.long_clip_seconds)
        return self.compute_length_penalty(examined_seconds) > long_clip_penalty / 2

    def select_error_rates(self, degradations: Collection[str], examined_seconds: float) -> tuple[ErrorRates, str]:
        """Return the error rates to quote for a track, and a description of the clips that they were measured on.

        Of the track's `degradations` and its length, the condition with the most misses is taken. No rate is quoted
        below that of clean clips.
        """
        conditions = [*degradations, "long"] if self.is_long_clip(examined_seconds) else degradations
        measured_conditions = [condition for condition in conditions if condition in self.degraded_error_rates]
        if not measured_conditions:
            return self.error_rates, self.measured_on
        worst = max(measured_conditions, key=lambda condition: self.degraded_error_rates[condition].get("missed", 0))
        worst_rates = self.degraded_error_rates[worst]
        error_rates = {name: max(rate, worst_rates.get(name, 0)) for name, rate in self.error_rates.items()}
        if worst == "long":
            minutes = self.postprocessing.threshold.long_clip_seconds / 60
            return error_rates, f"{self.measured_on}, judged as strictly as a clip of {minutes:g} minutes"
        return error_rates, f"{self.measured_on}, all {worst} like this one"


def load_calibrations(checkpoint: Checkpoint) -> dict[Track, Calibration]:
    """Return the calibration of each track of `checkpoint`. Raises `InputError` for an unknown or missing key."""
    schema = dict[Literal["audio", "visual"], Calibration]
    return dict(parse_strictly(schema, checkpoint.calibration, "The checkpoint's calibration").items())
