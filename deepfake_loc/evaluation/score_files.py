"""Extract another model's per-frame score arrays from .npy, .npz and JSON files. Nothing is ever unpickled.

This module finds the arrays and what the file states about them. `frame_scores` interprets them.
"""

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any, Literal, cast, get_args

import numpy as np

from deepfake_loc.errors import InputError
from deepfake_loc.labels.fields import parse_number
from deepfake_loc.labels.reading import error_location, read_json

ScoreScale = Literal["probability", "logit", "log-probability"]

NUMPY_SUFFIXES = (".npy", ".npz")
MAX_ARRAY_BYTES = 4 * 10**9  # of one file's arrays, uncompressed

_NUMPY_SIGNATURES = (b"\x93NUMPY", b"PK")
# What NumPy raises for a damaged header or array, and then zipfile for a damaged archive.
_DAMAGED_FILE_ERRORS = (
    *(ValueError, TypeError, SyntaxError, TokenError, EOFError, MemoryError),
    *(zipfile.BadZipFile, zlib.error, RuntimeError, OSError),
)
_RATE_KEYS = ("rate", "fps", "frame_rate", "framerate", "frames_per_second")
_CLASS_KEYS = ("classes", "class_names", "columns")
_NAME_KEYS = ("names", "files", "filenames", "ids", "utt_ids", "name", "file", "filename", "clip", "id", "utt_id")
_CLASS_BY_WORD = {
    **dict.fromkeys(("fake", "spoof", "spoofed", "synthetic", "deepfake"), "fake"),
    **dict.fromkeys(("real", "genuine", "bonafide"), "real"),
}
# The words that make a key hold scores, in order of preference, each with the scale that it states.
_SCALE_BY_WORD: dict[str, ScoreScale | None] = {
    **dict.fromkeys(("logits", "logit"), "logit"),
    **dict.fromkeys(("probs", "prob", "probabilities", "probability", "posteriors"), "probability"),
    **dict.fromkeys(("scores", "score", "outputs", "predictions", "preds"), None),
}
_UNNAMED_ARRAY_KEY = "arr_0"  # what `numpy.savez` calls a positional argument
_PROPOSAL_ROW_LENGTH = 3


@dataclass(frozen=True)
class ScoreFormat:
    """How to interpret per-frame scores. A field is None if it is not known."""

    rate: float | None = None  # frames per second
    classes: tuple[str, ...] | None = None  # "fake" or "real" for each column: the class that a high value stands for
    scale: ScoreScale | None = None

    def merge(self, other: ScoreFormat) -> ScoreFormat:
        """Return the fields that either format knows, or raise InputError if the two contradict each other."""
        known_fields = {}
        for field in fields(self):
            value, other_value = getattr(self, field.name), getattr(other, field.name)
            if None not in (value, other_value) and value != other_value:
                raise InputError(f"the file gives {field.name} as {other_value}, which contradicts {value}.")
            known_fields[field.name] = other_value if value is None else value
        return ScoreFormat(**known_fields)


@dataclass(frozen=True, eq=False)
class ScoreArray:
    """One clip's scores in the shape in which they were saved."""

    clip_name: str
    values: np.ndarray
    stated_format: ScoreFormat


def parse_classes(names: Any) -> tuple[str, ...]:
    """Convert class `names`, such as "bonafide,spoof" or a list of them, to "real" or "fake" for each column."""
    words = [word for name in np.ravel(np.array(names, object)) for word in _decode_text(name).split(",")]
    classes = tuple(_CLASS_BY_WORD.get(re.sub(r"[\W_]", "", word.lower()), "") for word in words)
    if classes not in (("fake",), ("real",), ("real", "fake"), ("fake", "real")):
        raise InputError(
            f'the classes must be "fake", "real", "real,fake" or "fake,real", not {",".join(words)!r:.60}.'
        )
    return classes


def parse_scale(name: str) -> ScoreScale:
    """Return `name` if it is a ScoreScale, or raise InputError."""
    if name not in get_args(ScoreScale):
        raise InputError(f"the scale must be one of {', '.join(get_args(ScoreScale))}, not {name!r:.60}.")
    return cast(ScoreScale, name)


def holds_frame_scores(document: Any) -> bool:
    """Return whether a JSON `document` holds per-frame scores, rather than proposals, labels or a result.

    Up to three numbers under a clip's name could as well be a malformed proposal, and do not count.
    """
    if isinstance(document, list):
        if document and isinstance(document[0], dict):
            return _is_score_record(document[0])
        return _is_score_list(document)
    if not isinstance(document, dict) or document.keys() & {"format_version", "segments"}:
        return False
    if "file" in document:  # one clip's record, whose other lists may be labels
        return _is_score_record(document)
    return _is_score_record(document) or any(map(_is_score_list, document.values()))


