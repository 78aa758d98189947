"""Checkpoints: one safetensors file with the tensors and, as JSON metadata, all else. Loading one runs no code."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from deepfake_loc.errors import InputError
from deepfake_loc.files import write_atomically
from deepfake_loc.models.config import InferenceConfig, ModelConfig
from deepfake_loc.models.detector import PARTS, PROBES_PART, Detector
from deepfake_loc.models.migration import FORMAT_VERSION, migrate_checkpoint

WEIGHTS_FILE_NAME = "weights.safetensors"
DEFAULT_WEIGHTS_PATH = Path(__file__).parent.parent / "weights" / WEIGHTS_FILE_NAME
_METADATA_KEY = "deepfake-loc"


def resolve_weights_path(path: str | Path | None) -> Path:
    """Return the checkpoint file for `path`: a file, a training run's directory, or None for the shipped weights."""
    path = Path(path or DEFAULT_WEIGHTS_PATH)
    return path / WEIGHTS_FILE_NAME if path.is_dir() else path


def _find_key_mismatches(stored: Any, expected: Any, prefix: str = "") -> Iterator[str]:
    """Describe each key, at any depth, that only one of the dicts `stored` and `expected` has."""
    if isinstance(stored, dict) and isinstance(expected, dict):
        yield from (f"{prefix}{key} is unknown" for key in stored if key not in expected)
        yield from (f"{prefix}{key} is missing" for key in expected if key not in stored)
        for key in stored.keys() & expected.keys():
            yield from _find_key_mismatches(stored[key], expected[key], f"{prefix}{key}.")


def parse_strictly[Parsed](schema: type[Parsed], stored: Any, description: str) -> Parsed:
    """Convert the JSON value `stored` to `schema`, a type made of dataclasses.

    Raises `InputError`, starting with `description`, for a value of the wrong type, an unknown key, or a missing key
    even if its field has a default.
    """
    adapter = TypeAdapter(schema)
    try:
        parsed = adapter.validate_python(stored)
        problems = list(_find_key_mismatches(stored, adapter.dump_python(parsed, warnings=False)))
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()]
    if problems:
        raise InputError(f"{description} is invalid: {'; '.join(problems)}.")
    return parsed


@dataclass(frozen=True)
class _Metadata:
    """The JSON in a checkpoint file. `Checkpoint` describes the fields."""

    format_version: int
    config: ModelConfig
    steps: dict[str, int]
    calibration: dict[str, dict[str, Any]]
    history: list[dict[str, Any]]
    inference: InferenceConfig


@dataclass(frozen=True)
class Checkpoint:
    """The weights of some or all parts of a `Detector`, and everything that is needed to run them."""

    config: ModelConfig
    tensors: dict[str, Tensor]
    steps: dict[str, int]  # the training steps of each complete part
    calibration: dict[str, Any] = field(default_factory=dict)  # by track; see `analysis.calibration.load_calibrations`
    history: list[dict[str, Any]] = field(default_factory=list)  # the runs that made it, with their training sets
    inference: InferenceConfig = field(default_factory=InferenceConfig)

    def build_detector(self) -> Detector:
        """Build a `Detector` in evaluation mode from the complete parts. `tensors` must match them exactly."""
        if not self.steps:
            raise InputError("These weights hold no whole model. They can only start a training run, with --init.")
        detector = Detector(self.config, self.steps)
        try:
            detector.load_state_dict(self.tensors)
        except RuntimeError as error:
            raise InputError(f"The checkpoint's tensors do not match its config. {error}") from error
        return detector.eval()

    def save(self, path: Path) -> None:
        """Write the checkpoint to the file `path` atomically, in the current format."""
        metadata = _Metadata(FORMAT_VERSION, self.config, self.steps, self.calibration, self.history, self.inference)
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in self.tensors.items()}
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(safetensors.torch.save(tensors, {_METADATA_KEY: json.dumps(asdict(metadata))}))

    @classmethod
    def load(cls, path: str | Path | None = None) -> Checkpoint:
        """Read a checkpoint of this or any earlier release from `resolve_weights_path(path)`.

        Raises `InputError` if the file is absent, is not a checkpoint, or has an unknown or missing metadata key.
        """
        path = resolve_weights_path(path)
        try:
            with safetensors.safe_open(path, "pt") as file:
                stored = json.loads(file.metadata()[_METADATA_KEY])
            if stored["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer release of deepfake-loc.")
            stored, tensors = migrate_checkpoint(stored, safetensors.torch.load_file(path))
        except FileNotFoundError as error:
            raise InputError(f"There are no weights at {path}.") from error
        except (safetensors.SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a deepfake-loc checkpoint.") from error
        metadata = parse_strictly(_Metadata, stored, f"The checkpoint {path}")
        if unknown_parts := sorted(metadata.steps.keys() - {*PARTS, PROBES_PART}):
            raise InputError(f"The checkpoint {path} is invalid: steps.{unknown_parts[0]} is unknown.")
        return cls(metadata.config, tensors, metadata.steps, metadata.calibration, metadata.history, metadata.inference)
