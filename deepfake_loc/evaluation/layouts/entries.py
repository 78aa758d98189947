"""JSON lists of entries: LAV-DF, AV-Deepfake1M and 1M++, and the `labels.json` that `forge` writes."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from deepfake_loc.evaluation.clips import LabelledClip, normalize_split
from deepfake_loc.labels.metadata import parse_duration, parse_segments, parse_spans
from deepfake_loc.labels.reading import error_location, get_text, read_lines, require_type

_LABEL_FILE_PATTERNS = ("labels.json", "metadata.min.json", "metadata.json", "*_metadata.json")
_NON_GROUP_KEYS = frozenset({"file", "split", "person", "original", "transcript", "sha256", "duration"})
_VOXCELEB_ID = re.compile(r"(?:^|/)(id\d{5})/")


def find_label_sources(directory: Path) -> list[Path]:
    """Return the files in `directory` that match the first of the metadata file patterns that matches any."""
    return next(filter(None, (sorted(directory.glob(pattern)) for pattern in _LABEL_FILE_PATTERNS)), [])


def parse_clips(entries: list[Any], root: Path) -> list[LabelledClip]:
    """Convert `entries` to clips with media paths under `root`. Other text keys of an entry become its `groups`."""
    find_media_directory = cache(_find_media_directory)
    clips = []
    for index, entry in enumerate(entries, 1):
        with error_location(f"entry {index}"):
            require_type(entry, dict, "the entry")
            name = require_type(entry.get("file"), str, '"file"')
            split = get_text(entry, "split")
            segments = parse_segments(entry)
            groups = {key: text for key, text in entry.items() if isinstance(text, str) and key not in _NON_GROUP_KEYS}
            if "fake_periods" in entry:
                groups["modify_type"] = f"{segments[0].track}_modified" if segments else "real"
            clips.append(
                LabelledClip(
                    path=find_media_directory(root, split, name.partition("/")[0]) / name,
                    name=name,
                    segments=segments,
                    split=normalize_split(split),
                    person=get_text(entry, "person") or _infer_person(name, get_text(entry, "original")),
                    groups=groups,
                    duration=parse_duration(entry) or None,
                    official_spans=parse_spans(entry),
                    sha256=get_text(entry, "sha256"),
                )
            )
    return clips


def _find_media_directory(root: Path, split: str, first_component: str) -> Path:
    """Return the directory that clip names beginning with `first_component` are relative to.

    That is `root` for LAV-DF, and `root/split` for AV-Deepfake1M, or `root/split/split` after some unpackers.
    """
    candidates = [root, root / split, root / split / split] if split.isalnum() else [root]
    return next((directory for directory in candidates if (directory / first_component).exists()), root)


def _infer_person(name: str, original: str) -> str:
    """Return the VoxCeleb id in the clip's `name`. Without one, a genuine clip and its fakes count as one person."""
    match = _VOXCELEB_ID.search(name)
    return match[1] if match else original or name


def read_test_list(path: Path) -> list[LabelledClip]:
    """Read the challenge's `test_files.txt`, which has one clip name per line and no labels."""
    names = [line.strip() for _, line in read_lines(path)]
    if not names:
        return []
    directory = _find_media_directory(path.parent, path.stem.removesuffix("_files"), names[0])
    return [LabelledClip(directory / name, name, [], "test") for name in names]