def _is_score_record(record: dict[str, Any]) -> bool:
    """Return whether the JSON object `record` has a rate beside lists, or per-frame scores under a score key."""
    if any(key in record for key in _RATE_KEYS) and any(map(_is_score_list, record.values())):
        return True
    key = _find_score_key(record)
    return key is not None and holds_frame_scores(record[key])


def _is_score_list(value: Any) -> bool:
    """Return whether the JSON `value` is one clip's scores: a list of frames, or a record with such a list."""
    if isinstance(value, dict):
        return _is_score_record(value)
    if not isinstance(value, list) or not value:
        return False
    if isinstance(value[0], list):
        return len(value[0]) != _PROPOSAL_ROW_LENGTH and (len(value) > _PROPOSAL_ROW_LENGTH or _is_score_list(value[0]))
    return len(value) > _PROPOSAL_ROW_LENGTH and not isinstance(value[0], dict)


def read_score_directory(directory: Path, unread_names: set[str]) -> Iterator[ScoreArray]:
    """Yield the arrays of each score file under `directory`. A file that names no clip is named after its clip.

    Hidden files, JSON files without scores, and the arrays of results are ignored. The relative name of each JSON
    file with scores is removed from `unread_names`.
    """
    for path in sorted(directory.rglob("[!.]*")):
        suffix, name = path.suffix.lower(), path.relative_to(directory).as_posix()
        if suffix not in (*NUMPY_SUFFIXES, ".json") or path.is_dir():
            continue
        with error_location(name):
            clip_name = name.removesuffix(path.suffix)
            if suffix == ".json":
                if holds_frame_scores(document := read_json(path)):
                    unread_names.discard(name)
                    yield from extract_score_arrays(document, clip_name)
            elif not (suffix == ".npz" and _is_result_archive(path)):
                yield from read_numpy_file(path, clip_name)


def _is_result_archive(path: Path) -> bool:
    """Return whether the .npz at `path` belongs to a result or a comparison of the same name."""
    json_path = path.with_suffix(".json")
    document = read_json(json_path) if json_path.is_file() else None
    return isinstance(document, dict) and "format_version" in document


def read_numpy_file(path: Path, clip_name: str, max_bytes: int = MAX_ARRAY_BYTES) -> list[ScoreArray]:
    """Read a .npy file, or a .npz or ZIP archive of them, whose arrays take at most `max_bytes`.

    `clip_name` is for an array that names no clip.
    """
    try:
        with path.open("rb") as file:
            if not file.read(len(_NUMPY_SIGNATURES[0])).startswith(_NUMPY_SIGNATURES):
                raise InputError("this is not a NumPy file. Save the scores with numpy.save or numpy.savez.")
            file.seek(0)
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return list(extract_score_arrays(content, clip_name))
            if sum(member.file_size for member in content.zip.infolist()) > max_bytes:
                raise InputError(f"the arrays are larger than the limit of {max_bytes // 10**6:,} MB.")
            content.files = [name.removesuffix(".npy") for name in content.zip.namelist() if _is_array_member(name)]
            return list(extract_score_arrays(content, clip_name))
    except InputError:
        raise
    except _DAMAGED_FILE_ERRORS as error:
        if "allow_pickle" in str(error):
            raise InputError(
                "it holds pickled Python objects, which are never loaded. Save plain arrays, as in "
                "numpy.savez(path, rate=50, **scores_by_clip)."
            ) from error
        raise InputError(f"the arrays cannot be read ({error}).") from error


def holds_numpy_files(path: Path) -> bool:
    """Return whether `path` is a ZIP archive with .npy files in it."""
    try:
        with zipfile.ZipFile(path) as archive:
            return any(map(_is_array_member, archive.namelist()))
    except zipfile.BadZipFile:
        return False


def _is_array_member(name: str) -> bool:
    """Return whether the archive member `name` is a .npy file that is not hidden."""
    return name.endswith(".npy") and not name.rpartition("/")[2].startswith(".")


