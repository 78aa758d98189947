"""The training loop: from labelled data sets to a checkpoint, resumable at any point."""

import math
import sys
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import Dataset, LabelledClip
from deepfake_loc.evaluation.datasets import read_dataset
from deepfake_loc.evaluation.subsets import sample
from deepfake_loc.files import compute_sha256, write_atomically
from deepfake_loc.labels import LabelMap
from deepfake_loc.models.checkpoint import WEIGHTS_FILE_NAME, Checkpoint, resolve_weights_path
from deepfake_loc.models.migration import migrate_tensor_names
from deepfake_loc.training.config import RunConfig, format_settings_toml
from deepfake_loc.training.data import StepDataset
from deepfake_loc.training.distributed import get_rank, get_world_size, join_process_group
from deepfake_loc.training.initialization import initialize_model
from deepfake_loc.training.optimization import compute_linear_lr_factor, compute_plateau_lr_factor
from deepfake_loc.training.run_directory import (
    LOSSES_FILE_NAME,
    SETTINGS_FILE_NAME,
    TENSORBOARD_DIRECTORY_NAME,
    LossLogger,
    ResumeFile,
    check_names_unused,
    describe_clips,
    read_record,
    record_launch,
    record_weights,
    update_record,
)
from deepfake_loc.training.trainer import Trainer, average_losses, derive_step_seed

TRAINING_SPLITS = "train", ""  # a clip without a split is a training clip

_SAVE_INTERVAL_SECONDS = 60
_LOG_INTERVAL_STEPS = 50
_MAX_VALIDATION_CLIPS = 1000
_MAX_LISTED_FILES = 20  # of those skipped in each data set

NamedDatasets = Sequence[tuple[str, list[LabelledClip]]]


def print_skipped_files(dataset_path: Path, dataset: Dataset) -> None:
    """List on stderr what was left out of `dataset`, which was read from `dataset_path`, and why."""
    messages = [f"skipped {name}: {reason}" for name, reason in islice(dataset.skipped.items(), _MAX_LISTED_FILES)]
    if unlisted_count := len(dataset.skipped) - len(messages):
        messages.append(f"skipped {unlisted_count:,} more files")
    if dataset.missing_media_count:
        messages.append(f"skipped {dataset.missing_media_count:,} labelled clips whose media is missing")
    for message in messages:
        print(f"{dataset_path}: {message.removesuffix('.')}.", file=sys.stderr)


def _read_named_datasets(
    data_paths: Sequence[Path], splits: Sequence[str], label_map: LabelMap | None, report_skipped: bool
) -> NamedDatasets:
    """Return the name of each data set and its clips in `splits`. The arguments are those of `read_labelled_clips`."""
    datasets = []
    for path in data_paths:
        dataset = read_dataset(path, label_map=label_map)
        if report_skipped:
            print_skipped_files(path, dataset)
        datasets.append((path.resolve().name, [clip for clip in dataset.clips if clip.split in splits]))
    if not any(clips for _, clips in datasets):
        raise InputError(f"{', '.join(map(str, data_paths))} lists no clip in the {splits[0]} split.")
    return datasets


def read_labelled_clips(
    data_paths: Sequence[Path],
    splits: Sequence[str],
    label_map: LabelMap | None = None,
    *,
    report_skipped: bool = False,
) -> list[LabelledClip]:
    """Return the clips in `splits` of all the data sets at `data_paths`. Raise InputError if there are none.

    `label_map` is as for `read_labels`. If `report_skipped` is true, files that were not used are listed on stderr.
    """
    return [clip for _, clips in _read_named_datasets(data_paths, splits, label_map, report_skipped) for clip in clips]


