"""Calibrating a checkpoint on held-out clips, and measuring its error rates."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import logit

from deepfake_loc.analysis.calibration import Calibration, ErrorRates, sigmoid
from deepfake_loc.analysis.inference import InferenceRunner
from deepfake_loc.analysis.postprocessing import postprocess_track
from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.evaluation.datasets import read_dataset
from deepfake_loc.evaluation.metrics import equal_error_rate
from deepfake_loc.evaluation.sweep import CONDITIONS, Condition, analyze_degraded_copy
from deepfake_loc.labels import LabelMap
from deepfake_loc.models.checkpoint import Checkpoint
from deepfake_loc.models.config import InferenceConfig, SpeechConfig
from deepfake_loc.models.detector import PROBES_PART, select_device
from deepfake_loc.timeline import Track
from deepfake_loc.training.calibration_fitting import MIN_CLIP_COUNT, TARGET_FALSE_ALARM_RATES, fit_calibration
from deepfake_loc.training.calibration_samples import TRACKS, CalibrationSample, collect_samples
from deepfake_loc.training.data import select_video_clips
from deepfake_loc.training.run import read_labelled_clips

_MIN_CAUGHT_IOU = 0.3  # with a finding, for a partial fake to count as caught
_COMPRESSED_CONDITION = "Opus 16 kb/s, CRF 32"
_NOISY_SNR_DB = 20
_MAX_NARROWBAND_MISS_RATE = 0.6  # of wholly generated clips
_TELEPHONE_CONDITION = Condition("libopus", 12, is_telephone=True)


def measure_error_rates(cases: Sequence[CalibrationSample], calibration: Calibration, track: Track) -> ErrorRates:
    """Return those rates of `TrackReport.error_rates` that `cases` have clips for, under `calibration`.

    A partial fake is caught by a finding with an IoU of 0.3 or more. A fake that was not examined is missed.
    """
    errors: dict[str, list[bool]] = {"false_alarms": [], "missed": [], "missed_whole": []}
    frame_labels, local_logits = [], []
    for case in cases:
        findings = postprocess_track(case.outputs_by_face, calibration, track, case.duration).findings
        if not case.fakes:
            errors["false_alarms"].append(bool(findings))
        elif case.is_wholly_fake:
            errors["missed_whole"].append(not findings)
        else:
            is_caught = any(fake.iou(finding) >= _MIN_CAUGHT_IOU for fake in case.fakes for finding in findings)
            errors["missed"].append(not is_caught)
            if case.outputs_by_face:
                frame_labels.append(case.frame_labels)
                local_logits.append(calibration.compute_logits(case.labelled_outputs)[1])
    rates = {name: float(np.mean(values)) for name, values in errors.items() if values}
    if frame_labels:
        rates["frame_eer"] = equal_error_rate(np.concatenate(frame_labels), np.concatenate(local_logits))
    return {name: round(rate, 4) for name, rate in rates.items()}


def is_reliable_on_narrowband(cases: Sequence[CalibrationSample], calibration: Calibration) -> bool:
    """Whether the audio `calibration` keeps its false alarm rate on narrowband `cases`, and flags 40% of fakes.

    Only wholly generated fakes count. It is false if there were too few such cases to fit a penalty.
    """
    if "narrowband" not in calibration.long_span_penalties:
        return False
    narrowband_cases = [
        case for case in cases if case.outputs_by_face and case.labelled_outputs.degradation_masks["narrowband"].all()
    ]
    rates = measure_error_rates(narrowband_cases, calibration, "audio")
    return (
        rates.get("false_alarms", 1) <= TARGET_FALSE_ALARM_RATES["audio"]
        and rates.get("missed_whole", 1) <= _MAX_NARROWBAND_MISS_RATE
    )


def exclude_narrowband_frames(case: CalibrationSample) -> CalibrationSample:
    """Return the audio `case` as inference gives it when narrowband frames are not examined."""
    outputs_by_face = {}
    for key, outputs in case.outputs_by_face.items():
        examined_mask = outputs.examined_mask & ~outputs.degradation_masks["narrowband"]
        if examined_mask.any():
            active_mask = outputs.active_mask & examined_mask
            outputs_by_face[key] = replace(outputs, examined_mask=examined_mask, active_mask=active_mask)
    return replace(case, outputs_by_face=outputs_by_face)


def _add_error_rates(
    calibration: Calibration,
    track: Track,
    cases: Sequence[CalibrationSample],
    degraded_cases: Mapping[str, Sequence[CalibrationSample]],
) -> Calibration:
    """Add the error rates on `cases`, on each kind of `degraded_cases`, and on `cases` with a long clip's penalty."""
    error_rates = measure_error_rates(cases, calibration, track)
    # A few dozen genuine clips can show no false alarm by chance, so less than the target rate is never quoted.
    error_rates["false_alarms"] = max(error_rates.get("false_alarms", 0), TARGET_FALSE_ALARM_RATES[track])
    degraded_error_rates = {
        degradation: measure_error_rates(copies, calibration.adjust_for_degradation(), track)
        for degradation, copies in degraded_cases.items()
        if copies
    }
    length_penalty = calibration.compute_length_penalty(calibration.postprocessing.threshold.long_clip_seconds)
    long_clip_threshold = float(sigmoid(logit(calibration.threshold) + length_penalty))
    degraded_error_rates["long"] = measure_error_rates(
        cases, replace(calibration, threshold=long_clip_threshold), track
    )
    return replace(calibration, error_rates=error_rates, degraded_error_rates=degraded_error_rates)


