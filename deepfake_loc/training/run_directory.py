"""The files that a run writes beside its weights: the record, the resume state and the loss logs.

A file is replaced only if the directory's record or resume state shows that a run of the same command wrote it.
"""

import hashlib
import json
import pickle
import platform
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter

from deepfake_loc import __version__
from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.files import compute_sha256, write_atomically
from deepfake_loc.models.checkpoint import WEIGHTS_FILE_NAME, Checkpoint, resolve_weights_path
from deepfake_loc.models.migration import migrate_tensor_names
from deepfake_loc.training.distributed import get_world_size
from deepfake_loc.training.optimization import CombinedOptimizer

RECORD_FILE_NAME = "run.json"
SETTINGS_FILE_NAME = "settings.toml"
LOSSES_FILE_NAME = "losses.jsonl"
TENSORBOARD_DIRECTORY_NAME = "tensorboard"

_IDENTIFYING_RECORD_KEYS = {"launches", "given", "calibrated_on"}  # every record has at least one


def check_names_unused(directory: Path, names: Iterable[str]) -> None:
    """Raise InputError if a file or directory with one of `names` exists in `directory`."""
    for name in names:
        if (directory / name).exists(follow_symlinks=False):
            raise InputError(
                f"{directory} already holds {name}, which is not part of a run that this command can resume. "
                "Nothing was changed: choose another --out."
            )


def describe_clips(name: str, clips: Sequence[LabelledClip]) -> dict[str, Any]:
    """Summarize the data set `name` for the record: counts, and a hash of its clips' names, file sizes and labels.

    The summary contains no path and no person's name.
    """
    rows = sorted(
        (clip.name, clip.path.stat().st_size, [(fake.start, fake.end, fake.track) for fake in clip.segments])
        for clip in clips
    )
    generator_counts = Counter(filter(None, (clip.groups.get("generator") for clip in clips)))
    return {
        "name": name,
        "clips": len(clips),
        "genuine": sum(not clip.segments for clip in clips),
        "generators": dict(sorted(generator_counts.items())),
        "fingerprint": hashlib.sha256(json.dumps(rows).encode()).hexdigest(),
    }


def read_record(directory: Path) -> dict[str, Any]:
    """Return the contents of `directory`/run.json, or {} if there is none. Raise InputError if it is not a record."""
    with suppress(FileNotFoundError, ValueError):
        record = json.loads((directory / RECORD_FILE_NAME).read_text("utf-8"))
        if isinstance(record, dict) and record.keys() & _IDENTIFYING_RECORD_KEYS:
            return record
    check_names_unused(directory, [RECORD_FILE_NAME])
    return {}


def update_record(directory: Path, **entries: Any) -> None:
    """Add or replace top-level `entries` in `directory`/run.json."""
    with write_atomically(directory / RECORD_FILE_NAME) as temporary_path:
        temporary_path.write_text(json.dumps(read_record(directory) | entries, indent=1), "utf-8")