def extract_score_arrays(content: Any, clip_name: str, stated: ScoreFormat | None = None) -> Iterator[ScoreArray]:
    """Yield each clip's array in `content`: an array, a mapping by clip name, a record, or a list of records.

    A record has its scores under a key such as "scores" or "fake_logits". Any mapping may state a rate and classes,
    which add to `stated`. `clip_name` is for an array that names no clip.
    """
    stated = stated or ScoreFormat()
    if isinstance(content, list) and content and all(isinstance(item, dict) for item in content):
        for record in content:
            yield from extract_score_arrays(record, clip_name, stated)
    elif not isinstance(content, Mapping):
        yield ScoreArray(clip_name, _convert_to_array(content), stated)
    elif score_key := _find_score_key(content):
        stated = stated.merge(_read_stated_format(content)).merge(_parse_score_key(score_key))
        yield from _extract_record(content, score_key, clip_name, stated)
    else:
        stated = stated.merge(_read_stated_format(content))
        for key in content:
            if key not in (*_RATE_KEYS, *_CLASS_KEYS) and _is_collection(value := content[key]):
                with error_location(key):
                    yield from extract_score_arrays(value, clip_name if key == _UNNAMED_ARRAY_KEY else key, stated)


def _extract_record(record: Mapping[str, Any], key: str, clip_name: str, stated: ScoreFormat) -> Iterator[ScoreArray]:
    """Yield the arrays under `key` of `record`. A list of clip names, and of "lengths", goes with their first axis."""
    scores = record[key]
    names = next((record[name_key] for name_key in _NAME_KEYS if name_key in record), clip_name)
    if isinstance(scores, Mapping) or not _is_collection(names):
        yield from extract_score_arrays(scores, _decode_text(names), stated)
        return
    lengths = record.get("lengths", [None] * len(names))
    if not (_is_collection(lengths) and len(names) == len(scores) == len(lengths)):
        raise InputError(f'there are {len(names)} clip names, and "{key}" or "lengths" has another length.')
    for name, clip_scores, length in zip(names, scores, lengths, strict=True):
        frame_count = None if length is None else int(parse_number(_decode_text(length), "a length"))
        yield ScoreArray(_decode_text(name), np.atleast_1d(_convert_to_array(clip_scores))[:frame_count], stated)


def _read_stated_format(mapping: Mapping[str, Any]) -> ScoreFormat:
    """Return the rate and the classes that `mapping` has under their usual keys."""
    stated = ScoreFormat()
    for key in filter(mapping.__contains__, _RATE_KEYS):
        stated = stated.merge(ScoreFormat(rate=parse_number(_decode_text(mapping[key]), f'a number for "{key}"')))
    for key in filter(mapping.__contains__, _CLASS_KEYS):
        stated = stated.merge(ScoreFormat(classes=parse_classes(mapping[key])))
    return stated


def _split_key(key: str) -> list[str]:
    return re.split(r"[ _-]", re.sub(r"bona[ _-]fide", "bonafide", re.sub(r"^p_", "prob_", key.lower())))


def _find_score_key(mapping: Mapping[str, Any]) -> str | None:
    """Return the key of `mapping` that names an array of scores, or None. Frame scores and logits are preferred."""
    ranked_keys = []
    for key in mapping:
        words = _split_key(key)
        score_words = [word for word in words if word not in (*_CLASS_BY_WORD, "frame", "log")]
        if len(score_words) == 1 and score_words[0] in _SCALE_BY_WORD and _is_collection(mapping[key]):
            ranked_keys.append(("frame" not in words, list(_SCALE_BY_WORD).index(score_words[0]), key))
    return min(ranked_keys)[-1] if ranked_keys else None


def _parse_score_key(key: str) -> ScoreFormat:
    """Return the class and the scale that a `key` such as "spoof_log_probs" states."""
    words = _split_key(key)
    classes = tuple(_CLASS_BY_WORD[word] for word in words if word in _CLASS_BY_WORD)
    scale = next(_SCALE_BY_WORD[word] for word in words if word in _SCALE_BY_WORD)
    stated = ScoreFormat(classes=classes if len(classes) == 1 else None, scale=scale)
    return replace(stated, scale="log-probability") if "log" in words and scale == "probability" else stated


def _is_collection(value: Any) -> bool:
    """Return whether `value` is a list, a mapping or an array with an axis, rather than a number or a text."""
    return isinstance(value, list | Mapping) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _decode_text(value: Any) -> str:
    """Return a JSON value, or a NumPy scalar or array of one element, as text."""
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _convert_to_array(values: Any) -> np.ndarray:
    """Return `values`, an array or nested lists in which null is NaN, as a numeric array, or raise InputError."""
    try:
        array = values if isinstance(values, np.ndarray) else np.array(values, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError("the scores must be numbers, with the same count in each frame.") from error
    if array.dtype.kind not in "fiub":
        raise InputError(f"the scores must be numbers, not of type {array.dtype}.")
    return array
