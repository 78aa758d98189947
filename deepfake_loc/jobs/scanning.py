"""Finds the media files in a directory, in a worker process.

The server must not open them itself: a decoder can crash, and a process that closes any descriptor of the project's
SQLite file, which may lie in that directory, loses its locks on it.
"""

import math
import threading
from pathlib import Path

from deepfake_loc.jobs.worker import Task, Worker
from deepfake_loc.media.container import DirectoryScan, scan_directory


class DirectoryScanner:
    """Runs `scan_directory` in a process that starts on first use. It may be shared between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stop_event = threading.Event()
        self._worker = Worker(_load_scan_task, math.inf)

    def scan(self, directory: Path) -> DirectoryScan:
        """Return the media files under `directory`, and the other files with the reason for skipping each."""
        with self._lock:
            return self._worker.run(directory, lambda *_: None, self._stop_event)

    def close(self) -> None:
        """Stop any scan in progress, and end the process."""
        self._stop_event.set()
        with self._lock:
            self._worker.kill()


def _load_scan_task() -> Task:
    return lambda directory, _: scan_directory(directory)
