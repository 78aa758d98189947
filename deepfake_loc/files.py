"""File hashing, atomic writes and file names."""

import hashlib
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY_FILE_PATTERN = "." + 32 * "[0-9a-f]" + "*"  # globs what `write_atomically` leaves if the process is killed
MAX_FILE_NAME_BYTES = 255

_WINDOWS_FILE_IN_USE_ERRORS = (5, 32, 1224)  # ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION, ERROR_USER_MAPPED_FILE
_RETRY_DELAYS_SECONDS = (0.01, 0.05, 0.2, 0.5, 1.0, 2.0)


def replace_invalid_unicode(text: str) -> str:
    """Replace each lone surrogate in `text` with "?". They come from undecodable file names and from JSON escapes."""
    return text.encode(errors="replace").decode()


def truncate_file_name(stem: str, suffix: str) -> str:
    """Return `stem + suffix`, with characters dropped from the end of `stem` to fit `MAX_FILE_NAME_BYTES`."""
    while stem and len(os.fsencode(stem + suffix)) > MAX_FILE_NAME_BYTES:
        stem = stem[:-1]
    return stem + suffix


def compute_cache_key(path: Path) -> str:
    """Return a short hash of the resolved `path`, its size and its modification time, without reading the file."""
    status = path.stat()
    return hashlib.sha256(os.fsencode(f"{path.resolve()} {status.st_size} {status.st_mtime_ns}")).hexdigest()[:20]


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def replace_file(source: Path, target: Path) -> None:
    """Rename `source` to `target` atomically, replacing any file there.

    Windows refuses while either file is open, as it briefly is in a reader or a virus scanner, so that error is
    retried for about 4 s. If it persists it is raised, and both files are unchanged.
    """
    for delay in _RETRY_DELAYS_SECONDS:
        try:
            source.replace(target)
        except OSError as error:
            if getattr(error, "winerror", None) not in _WINDOWS_FILE_IN_USE_ERRORS:
                raise
            time.sleep(delay)
        else:
            return
    source.replace(target)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, with the same suffix, that replaces `path` if the block raises nothing.

    Missing parent directories are created. Close the temporary file before the block ends.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        replace_file(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)