def _collect_degraded_cases(
    runner: InferenceRunner, clips: Sequence[LabelledClip]
) -> dict[str, dict[Track, list[CalibrationSample]]]:
    """Call `collect_samples` on "compressed" copies of `clips`, and other degraded copies of those without video."""
    video_paths = {clip.path for clip in select_video_clips(clips)}
    audio_clips = [clip for clip in clips if clip.path not in video_paths]
    copies = {
        "compressed": (CONDITIONS[_COMPRESSED_CONDITION], clips),
        "noisy": (Condition(snr_db=_NOISY_SNR_DB), audio_clips),
    }
    if runner.config.speech.examines_narrowband:
        copies["narrowband"] = _TELEPHONE_CONDITION, audio_clips
    return {
        degradation: collect_samples(partial(analyze_degraded_copy, runner, condition), source_clips)
        for degradation, (condition, source_clips) in copies.items()
    }


def _format_error_rates(calibrations: Mapping[str, Calibration]) -> str:
    """Return a line of error rates for each track of `calibrations` and each condition."""
    lines = []
    for track, calibration in calibrations.items():
        conditions = {f"on {calibration.measured_on}": calibration.error_rates} | calibration.degraded_error_rates
        for condition, rates in conditions.items():
            lines.append(f"{track}, {condition}: " + ", ".join(f"{name} {rate:.1%}" for name, rate in rates.items()))
    return "\n".join(lines)


def calibrate_checkpoint(
    weights: Path,
    data: Sequence[Path],
    out: Path,
    device: str | None = None,
    measure_on: Path | None = None,
    test_set_description: str | None = None,
    label_map: LabelMap | None = None,
) -> str:
    """Calibrate a checkpoint under the default inference and postprocessing constants, which are saved with it.

    Args:
        weights: The checkpoint, or a training run's directory.
        data: Data sets, on whose validation splits the calibration is fitted.
        out: The file for the calibrated checkpoint.
        device: See `select_device`.
        measure_on: A test set for the error rates, which is also measured with each degradation. By default the
            rates are those of the validation clips.
        test_set_description: What results say about those clips after "N clips". By default they say only whether
            the calibration was fitted on them.
        label_map: The class of each unknown label in `data` and `measure_on`, as for `read_labels`.

    Returns:
        The error rates, as text.
    """
    checkpoint = Checkpoint.load(weights)
    config = InferenceConfig(speech=SpeechConfig(examines_narrowband=PROBES_PART in checkpoint.steps))
    runner = InferenceRunner(checkpoint.build_detector(), select_device(device), config)
    validation_cases = collect_samples(runner, read_labelled_clips(data, ["val"], label_map, report_skipped=True))
    fitted = {track: fit_calibration(validation_cases[track], track) for track in TRACKS}
    if not (fitted["audio"] and is_reliable_on_narrowband(validation_cases["audio"], fitted["audio"])):
        runner.config = InferenceConfig()
        validation_cases["audio"] = [exclude_narrowband_frames(case) for case in validation_cases["audio"]]
    test_clips = read_dataset(measure_on, label_map=label_map).clips if measure_on else []
    measured_cases = collect_samples(runner, test_clips) if measure_on else validation_cases
    degraded_cases = _collect_degraded_cases(runner, test_clips)
    default_description = "that the calibration was not fitted on" if measure_on else "of the validation split"

    calibrations: dict[str, Calibration] = {}
    for track, calibration in fitted.items():
        if calibration:
            track_degraded_cases = {degradation: cases[track] for degradation, cases in degraded_cases.items()}
            calibration = _add_error_rates(calibration, track, measured_cases[track], track_degraded_cases)
            measured_on = f"{len(measured_cases[track])} clips {test_set_description or default_description}"
            calibrations[track] = replace(calibration, measured_on=measured_on)
    if not calibrations:
        raise InputError(
            f"{weights} is saved but cannot be calibrated: that takes {MIN_CLIP_COUNT} genuine and {MIN_CLIP_COUNT} "
            "faked validation clips with speech or a face, and weights that do better on them than chance."
        )
    stored_calibrations = {track: asdict(calibration) for track, calibration in calibrations.items()}
    replace(checkpoint, calibration=stored_calibrations, inference=runner.config).save(out)
    return _format_error_rates(calibrations)
