"""Fine-tuning calibrated weights on a user's clips, with error rates before and after."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from deepfake_loc.analysis.calibration import Calibration, load_calibrations
from deepfake_loc.analysis.inference import InferenceRunner
from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.evaluation.datasets import read_dataset
from deepfake_loc.evaluation.subsets import sample
from deepfake_loc.files import compute_sha256
from deepfake_loc.models.checkpoint import WEIGHTS_FILE_NAME, Checkpoint, resolve_weights_path
from deepfake_loc.models.detector import AUDIO_PARTS, PROBES_PART, get_module_names, select_device
from deepfake_loc.timeline import Track
from deepfake_loc.training.calibrate import measure_error_rates
from deepfake_loc.training.calibration_samples import TRACKS, CalibrationSample, collect_samples
from deepfake_loc.training.config import RunConfig
from deepfake_loc.training.pairs import is_pair_directory, synthesize_clips_from_pairs
from deepfake_loc.training.recalibrate import compute_genuine_peak_logits, raise_threshold
from deepfake_loc.training.run import TRAINING_SPLITS, NamedDatasets, print_skipped_files, read_labelled_clips, train
from deepfake_loc.training.run_directory import (
    RECORD_FILE_NAME,
    check_names_unused,
    describe_clips,
    read_record,
    record_weights,
    update_record,
)
from deepfake_loc.training.splits import assign_splits

_TRAINING_DIRECTORY_NAME = "training"
_CLIPS_DIRECTORY_NAME = "clips"
_PARTS_BY_TRACK = {"audio": AUDIO_PARTS, "visual": {"hbmnet.visual"}}
_MAX_HELD_OUT_CLIPS = 1000  # in each of val and test
_MIN_GENUINE_CLIPS = 2  # in each of val and test
_MIN_GENUINE_CLIPS_FOR_RATE = 100  # below this, the report warns that the false alarm rate is imprecise
_METRIC_LABELS = {
    "false_alarms": "Genuine clips flagged",
    "missed": "Partial fakes missed",
    "missed_whole": "Whole fakes missed",
    "frame_eer": "Frame EER",
    "threshold": "Threshold",
}

CasesByTrack = dict[Track, list[CalibrationSample]]


@dataclass(frozen=True)
class TrackReport:
    """One track's error rates and threshold, before and after fine-tuning, on the test split. Stored in run.json."""

    track: Track
    genuine: int  # clip count
    faked: int  # clip count
    before: dict[str, float]
    after: dict[str, float]

    def __str__(self) -> str:
        """Format the metrics as a table, followed by any warnings."""
        lines = [
            f"{self.track}, on {self.genuine} genuine and {self.faked} faked held-out clips",
            f"  {'':24}{'before':>8}{'after':>8}",
        ]
        for key, label in _METRIC_LABELS.items():
            if key in self.after:
                number_format = "8.3f" if key == "threshold" else "8.1%"
                lines += [f"  {label:24}{self.before[key]:{number_format}}{self.after[key]:{number_format}}"]
        if self.after["false_alarms"] > self.before["false_alarms"]:
            lines += ["  More genuine clips are flagged than before. Check on more of them before you rely on this."]
        if self.after.get("missed", 0) > self.before.get("missed", 0):
            lines += ["  More fakes are missed than before. More genuine clips would let the threshold stay lower."]
        if self.genuine < _MIN_GENUINE_CLIPS_FOR_RATE:
            lines += [f"  {self.genuine} genuine clips are too few to show a rare false alarm."]
        return "\n".join(lines)


@dataclass(frozen=True)
class _HeldOutCases:
    """One checkpoint's model outputs on the held-out clips."""

    validation: CasesByTrack
    test: CasesByTrack


def interpolate_checkpoints(initial: Checkpoint, tuned: Checkpoint, tuned_weight: float) -> Checkpoint:
    """Return `initial` with its tensors moved the fraction `tuned_weight` towards `tuned` (Wortsman et al., 2022)."""
    interpolated = {
        name: torch.lerp(initial.tensors[name], tensor, tuned_weight)
        for name, tensor in tuned.tensors.items()
        if tensor.is_floating_point()
    }
    steps = initial.steps | tuned.steps
    return replace(initial, tensors=initial.tensors | interpolated, steps=steps, history=tuned.history)


