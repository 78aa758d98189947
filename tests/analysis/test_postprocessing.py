"""The four stages on synthetic outputs, and the effect of their stored constants."""

import math
from dataclasses import asdict, replace

import numpy as np
import pytest

from deepfake_loc import InputError
from deepfake_loc.analysis.calibration import Calibration, apply_linear_model
from deepfake_loc.analysis.candidates import compute_long_span_features, propose_long_spans
from deepfake_loc.analysis.config import PostprocessingConfig, ProposeConfig, SuppressConfig, ThresholdConfig
from deepfake_loc.analysis.outputs import TrackOutputs
from deepfake_loc.analysis.postprocessing import Candidates, apply_threshold, postprocess_track, suppress_duplicates

CALIBRATION = Calibration(
    frame_weights={"model": 1, "bias": 0},
    short_span_weights={"mean_logit": 1, "flank_contrast": 0, "log_duration": 0, "bias": 0},
    long_span_weights={"mean_logit": 1, "quantile_logit": 0, "bias": 0},
    threshold=0.6,
)


def make_outputs(logits):
    all_frames = np.ones(len(logits), bool)
    return TrackOutputs(25, 0, {"model": np.array(logits, float)}, {}, np.zeros((0, 2)), all_frames, all_frames)


@pytest.mark.parametrize("weights", [{"a": 1, "bias": 0}, {"a": 1, "b": 1, "c": 1, "bias": 0}, {"a": 1, "b": 1}])
def test_apply_linear_model_rejects_a_missing_or_unknown_weight(weights):
    with pytest.raises(InputError, match="calibrate"):
        apply_linear_model(weights, {"a": np.ones(2), "b": np.ones(2)})


@pytest.mark.parametrize("decay", [0.1, 0.5])
def test_suppress_duplicates_decays_each_further_duplicate_more(decay):
    candidates = Candidates(np.array([[0, 10], [0, 9], [1, 10], [8, 20]]), np.zeros(4, bool))
    scores = np.array([0.9, 0.8, 0.4, 0.3])
    config = SuppressConfig(duplicate_decay=decay)
    detections = suppress_duplicates(candidates, scores, make_outputs([0] * 20), 0.6, config)
    assert [each.score for each in detections] == pytest.approx([0.9, 0.6 * decay, 0.4 * decay**2, 0.3])
    assert apply_threshold(detections, 0.6) == (detections[:1], detections[1:])


@pytest.mark.parametrize(("divisor", "expected_scores"), [(9, [2 / 3]), (2, [0.9]), (18, [])])
def test_postprocess_track_divides_the_odds_of_a_degraded_long_span_by_the_stored_value(divisor, expected_scores):
    config = PostprocessingConfig(threshold=ThresholdConfig(degraded_odds_divisor=divisor))
    calibration = Calibration(**asdict(replace(CALIBRATION, postprocessing=config))).adjust_for_degradation()
    findings = postprocess_track({0: make_outputs([math.log(18)] * 100)}, calibration, "visual", 4).findings
    assert [finding.score for finding in findings] == pytest.approx(expected_scores)


def test_select_error_rates_quotes_long_clips_from_the_geometric_mean_of_both_lengths():
    calibration = replace(
        CALIBRATION,
        reference_seconds=6,
        tail_scale=0.5,
        error_rates={"missed": 0.2},
        degraded_error_rates={"long": {"missed": 0.7}},
    )
    assert [calibration.is_long_clip(seconds) for seconds in (59, 61)] == [False, True]
    assert [calibration.select_error_rates([], seconds)[0]["missed"] for seconds in (59, 61)] == [0.2, 0.7]


@pytest.mark.parametrize(
    ("prefers_short_spans", "short_score", "expected_span"),
    [(True, 0.9, (40, 60)), (True, 0.7, (0, 100)), (False, 0.9, (0, 100))],
)
def test_suppress_duplicates_prefers_only_a_better_short_span(prefers_short_spans, short_score, expected_span):
    candidates = Candidates(np.array([[0, 100], [40, 60]]), np.array([True, False]))
    config = SuppressConfig(prefers_short_spans=prefers_short_spans)
    detections = suppress_duplicates(candidates, np.array([0.8, short_score]), make_outputs([0] * 100), 0.6, config)
    assert [(each.start, each.end) for each in apply_threshold(detections, 0.6)[0]] == [expected_span]


@pytest.mark.parametrize(("min_seconds", "expected_spans"), [(2.4, [[0, 250], [100, 175]]), (3.84, [[0, 250]])])
def test_propose_long_spans_drops_short_runs_but_not_the_whole_range(min_seconds, expected_spans):
    logits = np.repeat([-1.0, 1, -1], [100, 75, 75])
    config = ProposeConfig(logit_levels=(0,), min_long_run_seconds=min_seconds)
    assert propose_long_spans(make_outputs(logits), logits, config).tolist() == expected_spans


def test_compute_long_span_features_averages_utterance_logits_over_speech_only():
    outputs = make_outputs([0] * 100)
    outputs = replace(
        outputs, active_mask=np.arange(100) < 25, utterance_logits={"probe": np.repeat([2.0, 9], [25, 75])}
    )
    features = compute_long_span_features(
        outputs, np.zeros(100), np.array([[0, 100]]), CALIBRATION.postprocessing.score
    )
    assert features["probe"] == pytest.approx([2])
