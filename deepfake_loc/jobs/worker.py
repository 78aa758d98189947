"""A spawned process that loads a task once, runs one job at a time, and can be killed at any moment."""

import errno
import gc
import logging
import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from deepfake_loc.errors import InputError

ProgressCallback = Callable[
    [float, float | None], None
]  # gets the seconds processed, and the clip's duration if it is known
Task = Callable[[Any, ProgressCallback], Any]

DEFAULT_TIMEOUT_SECONDS = 180.0  # a job that reports no progress for this long is killed
_MIN_READ_BYTES_PER_SECOND = 20e6  # extends the timeout, since hashing a large file reports no progress
_MIN_PROGRESS_INTERVAL_SECONDS = 0.1
_POLL_INTERVAL_SECONDS = 0.05

_logger = logging.getLogger(__name__)


class JobStoppedError(Exception):
    """The job was stopped on request."""


class FatalWorkerError(InputError):
    """The next job would fail too: the task cannot be loaded, or the disk is full."""


@dataclass(frozen=True)
class _JobResult:
    value: Any


class Worker:
    """A handle on a worker process, for use from one thread at a time.

    `load_task` must be picklable: it runs once in the process and returns the task. `timeout_seconds` is the timeout in
    seconds between two progress reports.
    """

    def __init__(self, load_task: Callable[[], Task], timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        self._load_task = load_task
        self._timeout_seconds = timeout_seconds
        self._process_and_pipe: tuple[BaseProcess, Connection] | None = None

    def ensure_started(self) -> Connection:
        """Start the process unless it is alive, and return the pipe to it."""
        if self._process_and_pipe is None or not self._process_and_pipe[0].is_alive():
            self.kill()
            context = multiprocessing.get_context("spawn")
            parent_pipe, child_pipe = context.Pipe()
            process = context.Process(target=_serve_jobs, args=(self._load_task, child_pipe), daemon=True)
            process.start()
            child_pipe.close()
            self._process_and_pipe = process, parent_pipe
        return self._process_and_pipe[1]

    def kill(self) -> None:
        """Kill the process, if there is one, and wait for it to exit."""
        if self._process_and_pipe:
            process, pipe = self._process_and_pipe
            self._process_and_pipe = None
            process.kill()
            process.join()
            pipe.close()

    def run(self, job: Any, on_progress: ProgressCallback, stop_event: threading.Event, file_bytes: int = 0) -> Any:
        """Run the task on `job` and return its result. The timeout grows by the time it takes to read `file_bytes`.

        Raises InputError, with a message for the user, if the job fails in any way, and Stopped on `stop_event`.
        """
        pipe = self.ensure_started()
        timeout_seconds = self._timeout_seconds + file_bytes / _MIN_READ_BYTES_PER_SECOND
        try:
            with suppress(ConnectionError):  # a dead process is noticed on receiving
                pipe.send(job)
            _receive_message(pipe, stop_event, math.inf)  # loading the task does not count against the job
            while isinstance(message := _receive_message(pipe, stop_event, timeout_seconds), tuple):
                on_progress(*message)
        except BaseException:
            self.kill()
            raise
        if isinstance(message, InputError):
            raise message
        return message.value


def _receive_message(pipe: Connection, stop_event: threading.Event, timeout_seconds: float) -> Any:
    """Return the worker's next message. Raise InputError on a crash or a timeout, and Stopped on `stop_event`."""
    deadline = time.monotonic() + timeout_seconds
    while not stop_event.is_set():
        try:
            if pipe.poll(_POLL_INTERVAL_SECONDS):
                return pipe.recv()
        except (EOFError, OSError) as error:
            raise InputError("The work on this clip crashed. The file may be damaged or too large.") from error
        if time.monotonic() > deadline:
            raise InputError("The work on this clip made no progress and was stopped. The file may be damaged.")
    raise JobStoppedError


@contextmanager
def freeze_new_objects() -> Iterator[None]:
    """Pause garbage collection while a process starts up, and exempt its objects from all later collections.

    Collection is a fifth of the time that importing torch takes, and each full one would scan every module again.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _serve_jobs(load_task: Callable[[], Task], pipe: Connection) -> None:
    """Run the worker process's main loop until `pipe` closes.

    Each job is answered with None once the task is loaded, then progress tuples, then a _JobResult or an InputError.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl+C
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    get_task = cache(load_task)
    with freeze_new_objects(), suppress(Exception):  # the first job raises the same error, and reports it
        get_task()
    last_report_time = 0.0

    def send_progress(seconds: float, total_seconds: float | None) -> None:
        nonlocal last_report_time
        if time.monotonic() - last_report_time > _MIN_PROGRESS_INTERVAL_SECONDS:
            last_report_time = time.monotonic()
            pipe.send((seconds, total_seconds))

    with suppress(EOFError, ConnectionError):
        while True:
            job = pipe.recv()
            last_report_time, task = 0.0, None
            try:
                try:
                    task = get_task()
                finally:
                    pipe.send(None)
                pipe.send(_JobResult(task(job, send_progress)))
            except Exception as error:
                is_disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
                error_type = FatalWorkerError if is_disk_full or task is None else InputError
                pipe.send(error_type(describe_error(error)))


def describe_error(error: Exception) -> str:
    """Return a message for the user that names no path on the server. An unexpected `error` is also logged."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        return f"A file could not be read or written: {error.strerror or error}."
    _logger.error("A job failed", exc_info=error)
    return "Something went wrong inside deepfake-loc. The details are in its terminal."


def _exit_with_parent() -> None:
    """Block until the parent process has exited, then end this process."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
