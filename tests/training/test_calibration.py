from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logit

from deepfake_loc import Segment
from deepfake_loc.analysis.calibration import Calibration
from deepfake_loc.analysis.outputs import TrackOutputs
from deepfake_loc.training.calibrate import exclude_narrowband_frames, is_reliable_on_narrowband, measure_error_rates
from deepfake_loc.training.calibration_fitting import compute_tolerance_bound, fit_calibration
from deepfake_loc.training.calibration_samples import CalibrationSample
from deepfake_loc.training.recalibrate import raise_threshold


def make_cases(rng, fake_logit_shift):
    """200 clips of 8 s with Gaussian logits. In every other one, 2 to 3 s is fake and shifted."""
    all_frames = np.ones(400, bool)
    cases = []
    for index in range(200):
        fakes = [Segment(2, 3)] * (index % 2)
        logits = rng.normal(size=400)
        logits[100:150] += fake_logit_shift * len(fakes)
        outputs = TrackOutputs(50, 0, {"one": logits}, {}, np.zeros((0, 2)), all_frames, all_frames)
        cases.append(CalibrationSample({None: outputs}, fakes, 8))
    return cases


def test_fit_calibrates_only_weights_that_beat_chance():
    rng = np.random.default_rng(0)
    assert fit_calibration(make_cases(rng, 0), "audio") is None
    calibration = fit_calibration(make_cases(rng, 2), "audio")
    rates = measure_error_rates(make_cases(rng, 2), calibration, "audio")
    assert rates["false_alarms"] <= 0.05 and rates["missed"] <= 0.1


def test_tolerance_bound_keeps_the_rate_in_about_95_percent_of_samples():
    samples = np.random.default_rng(0).random((1000, 1400))
    true_rates = 1 - np.array([compute_tolerance_bound(sample, 0.02) for sample in samples])
    assert 0.93 < np.mean(true_rates <= 0.02) < 0.995
    assert compute_tolerance_bound(samples[0, :100], 0.02) == -np.inf


def make_utterance_cases(rng, noisy_logit_shift, degradation="noisy", are_fakes_degraded=False):
    """600 clips of 5 s: a third wholly fake, a third genuine, and a third genuine and noisy, with shifted logits."""
    all_frames = np.ones(250, bool)
    cases = []
    for index in range(600):
        is_fake, is_noisy = index % 3 == 0, index % 3 == 1
        logits = rng.normal(3 * is_fake + noisy_logit_shift * is_noisy) + 0.1 * rng.normal(size=250)
        outputs = TrackOutputs(50, 0, {"one": logits}, {}, np.zeros((0, 2)), all_frames, all_frames)
        masks = {degradation: all_frames & (is_noisy or (is_fake and are_fakes_degraded))}
        outputs = replace(outputs, utterance_logits={"two": logits}, degradation_masks=masks)
        cases.append(CalibrationSample({None: outputs}, [Segment(0, 5)] * is_fake, 5))
    return cases


def test_fit_calibration_penalizes_only_the_condition_that_raises_genuine_scores():
    rng = np.random.default_rng(0)
    calibration = fit_calibration(make_utterance_cases(rng, noisy_logit_shift=1.5), "audio")
    assert calibration.long_span_penalties.keys() == {"noisy"}
    held_out = make_utterance_cases(rng, noisy_logit_shift=1.5)
    assert measure_error_rates(held_out[1::3], calibration, "audio")["false_alarms"] <= 0.03
    unpenalized = replace(calibration, long_span_penalties={})
    assert measure_error_rates(held_out[1::3], unpenalized, "audio")["false_alarms"] > 0.1
    assert measure_error_rates(held_out[::3], calibration, "audio")["missed_whole"] < 0.35


@pytest.mark.parametrize(("logit_shift", "expected"), [(-1, True), (2, False)])
def test_is_reliable_on_narrowband_needs_fakes_to_stand_out_from_genuine_calls(logit_shift, expected):
    cases = make_utterance_cases(np.random.default_rng(0), logit_shift, "narrowband", are_fakes_degraded=True)
    assert is_reliable_on_narrowband(cases, fit_calibration(cases, "audio")) == expected


def test_unexamined_narrowband_fakes_count_as_missed():
    cases = make_utterance_cases(np.random.default_rng(0), -1, "narrowband", are_fakes_degraded=True)
    calibration = fit_calibration(cases, "audio")
    assert measure_error_rates(cases, calibration, "audio")["missed_whole"] < 0.5
    wideband_cases = [exclude_narrowband_frames(case) for case in cases]
    assert [bool(case.outputs_by_face) for case in wideband_cases[:3]] == [False, False, True]
    assert measure_error_rates(wideband_cases, calibration, "audio")["missed_whole"] == 1


@pytest.mark.parametrize("clip_count", [2, 5, 20, 200])
def test_recalibration_limits_false_alarms_with_few_clips(clip_count):
    rng = np.random.default_rng(0)
    initial = Calibration({}, {}, {}, threshold=0.6)
    false_alarm_rates = []
    for _ in range(200):
        before = rng.normal(-3, 1, clip_count + 500)
        after = before + rng.normal(2.5, 1, clip_count + 500)  # a quarter of them now pass the initial threshold
        threshold = raise_threshold(initial, "audio", before[:clip_count], after[:clip_count], clip_count).threshold
        false_alarm_rates.append(np.mean(after[clip_count:] >= logit(threshold)))
    assert np.mean(false_alarm_rates) < 0.025
    lower_scores = raise_threshold(initial, "audio", np.full(clip_count, -3.0), np.full(clip_count, -5.0), clip_count)
    assert lower_scores.threshold == pytest.approx(0.6)


def test_recalibration_raises_the_threshold_more_for_fewer_recordings():
    initial = Calibration({}, {}, {}, threshold=0.6)
    before = np.full(4, -3.0)
    after = before + np.arange(4) / 3
    one, two, four = (raise_threshold(initial, "audio", before, after, count).threshold for count in (1, 2, 4))
    assert one >= two > four