def _check_arguments(config: RunConfig, initial: Checkpoint, blend: float) -> None:
    """Raise InputError if `blend` is out of range, `initial` is uncalibrated, or `config` needs the train command."""
    if not 0 < blend <= 1:
        raise InputError(f"--blend must be above 0 and at most 1, not {blend}.")
    if not initial.calibration:
        raise InputError(
            f"{config.init_paths[0]} has not been calibrated. Run deepfake-loc calibrate, or use train --init."
        )
    if config.get_overrides("hbmnet") or config.get_overrides("t3tracer") or config.recipe.schedule == "plateau":
        raise InputError("Fine-tuning takes neither the models' switches nor the plateau schedule. Use train --init.")
    if torch.distributed.is_torchelastic_launched():
        raise InputError("Fine-tuning runs in one process. Start it without torchrun.")


def _claim_output_directory(directory: Path, initial_weights_path: Path) -> None:
    """Mark `directory` as a fine-tuning run. Raise InputError if that would overwrite other files or its own input."""
    if (directory / WEIGHTS_FILE_NAME).resolve() == initial_weights_path.resolve():
        raise InputError(f"{directory} holds the weights of --init: choose another --out.")
    training_directory = directory / _TRAINING_DIRECTORY_NAME
    read_record(directory)  # raises if another program's run.json is there
    if "given" not in read_record(training_directory):
        names = WEIGHTS_FILE_NAME, RECORD_FILE_NAME, _TRAINING_DIRECTORY_NAME, _CLIPS_DIRECTORY_NAME
        check_names_unused(directory, names)
        update_record(training_directory, given=None)


def _select_tracks(
    initial: Checkpoint, training_clips: Sequence[LabelledClip], cases: _HeldOutCases
) -> tuple[list[Track], list[Track]]:
    """Return the tracks to train, which have fakes in `training_clips`, and the tracks to recalibrate afterwards.

    Both kinds must be calibrated in `initial` and have genuine clips in both splits of `cases`.
    """

    def count_genuine(split: CasesByTrack, track: Track) -> int:
        return sum(bool(case.outputs_by_face and not case.fakes) for case in split[track])

    measurable_tracks = [
        track
        for track in TRACKS
        if track in initial.calibration
        and min(count_genuine(cases.validation, track), count_genuine(cases.test, track)) >= _MIN_GENUINE_CLIPS
    ]
    faked_tracks = {fake.track for clip in training_clips for fake in clip.segments}
    trained_tracks = [track for track in measurable_tracks if faked_tracks & {track, "both"}]
    if not trained_tracks:
        raise InputError(
            "Fine-tuning takes 10 genuine and 3 faked clips, with speech or with a face that the weights examine. "
            "In a project, genuine clips are those marked as having no fake."
        )
    # HBMNet's fused stem uses audio features to score a face, so training on audio moves the visual scores too.
    return trained_tracks, [track for track in measurable_tracks if track in trained_tracks or track == "visual"]


def _train_tracks(
    config: RunConfig, tracks: Sequence[Track], initial: Checkpoint, datasets: NamedDatasets, command_line: str
) -> Checkpoint:
    """Train the parts of `initial` that score `tracks` on `datasets`, in training/, and return only those parts."""
    parts = {part for track in tracks for part in _PARTS_BY_TRACK[track]}
    if len(tracks) == len(TRACKS):
        parts.add("hbmnet.fused")
    parts &= set(initial.steps)
    modules = sorted({name for part in parts for name in get_module_names(part, config.preset)})

    directory = config.output_directory / _TRAINING_DIRECTORY_NAME
    inputs = {
        "start": compute_sha256(resolve_weights_path(config.init_paths[0])),
        "clips": [describe_clips(name, clips) for name, clips in datasets],
    }
    # Other clips give other splits, so a resumed run would be measured on clips that it was trained on.
    if (directory / WEIGHTS_FILE_NAME).exists() and read_record(directory).get("given") != inputs:
        raise InputError(
            f"{config.output_directory} holds a run on other clips, labels or weights: choose another --out."
        )
    update_record(directory, given=inputs)
    overrides = {"output_directory": directory, "model": tuple(sorted(parts)), "take": tuple(modules)}
    if PROBES_PART in initial.steps and "sound_views" in modules:  # the probes need the features they were trained on
        overrides["freeze"] = (*config.freeze, "sound_views")
    return Checkpoint.load(train(config.model_copy(update=overrides), command_line, datasets))


