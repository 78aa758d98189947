"""The rule for writing into a user's `--out` directory: nothing is lost.

If an output's path is occupied, the occupant decides what happens:

- A file that deepfake-loc did not write, or a result that was edited since, raises `InputError`.
- An output of the same kind for the same content is replaced.
- Any other output is first renamed to a name with a suffix.
"""

import csv
import hashlib
import io
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import count
from pathlib import Path
from typing import Any, Literal

from deepfake_loc.errors import InputError
from deepfake_loc.files import replace_file, replace_invalid_unicode, truncate_file_name, write_atomically
from deepfake_loc.labels.table import escape_formula
from deepfake_loc.timeline import Analysis, Passage, check_arrays_replaceable, get_document_kind, is_array_archive

SUMMARY_FILE_NAME = "summary.csv"
SUMMARY_COLUMNS = (
    "file",
    "verdict",
    "top_score",
    "findings",
    "duration",
    "audio",
    "video",
    "remarks",
    "sha256",
    "result",
)

_HASH_CHARACTERS = 8
_HEADER_BYTES = 4096
_SUMMARY_HEADER = ("\ufeff" + ",".join(SUMMARY_COLUMNS) + "\r\n").encode()  # Excel needs the BOM to read UTF-8
_DOCUMENT_HEADER = b'{"format_version": 1, "media": {"name": '  # label files are indented, so they differ
_REPORT_RESULT_NAME = "result.json"
_RESULT_KEYS = {"format_version", *(field.name for field in fields(Analysis))}

OutputKind = Literal["result", "comparison", "report", "summary", "damaged"]


@dataclass(frozen=True)
class _Output:
    """What an output file is about."""

    kind: OutputKind
    subjects: frozenset[str]  # the SHA-256 of its input files, or the rows of a summary

    def supersedes(self, earlier: _Output) -> bool:
        """Return whether this output covers everything that `earlier` does, so that `earlier` may be replaced."""
        return self.kind == earlier.kind and self.subjects >= earlier.subjects


def format_output_name(name: str, suffix: str, unique_key: bytes | None = None) -> str:
    """Return the file name `name + suffix`, shortened if need be to the length that file systems allow.

    A hash of `unique_key` is inserted before `suffix`. A shortened name without a key gets a hash of `name`.
    """
    if unique_key is None and truncate_file_name(name, suffix) == name + suffix:
        return name + suffix
    return truncate_file_name(name, f"-{_compute_short_hash(unique_key or os.fsencode(name))}{suffix}")


def format_passage_suffix(start: float | None, end: float | None) -> str:
    """Return what an output's name gains for the passage from `start` to `end` seconds, or "" if both are None."""
    if start is None and end is None:
        return ""
    return f".passage-{start or 0:.10g}-{'end' if end is None else f'{end:.10g}'}"


def check_output_path(path: Path, kind: OutputKind) -> None:
    """Raise `InputError` if an output of `kind` at `path` would replace a file that deepfake-loc did not write."""
    _identify_output(path)
    if kind == "result":
        check_arrays_replaceable(path.with_suffix(".npz"))


def prepare_output_path(path: Path, kind: OutputKind, *sha256s: str, passage: Passage | None = None) -> Path | None:
    """Make `path` safe to write an output of `kind` to, and return the new path of its occupant if that was renamed.

    `sha256s` are the hashes of the clip and, for a comparison, of the original. An output for a `passage` has
    other content than one for the whole clip. Raises as `check_output_path` does.
    """
    check_output_path(path, kind)
    return _keep_unless_superseded(path, _Output(kind, frozenset([_format_subject(" ".join(sha256s), passage)])))


def _format_subject(hashes: str, passage: Passage | None) -> str:
    return hashes + format_passage_suffix(passage.start, passage.end) if passage else hashes


def write_summary(path: Path, rows: Iterable[Mapping[str, object]]) -> Path | None:
    """Write `rows`, which are keyed by `SUMMARY_COLUMNS`, as CSV to `path`. No cell is evaluated as a formula.

    An earlier summary with any row that is not in `rows` is renamed, and its new path is returned.
    """
    table = io.StringIO()
    writer = csv.writer(table, quoting=csv.QUOTE_STRINGS)
    writer.writerows([escape_formula(row.get(column)) for column in SUMMARY_COLUMNS] for row in rows)
    content = _SUMMARY_HEADER + replace_invalid_unicode(table.getvalue()).encode()
    kept_path = _keep_unless_superseded(path, _identify_summary(content))
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return kept_path


