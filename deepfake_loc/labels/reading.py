"""Helpers that all label readers share: text decoding, size limits and error locations."""

import gc
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from deepfake_loc.errors import InputError
from deepfake_loc.files import replace_invalid_unicode
from deepfake_loc.labels.label_set import LabelSet

MAX_LABELS = 200_000
MAX_BYTES = 50 * 10**6

_MAX_DELIMITERS_PER_LABEL = 10  # no format takes more lines, XML tags or JSON brackets for one label
_DELIMITERS_BY_SUFFIX = {".json": (b"{", b"["), ".eaf": (b"<",)}
_LINE_DELIMITERS = (b"\n", b"\r")
_JSON_TYPE_NAMES: dict[type, str] = {list: "a list", dict: "an object", str: "text"}


class error_location:
    """Context manager that prefixes the message of any `InputError` with `location`, such as "line 3".

    The error keeps its type and attributes. This is a class because readers enter it once per label, and
    `contextlib.contextmanager` is several times slower.
    """

    def __init__(self, location: str) -> None:
        self._location = location

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError):
            error.args = (f"{self._location}: {error}",)


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cycle collector, which otherwise takes half the time of parsing millions of small objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_text(path: Path) -> str:
    """Decode `path` by its byte-order mark, as UTF-8, or as Windows-1252, and normalize line ends to "\\n"."""
    from bs4 import UnicodeDammit

    if not (content := path.read_bytes()):
        return ""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Any:
    """Parse the JSON file at `path`. Raise `InputError`, with the line number if known, for invalid JSON."""
    try:
        return json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}: this is not valid JSON ({error.msg}).") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"this is not valid JSON ({error}).") from error


def format_json(document: Any) -> str:
    """Serialize `document` as indented JSON with unescaped Unicode and a final newline."""
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def split_lines(text: str) -> Iterator[tuple[str, str]]:
    """Yield (location, line), such as ("line 3", "1.5 2.0"), for each line of `text` that is not blank."""
    return ((f"line {number}", line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield (location, line) for each line of the file at `path` that is not blank."""
    return split_lines(read_text(path))


def check_label_count(label_count: int) -> None:
    """Raise `InputError` if `label_count` exceeds MAX_LABELS."""
    if label_count > MAX_LABELS:
        raise InputError(f"there are more labels than the limit of {MAX_LABELS:,}.")


def limit_count[T](items: Iterable[T]) -> Iterator[T]:
    """Yield `items`, and raise `InputError` as soon as there are more than MAX_LABELS."""
    for count, item in enumerate(items, 1):
        check_label_count(count)
        yield item


def collect_label_sets(label_sets: Iterable[LabelSet]) -> list[LabelSet]:
    """Return `label_sets` as a list. MAX_LABELS limits both their number and their total number of segments."""
    collected = []
    segment_count = 0
    for label_set in limit_count(label_sets):
        segment_count += len(label_set.segments)
        check_label_count(segment_count)
        collected.append(label_set)
    return collected


def check_estimated_label_count(path: Path) -> None:
    """Estimate the label count of `path` from its lines, tags or brackets, and raise `InputError` above the limit.

    This refuses an oversized file before a parser allocates gigabytes for it.
    """
    content = path.read_bytes()
    delimiters = _DELIMITERS_BY_SUFFIX.get(path.suffix.lower(), _LINE_DELIMITERS)
    check_label_count(max(map(content.count, delimiters)) // _MAX_DELIMITERS_PER_LABEL)


def require_type[T](value: Any, expected_type: type[T], description: str) -> T:
    """Return the JSON `value` if it is of `expected_type` (list, dict or str), or raise `InputError`.

    `description` names the value in the error message.
    """
    if value is None:
        raise InputError(f"{description} is missing.")
    if not isinstance(value, expected_type):
        raise InputError(f"{description} must be {_JSON_TYPE_NAMES[expected_type]}, not {value!r:.40}.")
    return cast(T, replace_invalid_unicode(value)) if isinstance(value, str) else value


def get_text(record: dict[str, Any], key: str) -> str:
    """Return the string or integer `record[key]` as text, or "" if it is absent or null."""
    value = record.get(key)
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer():  # pandas writes the id 7 as 7.0 in a column with gaps
        value = int(value)
    return require_type(str(value) if isinstance(value, int) else value, str, f'"{key}"')
