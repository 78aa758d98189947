"""Text files with one line per clip, whose spans cover the whole clip: HAD, ADD 2023 and LlamaPartialSpoof."""

import re
from pathlib import Path

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import LabelledClip, normalize_split
from deepfake_loc.labels.fields import parse_span
from deepfake_loc.labels.reading import error_location, read_lines
from deepfake_loc.timeline import Segment

_LABEL_FILE_PATTERNS = ("HAD_*/HAD_*_label.txt", "HAD_*_label.txt", "ADD2023_Track2_*/label.txt")
_MEDIA_DIRECTORY_NAMES = ("conbine", "test", "wav")  # "conbine" is HAD's spelling
_SPAN = re.compile(r"([\d.]+)-([\d.]+)-(T|F|bonafide|spoof)")
_FAKE_CLASSES = ("F", "spoof")
_SPLIT = re.compile(r"(?<![a-z])(train|dev|test|eval)(?![a-z])")


def find_label_sources(directory: Path) -> list[Path]:
    """Return the label files of HAD or ADD 2023 under `directory`, which may also be that of a single split."""
    paths = [path for pattern in _LABEL_FILE_PATTERNS for path in directory.glob(pattern)]
    return sorted([*paths, *filter(is_label_file, directory.glob("label.txt"))])


def is_label_file(path: Path) -> bool:
    """Return whether the first line of `path` has a span such as 0.00-1.20-T."""
    _, first_line = next(read_lines(path), ("", ""))
    return _SPAN.search(first_line) is not None


def read_clips(path: Path) -> list[LabelledClip]:
    """Read a label file. Its name, or that of an ADD 2023 directory, gives the split.

    HAD and ADD 2023: `id 0.00-1.20-T/1.20-1.65-F 0`. LlamaPartialSpoof: `id 1.65 spoof 0.00-1.20-bonafide ...`.
    """
    split_match = _SPLIT.search((path.resolve().parent.name if path.name == "label.txt" else path.stem).lower())
    split = normalize_split(split_match[1]) if split_match else ""
    candidates = (path.parent / name for name in (*_MEDIA_DIRECTORY_NAMES, path.stem.removeprefix("label_")))
    media_directory = next(filter(Path.is_dir, candidates), path.parent)
    clips = []
    for location, line in read_lines(path):
        name, *cells = line.replace("/", " ").split()
        with error_location(location):
            spans = _parse_spans([cell for cell in cells if "-" in cell])
        segments = [Segment(start, end, origin="import") for start, end, is_fake in spans if is_fake]
        media_path = media_directory / f"{name.removesuffix('.wav')}.wav"
        clips.append(LabelledClip(media_path, name, segments, split, duration=max(end for _, end, _ in spans)))
    return clips


def _parse_spans(cells: list[str]) -> list[tuple[float, float, bool]]:
    """Convert at least one cell such as "1.20-1.65-F" to (start, end, is_fake)."""
    matches = list(filter(None, map(_SPAN.fullmatch, cells)))
    if not cells or len(matches) < len(cells):
        raise InputError("expected a clip's id and spans such as 0.00-1.20-T.")
    return [(*parse_span(match[1], match[2]), match[3] in _FAKE_CLASSES) for match in matches]
