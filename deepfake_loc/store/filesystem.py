"""File operations that tolerate a concurrent reader. Windows cannot replace or delete an open or mapped file."""

import json
import shutil
import time
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from deepfake_loc.files import write_atomically

# ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION and ERROR_USER_MAPPED_FILE
_FILE_IN_USE_WINERRORS = (5, 32, 1224)
_RETRY_TIMEOUT_SECONDS = 10
_RETRY_INTERVAL_SECONDS = 0.05


def is_file_in_use(error: OSError) -> bool:
    """Return whether `error` is Windows refusing an operation on a file that is open or memory-mapped."""
    return getattr(error, "winerror", None) in _FILE_IN_USE_WINERRORS


def retry_while_in_use[**P, R](operation: Callable[P, R]) -> Callable[P, R]:
    """Wrap an idempotent `operation` so that it is repeated, for up to 10 s, while it fails on a file in use."""

    @wraps(operation)
    def run_with_retries(*args: P.args, **kwargs: P.kwargs) -> R:
        deadline = time.monotonic() + _RETRY_TIMEOUT_SECONDS
        while True:
            try:
                return operation(*args, **kwargs)
            except OSError as error:
                if not is_file_in_use(error) or time.monotonic() > deadline:
                    raise
            time.sleep(_RETRY_INTERVAL_SECONDS)

    return run_with_retries


def read_json(path: Path) -> Any:
    """Return the JSON document in `path`, or None if the file does not exist."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None


@retry_while_in_use
def write_json(path: Path, document: Any) -> None:
    """Write `document` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(document, allow_nan=False), encoding="utf-8")


def remove_path(path: Path) -> None:
    """Remove the file or directory tree at `path`, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


remove_when_unused = retry_while_in_use(remove_path)