def record_launch(directory: Path, command_line: str, first_step: int, device: torch.device) -> None:
    """Append a start or a resumption to the record in `directory`, with its hardware and library versions."""
    versions = {"deepfake-loc": __version__, "python": platform.python_version()}
    versions |= {package: version(package) for package in ("torch", "numpy", "av", "transformers")}
    launch = {
        "command": command_line,
        "directory": str(Path.cwd()),
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "first_step": first_step,
        "processes": get_world_size(),
        "threads": torch.get_num_threads(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else f"{device} ({platform.machine()})",
        "versions": versions,
    }
    update_record(directory, launches=[*read_record(directory).get("launches", []), launch])


def record_weights(directory: Path) -> None:
    """Copy the SHA-256, training history and error rates of the weights in `directory` into its record."""
    checkpoint = Checkpoint.load(directory)
    calibration = {
        track: {key: values[key] for key in ("threshold", "error_rates", "measured_on")}
        for track, values in checkpoint.calibration.items()
    }
    weights_sha256 = compute_sha256(resolve_weights_path(directory))
    update_record(directory, weights_sha256=weights_sha256, history=checkpoint.history, calibration=calibration)


class ResumeFile:
    """The model and optimizer state at `path`, from which `train` or `pretrain` continues."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._directory = path.parent

    def read(self) -> dict[str, Any] | None:
        """Return the saved state, or None for a new run. Raise InputError if a new run would overwrite weights."""
        if not self._path.exists():
            check_names_unused(self._directory, [WEIGHTS_FILE_NAME])
            return None
        try:
            state = torch.load(self._path, "cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError) as error:
            raise self.create_error(f"{self._path.name} is damaged or was not written by deepfake-loc") from error
        match state:
            case {"step": int(), "detector": dict(), "optimisers": list()}:
                return state
            case [int(step), dict(tensors), dict(muon), dict(adam)]:  # `pretrain` up to release 0.3.0
                return {"step": step, "detector": tensors, "optimisers": [adam, muon]}
        raise self.create_error(f"{self._path.name} was not written by deepfake-loc")

    def create_error(self, reason: str) -> InputError:
        """Return the error for a run that cannot be resumed because of `reason`, with the ways to go on."""
        return InputError(
            f"The run in {self._directory} cannot be resumed: {reason}. Nothing was changed: choose another --out. "
            f"To continue from its weights, give train --init {self._directory}."
        )

    def restore(self, state: Mapping[str, Any], model: nn.Module, optimizer: CombinedOptimizer) -> None:
        """Load `state`, as `read` returned it, into `model` and `optimizer`. Raise InputError if it does not fit."""
        try:
            model.load_state_dict(migrate_tensor_names(state["detector"]))
            optimizer.load_state_dict(state["optimisers"])
        except (RuntimeError, ValueError) as error:
            raise self.create_error("its tensors or optimizers differ from this run's") from error

    def save(self, step: int, model: nn.Module, optimizer: CombinedOptimizer, **extra_state: Any) -> None:
        """Write the state of `model` and `optimizer` after `step` steps, with any `extra_state`."""
        state = {"step": step, "detector": model.state_dict(), "optimisers": optimizer.state_dict(), **extra_state}
        with write_atomically(self._path) as temporary_path:
            torch.save(state, temporary_path)


class LossLogger:
    """Writes losses.jsonl and TensorBoard events in `directory`. Entries after `first_step` are dropped on opening."""

    def __init__(self, directory: Path, first_step: int) -> None:
        self._path = directory / LOSSES_FILE_NAME
        complete_lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        kept_lines = [line for line in complete_lines if json.loads(line)["step"] <= first_step]
        with write_atomically(self._path) as temporary_path:
            temporary_path.write_text("".join(f"{line}\n" for line in kept_lines))
        log_directory = str(directory / TENSORBOARD_DIRECTORY_NAME)
        self._writer = SummaryWriter(log_directory, purge_step=first_step + 1, flush_secs=20)

    def log_training(self, step: int, losses: Mapping[str, float], learning_rate: float) -> None:
        """Write the training `losses` at `step` to both logs, and `learning_rate` to TensorBoard."""
        with self._path.open("a") as file:
            print(json.dumps({"step": step} | {name: round(loss, 4) for name, loss in losses.items()}), file=file)
        self._add_scalars("training", step, losses)
        self._writer.add_scalar("learning_rate", learning_rate, step)

    def log_validation(self, step: int, losses: Mapping[str, float]) -> None:
        """Write the validation `losses` at `step` to TensorBoard."""
        self._add_scalars("validation", step, losses)

    def _add_scalars(self, group: str, step: int, losses: Mapping[str, float]) -> None:
        for name, loss in {**losses, "total": sum(losses.values())}.items():
            self._writer.add_scalar(f"{group}/{name}", loss, step)

    def close(self) -> None:
        self._writer.close()