def _recalibrate_track(
    track: Track, calibration: Calibration, before: _HeldOutCases, after: _HeldOutCases, recording_count: int
) -> tuple[Calibration, TrackReport]:
    """Return `calibration` with a threshold and error rates for the tuned weights, and the report on `track`.

    `before` and `after` are the outputs of the initial and the tuned weights. `recording_count` is the number of
    independent recordings among the genuine validation clips.
    """
    peaks_before = compute_genuine_peak_logits(before.validation[track], calibration, track)
    peaks_after = compute_genuine_peak_logits(after.validation[track], calibration, track)
    updated = raise_threshold(calibration, track, peaks_before, peaks_after, recording_count)
    test_cases = after.test[track]
    rates_before = measure_error_rates(before.test[track], calibration, track)
    rates_after = measure_error_rates(test_cases, updated, track)
    genuine_count = sum(not case.fakes for case in test_cases)
    report = TrackReport(
        track=track,
        genuine=genuine_count,
        faked=len(test_cases) - genuine_count,
        before=rates_before | {"threshold": calibration.threshold},
        after=rates_after | {"threshold": updated.threshold},
    )
    # A few clips of one kind cannot show a general improvement, so the worse of each rate is quoted.
    quoted_rates = {
        key: max(calibration.error_rates.get(key, 0), rates_after.get(key, 0))
        for key in calibration.error_rates | rates_after
    }
    measured_on = (
        f"{len(test_cases)} clips held out from fine-tuning or, where the starting weights did worse, their own"
    )
    return replace(updated, error_rates=quoted_rates, measured_on=measured_on), report


def finetune(
    config: RunConfig, blend: float, replay_paths: Sequence[Path] = (), command_line: str = ""
) -> list[TrackReport]:
    """Fine-tune and recalibrate weights, write them to `config.output_directory`, and return a report for each track.

    Args:
        config: has one checkpoint in `init_paths`, and one data set or directory of pairs in `data_paths`.
        blend: the fraction of the change in the weights that is kept, above 0 and at most 1.
        replay_paths: data sets to mix in against forgetting, each sampled to the size of the training split.
        command_line: stored in the record.
    """
    (source_path,), (initial_path,) = config.data_paths, config.init_paths
    directory = config.output_directory
    initial = Checkpoint.load(initial_path)
    _check_arguments(config, initial, blend)
    device = select_device(config.device)
    _claim_output_directory(directory, resolve_weights_path(initial_path))

    if is_pair_directory(source_path):
        clips = synthesize_clips_from_pairs(source_path, directory / _CLIPS_DIRECTORY_NAME, config.seed)
    else:
        dataset = read_dataset(source_path, label_map=config.label_map)
        print_skipped_files(source_path, dataset)
        clips = assign_splits(dataset.clips, config.seed)
    training_clips = [clip for clip in clips if clip.split == "train"]
    validation_clips = sample([clip for clip in clips if clip.split == "val"], _MAX_HELD_OUT_CLIPS, config.seed)
    test_clips = sample([clip for clip in clips if clip.split == "test"], _MAX_HELD_OUT_CLIPS, config.seed)
    source_name = source_path.resolve().name
    datasets = [(source_name, training_clips)]
    for path in replay_paths:
        replay_clips = read_labelled_clips([path], TRAINING_SPLITS, config.label_map, report_skipped=True)
        datasets.append((path.resolve().name, sample(replay_clips, len(training_clips))))

    def run_on_held_out_clips(checkpoint: Checkpoint) -> _HeldOutCases:
        runner = InferenceRunner(checkpoint.build_detector(), device, checkpoint.inference)
        return _HeldOutCases(collect_samples(runner, validation_clips), collect_samples(runner, test_clips))

    cases_before = run_on_held_out_clips(initial)
    trained_tracks, recalibrated_tracks = _select_tracks(initial, training_clips, cases_before)
    trained = _train_tracks(config, trained_tracks, initial, datasets, command_line)
    tuned = interpolate_checkpoints(initial, trained, blend)
    cases_after = run_on_held_out_clips(tuned)

    recording_count = len({clip.groups.get("recording", clip.name) for clip in validation_clips if not clip.segments})
    calibrations = dict(initial.calibration)
    reports = []
    for track in recalibrated_tracks:
        initial_calibration = load_calibrations(initial)[track]
        calibration, report = _recalibrate_track(track, initial_calibration, cases_before, cases_after, recording_count)
        calibrations[track] = asdict(calibration)
        reports.append(report)

    replace(tuned, calibration=calibrations).save(directory / WEIGHTS_FILE_NAME)
    update_record(directory, **read_record(directory / _TRAINING_DIRECTORY_NAME))
    update_record(
        directory,
        calibrated_on=describe_clips(source_name, validation_clips),
        measured_on=describe_clips(source_name, test_clips),
        command=command_line,
        blend=blend,
        changes=[asdict(report) for report in reports],
    )
    record_weights(directory)
    return reports
