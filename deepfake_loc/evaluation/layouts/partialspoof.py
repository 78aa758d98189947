"""PartialSpoof, from its frame labels or its `.vad` files. In both, 0 means fake."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import LabelledClip, normalize_split
from deepfake_loc.intervals import find_runs
from deepfake_loc.labels import read_labels
from deepfake_loc.labels.reading import read_lines
from deepfake_loc.timeline import Segment

_FRAME_LABEL_FILE = re.compile(r"(?P<split>\w+)_seglab_(?P<step>\d+\.\d+)\.npy")
_TIME_DECIMALS = 6


def find_label_sources(directory: Path) -> list[Path]:
    """Return for each split its finest frame labels or, without any, its directory of `.vad` files."""
    database = directory / "database" if (directory / "database").is_dir() else directory
    sources = []
    for split in ("train", "dev", "eval"):
        frame_label_paths = sorted(database.glob(f"segment_labels/{split}_seglab_*.npy"))
        sources += [*frame_label_paths, *database.glob(f"vad/{split}")][:1]
    return sources


def read_clips(source: Path) -> list[LabelledClip]:
    """Read the clips of one split from `source`: a file such as `dev_seglab_0.02.npy`, or a `vad/dev` directory."""
    labels_by_name: dict[str, tuple[list[Segment], float]] = {}  # the segments and the duration
    if source.is_dir():
        split = source.name
        for path in sorted(source.glob("*.vad", case_sensitive=False)):
            label_set = read_labels(path)
            labels_by_name[path.stem] = label_set.segments, label_set.duration
    elif match := _FRAME_LABEL_FILE.fullmatch(source.name):
        split, step_seconds = match["split"], float(match["step"])
        for name, fake_mask in _read_fake_masks(source).items():
            labels_by_name[name] = _mask_to_segments(fake_mask, step_seconds), len(fake_mask) * step_seconds
    else:
        raise InputError("frame labels are named like dev_seglab_0.02.npy, which gives their time step.")

    database = source.resolve().parent.parent
    speakers = _read_speakers(database, split)
    return [
        LabelledClip(
            path=database / split / "con_wav" / f"{name}.wav",
            name=name,
            segments=segments,
            split=normalize_split(split),
            person=speakers.get(name, ""),
            duration=round(duration, _TIME_DECIMALS),
        )
        for name, (segments, duration) in labels_by_name.items()
    ]


def _mask_to_segments(fake_mask: np.ndarray, step_seconds: float) -> list[Segment]:
    """Return a segment for each run of true values in `fake_mask`, whose frames last `step_seconds`."""
    return [
        Segment(round(start * step_seconds, _TIME_DECIMALS), round(end * step_seconds, _TIME_DECIMALS), origin="import")
        for start, end in find_runs(fake_mask)
    ]


def _read_speakers(database: Path, split: str) -> dict[str, str]:
    """Return the speaker id of each clip id in the countermeasure protocols of `split`."""
    rows = [line.split() for path in database.glob(f"protocols/**/*.cm.{split}.*txt") for _, line in read_lines(path)]
    return {row[1]: row[0] for row in rows if len(row) > 1}


class _PickledObject:
    """A placeholder for a NumPy array or dtype that only records its constructor arguments and pickled state."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _RestrictedUnpickler(pickle.Unpickler):
    """Builds only dicts, lists and `_PickledObject`s, so nothing that the pickle names is imported or called."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _PickledObject
        if (module, name) in {("collections", "defaultdict"), ("builtins", "list")}:
            return lambda *_: {}
        raise InputError(f"the pickle asks to run {module}.{name}, and only plain labels are read.")


def _read_fake_masks(path: Path) -> dict[str, np.ndarray]:
    """Return a boolean (frames,) mask per clip id from an `.npy` with a pickled dict of arrays of '0' and '1'."""
    try:
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            np.lib.format.read_array_header_1_0(file)
            (arrays_by_name,) = _RestrictedUnpickler(file).load().state[-1]
        fake_masks = {}
        for name, array in arrays_by_name.items():
            _, _, dtype, _, content = array.state
            byte_order, type_code = dtype.state[1], dtype.arguments[0]
            labels = np.frombuffer(content, byte_order + type_code).astype(str)
            if not ((labels == "0") | (labels == "1")).all():
                raise InputError(f"{name}: a frame label is neither 0 (fake) nor 1 (real).")
            fake_masks[str(name)] = labels == "0"
    except (pickle.UnpicklingError, AttributeError, EOFError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"these are not PartialSpoof's frame labels ({error}).") from error
    return fake_masks