def train(config: RunConfig, command_line: str = "", datasets: NamedDatasets | None = None) -> Path:
    """Start or resume the run in `config.output_directory`, and return the path of its uncalibrated checkpoint.

    `command_line` is stored in the record. `datasets`, if given, replace the training split of `config.data_paths`.
    """
    datasets = datasets or _read_named_datasets(
        config.data_paths, TRAINING_SPLITS, config.label_map, report_skipped=get_rank() == 0
    )
    datasets = [
        (name, sample(clips, math.ceil(config.recipe.data_share * len(clips)), config.seed)) for name, clips in datasets
    ]
    with join_process_group(config.device) as device:
        run = _TrainingRun(config, datasets, device)
        if not run.is_finished:
            with closing(run.start_logging(command_line)) if get_rank() == 0 else nullcontext() as logger:
                run.train_remaining_steps(logger)
    return config.output_directory / WEIGHTS_FILE_NAME


class _TrainingRun:
    """The state of a run in one process. Every process trains, and only rank 0 writes to the output directory."""

    def __init__(self, config: RunConfig, datasets: NamedDatasets, device: torch.device) -> None:
        self._config = config
        self._recipe = config.recipe
        self._device = device
        self._directory = config.output_directory
        self._resume_file = ResumeFile(self._directory / "resume.pt")
        saved_state = self._resume_file.read()
        record = read_record(self._directory)
        if not record:
            check_names_unused(self._directory, [SETTINGS_FILE_NAME, TENSORBOARD_DIRECTORY_NAME])
            # Release 0.1.0 wrote a resume state and a loss log, but no record.
            check_names_unused(self._directory, [] if saved_state else [LOSSES_FILE_NAME])

        self._initial = initialize_model(config)
        self._detector = self._initial.detector.to(device)
        self._training_data = StepDataset([clip for _, clips in datasets for clip in clips], config)
        self._data_summaries = [describe_clips(name, clips) for name, clips in datasets]
        self._validation_data = None
        if self._recipe.schedule == "plateau":
            validation_clips = read_labelled_clips(config.data_paths, ["val"], config.label_map)
            validation_clips = sample(validation_clips, _MAX_VALIDATION_CLIPS)
            self._validation_data = StepDataset(validation_clips, config.model_copy(update={"epochs": 1}))
        self._trainer = Trainer(self._detector, config.parts, self._recipe, config.freeze)

        self._step = 0
        self._validation_losses: list[float] = []
        if saved_state:
            self._resume(saved_state, record)

    @property
    def is_finished(self) -> bool:
        return self._step >= self._training_data.total_steps

    def _describe_model(self) -> dict[str, Any]:
        """Return what must not change between launches, by its key in the resume state."""
        model_config = asdict(self._detector.config)
        del model_config["t3tracer"]["encoder_config"]  # it changes with the version of transformers
        return {
            "identity": [self._config.preset, *self._config.parts],
            "frozen": sorted(self._trainer.frozen_modules),
            "models": model_config,
        }

    def _resume(self, state: dict[str, Any], record: dict[str, Any]) -> None:
        """Continue from `state`, unless it or the directory's `record` belongs to another model or other data."""
        if "frozen" in state:  # earlier releases had other names for some layers
            state["frozen"] = sorted(migrate_tensor_names(dict.fromkeys(state["frozen"])))
        nouns = {"identity": "preset or parts", "frozen": "frozen modules", "models": "sizes or switches"}
        for key, value in self._describe_model().items():
            if state.get(key, value) != value:
                raise self._resume_file.create_error(f"its {nouns[key]} differ from this run's")
        recorded_fingerprints = [summary["fingerprint"] for summary in record.get("data", self._data_summaries)]
        if recorded_fingerprints != [summary["fingerprint"] for summary in self._data_summaries]:
            raise self._resume_file.create_error("it was trained on other clips or labels")
        self._resume_file.restore(state, self._detector, self._trainer.optimizer)
        if state.get("scaler"):
            self._trainer.scaler.load_state_dict(state["scaler"])
        self._step = state["step"]
        self._validation_losses = state.get("validation_losses", [])

    def start_logging(self, command_line: str) -> LossLogger:
        """Record this launch with its `command_line`, write settings.toml, and return the open loss logger."""
        record_launch(self._directory, command_line, self._step, self._device)
        initial_weights = [
            {"path": str(path), "sha256": compute_sha256(resolve_weights_path(path))}
            for path in self._config.init_paths
        ]
        update_record(self._directory, data=self._data_summaries, init=initial_weights)
        recipe = self._recipe
        if get_world_size() > 1 and not recipe.micro_batch:  # so that the settings give the same weights in one process
            recipe = recipe.model_copy(update={"micro_batch": recipe.batch // get_world_size()})
        with write_atomically(self._directory / SETTINGS_FILE_NAME) as temporary_path:
            temporary_path.write_text(format_settings_toml(self._config, recipe, self._detector.config), "utf-8")
        return LossLogger(self._directory, self._step)

    def _compute_lr_factor(self) -> float:
        """Return the multiplier of the recipe's learning rates at the current step."""
        if self._recipe.schedule == "linear":
            factor = compute_linear_lr_factor(self._step, self._training_data.total_steps)
        else:  # "constant" has no validation losses, so its factor stays 1
            factor = compute_plateau_lr_factor(self._validation_losses)
        return factor * self._recipe.rate_share

    def train_remaining_steps(self, logger: LossLogger | None) -> None:
        """Train to the last step. The process that has a `logger` also shows progress and saves checkpoints."""
        torch.set_flush_denormal(True)
        recent_losses = []
        last_save_time = time.monotonic()
        batches = self._training_data.iterate_batches(self._step, self._device)
        total_steps = self._training_data.total_steps
        progress = tqdm(batches, "training", total_steps, initial=self._step, mininterval=1, disable=not logger)
        for audio_batch, video_batch in progress:
            lr_factor = self._compute_lr_factor()
            seed = derive_step_seed(self._config.seed, self._step)
            recent_losses.append(self._trainer.train_step(audio_batch, video_batch, lr_factor, seed))
            self._step += 1
            if self._validation_data and self._step % self._training_data.steps_per_epoch == 0:
                self._validate(self._validation_data, logger)
            if self._step % _LOG_INTERVAL_STEPS == 0 or self.is_finished:
                mean_losses = average_losses(recent_losses)
                recent_losses.clear()
                progress.set_postfix(loss=sum(mean_losses.values()))
                if logger:
                    logger.log_training(self._step, mean_losses, lr_factor * self._recipe.learning_rate)
            if logger and (time.monotonic() - last_save_time > _SAVE_INTERVAL_SECONDS or self.is_finished):
                self._save_checkpoint()
                last_save_time = time.monotonic()

    def _validate(self, validation_data: StepDataset, logger: LossLogger | None) -> None:
        """Append the total loss on `validation_data` to the plateau schedule's history, and log its terms."""
        batches = validation_data.iterate_batches(0, self._device)
        mean_losses = average_losses([self._trainer.evaluate_losses(*batch_pair) for batch_pair in batches])
        self._validation_losses.append(sum(mean_losses.values()))
        if logger:
            logger.log_validation(self._step, mean_losses)

    def _save_checkpoint(self) -> None:
        """Write the weights, the resume state and the record for the current step."""
        config, initial = self._config, self._initial
        steps = initial.steps | {part: initial.steps.get(part, 0) + self._step for part in config.parts}
        this_run = {"parts": config.parts, "steps": self._step, "seed": config.seed, "data": self._data_summaries}
        history = [*initial.history, this_run]
        checkpoint = Checkpoint(self._detector.config, self._detector.state_dict(), steps, history=history)
        checkpoint.save(self._directory / WEIGHTS_FILE_NAME)
        self._resume_file.save(
            self._step,
            self._detector,
            self._trainer.optimizer,
            scaler=self._trainer.scaler.state_dict(),
            validation_losses=self._validation_losses,
            **self._describe_model(),
        )
        record_weights(self._directory)