def is_output_file(path: Path) -> bool:
    """Return whether `path` starts like a result, a comparison, their arrays or a summary.

    This is quick enough to filter a directory listing, but it does not show that the file may be replaced.
    """
    if path.suffix not in (".json", ".npz", ".csv") or not path.is_file():
        return False
    with suppress(OSError), path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
        return header.startswith((_DOCUMENT_HEADER, _SUMMARY_HEADER)) or (bool(header) and is_array_archive(path))
    return False


def _identify_output(path: Path) -> _Output | None:
    """Return the output at `path`, or None if there is nothing to lose. Raise `InputError` for any other file."""
    if not os.path.lexists(path):
        return None
    output = None
    if path.suffix == ".report":
        if path.is_dir() and all(entry.name.startswith(".") for entry in path.iterdir()):
            return None
        result_path = path / _REPORT_RESULT_NAME
        result = _identify_document(result_path.read_bytes()) if result_path.is_file() else None
        output = result and _Output("report", result.subjects)
    elif path.is_file():
        content = path.read_bytes()
        if _DOCUMENT_HEADER.startswith(content.rstrip(b"\0")):  # a power cut leaves an empty or zero-filled file
            return None
        output = _identify_summary(content) if content.startswith(_SUMMARY_HEADER) else _identify_document(content)
    if output is None:
        raise InputError(
            f"{path} was not written by deepfake-loc, or has been edited, so it is not replaced. "
            "Move it, or choose another --out."
        )
    return output


def _identify_summary(content: bytes) -> _Output:
    return _Output("summary", frozenset(content.decode(errors="replace").split("\r\n")))


def _identify_document(content: bytes) -> _Output | None:
    """Return the output that the JSON `content` holds, or None if it is not an unedited result or comparison."""
    try:
        document = json.loads(content)
    except ValueError, RecursionError:
        is_damaged_output = content.startswith(_DOCUMENT_HEADER)
        return _Output("damaged", frozenset([_compute_short_hash(content)])) if is_damaged_output else None
    with suppress(KeyError, TypeError, ValueError):
        kind = get_document_kind(document)
        if kind == "comparison" and all(segment["origin"] == "model" for segment in document["segments"]):
            return _Output(kind, frozenset([f"{document['media']['sha256']} {document['original']['sha256']}"]))
        if kind == "result" and not _is_edited_result(document):
            passage = Passage(**document["passage"]) if document.get("passage") else None
            return _Output(kind, frozenset([_format_subject(str(document["media"]["sha256"]), passage)]))
    return None


def _is_edited_result(document: dict[str, Any]) -> bool:
    """Return whether a person has added keys to the result `document`, or added or changed any of its segments."""
    proposal_spans = {(proposal["start"], proposal["end"]) for proposal in document["proposals"]}
    return not document.keys() <= _RESULT_KEYS or any(
        segment["origin"] != "model" or (segment["start"], segment["end"]) not in proposal_spans
        for segment in document["segments"]
    )


def _keep_unless_superseded(path: Path, new_output: _Output) -> Path | None:
    """Rename the output at `path`, with its arrays, unless `new_output` supersedes it. Return its new path, if any."""
    earlier = _identify_output(path)
    if earlier is None or new_output.supersedes(earlier):
        return None
    kept_path = _find_kept_path(path, earlier)
    arrays_path = path.with_suffix(".npz")
    with suppress(FileNotFoundError):  # a concurrent command has renamed it
        if earlier.kind == "result" and is_array_archive(arrays_path):
            replace_file(arrays_path, kept_path.with_suffix(".npz"))
        replace_file(path, kept_path)
        return kept_path
    return None


def _find_kept_path(path: Path, output: _Output) -> Path:
    """Return a path beside `path` that is free, or that holds only an older file with the same `output`."""
    subjects_hash = _compute_short_hash("\n".join(sorted(output.subjects)).encode())
    suffix = ".bak" if output.kind == "damaged" else path.suffix  # readers of *.json must not find a damaged file
    for attempt in count(1):
        counter = f"-{attempt}" if attempt > 1 else ""
        label = f".{output.kind}-{subjects_hash}" if path.suffix == ".json" else f".{subjects_hash}"
        candidate = path.with_name(truncate_file_name(path.stem, f"{label}{counter}{suffix}"))
        with suppress(InputError):
            check_output_path(candidate, output.kind)
            if not candidate.exists() or (candidate.is_file() and _identify_output(candidate) == output):
                break
    return candidate


def _compute_short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_HASH_CHARACTERS]
