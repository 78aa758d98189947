"""The Research page's files in a clip's directory: each checkpoint's arrays, the ground truth, and predictions."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from deepfake_loc.files import write_atomically
from deepfake_loc.store.arrays import ArrayStore
from deepfake_loc.store.filesystem import read_json, remove_when_unused, write_json
from deepfake_loc.store.project import Clip
from deepfake_loc.timeline import Curve, Segment


class Intermediates(Protocol):
    """The part of `analysis.inside.Inside` that storage needs."""

    @property
    def curves(self) -> Mapping[str, Curve]: ...
    @property
    def maps(self) -> Mapping[str, Curve]: ...
    def save(self, path: Path, /) -> None: ...


class SystemRows(Protocol):
    """The part of `evaluation.predictions.Prediction` that storage needs. Rows are (score, start, end)."""

    @property
    def proposals(self) -> np.ndarray: ...
    @property
    def findings(self) -> np.ndarray | None: ...
    @property
    def logits(self) -> Curve | None: ...


@dataclass(frozen=True)
class DatasetLink:
    """The data set clip that a clip was opened from. Its labels and predictions are never copied, so never stale."""

    clip_name: str
    threshold: float  # from which a proposal is a finding, for systems that give only proposals


class ResearchFiles:
    """The research files of `clip`. A checkpoint's key is a prefix of its SHA-256, so its arrays are never stale."""

    def __init__(self, clip: Clip) -> None:
        self._directory = clip.directory / "research"
        self._checkpoint_index_path = self._directory / "checkpoints.json"
        self._truth_path = self._directory / "truth.json"
        self._dataset_link_path = self._directory / "dataset.json"
        self._systems_directory = self._directory / "systems"

    def get_checkpoints(self) -> dict[str, str]:
        """Return the key of each checkpoint that has run on the clip, by display name."""
        return read_json(self._checkpoint_index_path) or {}

    def set_checkpoints(self, keys_by_name: Mapping[str, str]) -> None:
        write_json(self._checkpoint_index_path, keys_by_name)

    def remove_unlisted_checkpoints(self) -> None:
        """Remove the cached arrays of the checkpoints that `get_checkpoints` no longer lists."""
        listed_keys = self.get_checkpoints().values()
        for directory in self._directory.glob("checkpoints/*"):
            if directory.name not in listed_keys:
                remove_when_unused(directory)

    def get_arrays(self, key: str) -> ArrayStore:
        """Return the curves and maps of the checkpoint with this `key`."""
        return ArrayStore(self._directory / "checkpoints" / key / "arrays")

    def get_archive_path(self, key: str) -> Path:
        """Return the path of a checkpoint's `inside.npz`, which exists once all its arrays are stored."""
        return self._directory / "checkpoints" / key / "inside.npz"

    def save(self, key: str, intermediates: Intermediates) -> None:
        """Store the outputs of the checkpoint with this `key`: as arrays to read by range, then as one archive."""
        for name, curve in {**intermediates.curves, **intermediates.maps}.items():
            self.get_arrays(key).write(name, curve)
        intermediates.save(self.get_archive_path(key))

    def get_truth(self) -> list[Segment] | None:
        """Return the fake segments from the label file that the user added, or None if there was none."""
        rows = read_json(self._truth_path)
        return None if rows is None else [Segment(**row) for row in rows]

    def set_truth(self, segments: Sequence[Segment]) -> None:
        write_json(self._truth_path, [asdict(segment) for segment in segments])

    def get_dataset_link(self) -> DatasetLink | None:
        document = read_json(self._dataset_link_path)
        return document and DatasetLink(**document)

    def set_dataset_link(self, link: DatasetLink) -> None:
        write_json(self._dataset_link_path, asdict(link))

    def read_systems(self) -> dict[str, tuple[np.ndarray, np.ndarray | None, Curve | None]]:
        """Return the proposals, findings and logits of each system that the user added, in the order of their names."""
        return {
            name: (
                arrays["proposals"],
                arrays.get("findings"),
                Curve(arrays["rate"].item(), arrays["logits"]) if "logits" in arrays else None,
            )
            for name, arrays in sorted(self._read_system_arrays().items())
        }

    def _read_system_arrays(self) -> dict[str, dict[str, np.ndarray]]:
        """Return the stored arrays of each added system, by its name."""
        systems = {}
        for path in self._systems_directory.glob("[!.]*.npz"):
            with np.load(path) as archive:
                arrays = dict(archive)
            systems[arrays.pop("name").item()] = arrays
        return systems

    def add_system(self, name: str, rows: SystemRows) -> str:
        """Store a system's `rows` and return its name: `name`, with a number added if other rows have that name."""
        arrays = {"proposals": rows.proposals}
        if rows.findings is not None:
            arrays["findings"] = rows.findings
        if rows.logits:
            arrays |= {"logits": rows.logits.values, "rate": np.array(rows.logits.rate)}
        existing = self._read_system_arrays()
        unique_name, number = name, 1
        while stored := existing.get(unique_name):
            if stored.keys() == arrays.keys() and all(np.array_equal(stored[key], arrays[key], True) for key in arrays):
                return unique_name
            number += 1
            unique_name = f"{name} ({number})"
        file_stem = hashlib.sha256(ascii(unique_name).encode()).hexdigest()
        with write_atomically(self._systems_directory / f"{file_stem}.npz") as temporary_path:
            np.savez(temporary_path, name=unique_name, allow_pickle=False, **arrays)
        return unique_name

    def remove_added_files(self) -> None:
        """Remove the ground truth and the systems that the user added from files."""
        remove_when_unused(self._truth_path)
        remove_when_unused(self._systems_directory)
