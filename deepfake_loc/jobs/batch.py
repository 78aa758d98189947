"""Analysis of many clips in worker processes, on this machine or on a Dask cluster.

A worker process imports this module before it sets its thread limits, so the module imports no numerical library.
"""

import multiprocessing
import os
import queue
import shutil
import threading
import uuid
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

from deepfake_loc.errors import InputError
from deepfake_loc.jobs.batch_messages import BatchJob, Outcome
from deepfake_loc.jobs.worker import DEFAULT_TIMEOUT_SECONDS, FatalWorkerError, JobStoppedError, Task, Worker

_MAX_PENDING_JOBS = 10_000  # submitted at a time, so that a million clips do not overload a scheduler
_WORKER_MEMORY_BYTES = 1.2e9
_MAX_WORKERS_PER_GPU = 4
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


@dataclass(frozen=True)
class BatchSettings:
    """The options that all jobs of one batch share."""

    weights: Path | None = None
    device: str | None = None
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS  # without progress, before a job is stopped
    threads_per_worker: int | None = None  # by default, as many as the libraries choose
    batch_id: str = field(default_factory=lambda: uuid.uuid4().hex)  # batches never share workers or loaded weights


type Outcomes = Generator[tuple[BatchJob, Outcome]]


def run_local_batch(jobs: Sequence[BatchJob], settings: BatchSettings, worker_count: int | None = None) -> Outcomes:
    """Run `jobs` in `worker_count` processes on this machine, and yield each with its outcome as it finishes.

    By default there is a worker for each core, as far as memory allows. An error that would fail every later job too,
    such as a full disk, is raised.
    """
    if len(jobs) > 1:
        from joblib import cpu_count  # unlike the standard library's, it respects a container's CPU quota

        worker_count = min(len(jobs), worker_count or min(cpu_count(), _estimate_max_workers(settings.device)))
        settings = replace(settings, threads_per_worker=max(1, cpu_count() // worker_count))
    with ThreadPoolExecutor(worker_count or 1) as executor:
        try:
            yield from run_on_executor(executor, jobs, settings)
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
            stop_workers(settings)


def _estimate_max_workers(device: str | None) -> int:
    """Return how many workers fit in the available memory and, unless `device` is "cpu", on an NVIDIA GPU."""
    from psutil import virtual_memory

    max_workers = max(1, int(virtual_memory().available / _WORKER_MEMORY_BYTES))
    uses_gpu = device != "cpu" and shutil.which("nvidia-smi")
    return min(max_workers, _MAX_WORKERS_PER_GPU) if uses_gpu else max_workers


def run_on_executor(
    executor: Executor, jobs: Sequence[BatchJob], settings: BatchSettings, *job_errors: type[Exception]
) -> Outcomes:
    """Submit `jobs` to `executor`, and yield each with its outcome as it finishes.

    The executor's threads may be on any machine that sees the same files; call `stop_workers` there afterwards.
    `job_errors` are the executor's own exception types that fail one job rather than the batch.
    """
    settings = replace(settings, weights=settings.weights and settings.weights.absolute())
    job_errors = (InputError, *job_errors)
    unsubmitted_jobs = iter(jobs)
    pending_jobs: dict[Future[Outcome], BatchJob] = {}
    finished_futures = queue.SimpleQueue[Future[Outcome]]()
    while True:
        for job in islice(unsubmitted_jobs, _MAX_PENDING_JOBS - len(pending_jobs)):
            absolute_job = replace(job, clip_path=job.clip_path.absolute(), result_path=job.result_path.absolute())
            future = executor.submit(_run_job, settings, absolute_job)
            pending_jobs[future] = job
            future.add_done_callback(finished_futures.put)
        if not pending_jobs:
            return
        future = finished_futures.get()
        try:
            outcome = future.result()
        except FatalWorkerError:
            raise
        except job_errors as error:
            outcome = Outcome(str(error), failed=True)
        yield pending_jobs.pop(future), outcome


class _WorkerPool:
    """The worker processes of one batch in this process, one for each executor thread that needs one."""

    def __init__(self) -> None:
        self.stop_event = threading.Event()
        self._lock = threading.Lock()
        self._idle_workers: list[Worker] = []

    @contextmanager
    def acquire_worker(self, settings: BatchSettings) -> Iterator[Worker]:
        """Lend an idle worker, or a new one with `settings`, to the calling thread for the duration of the block."""
        with self._lock:
            if self.stop_event.is_set():
                raise JobStoppedError
            if self._idle_workers:
                worker = self._idle_workers.pop()
            else:
                worker = Worker(partial(_load_task, settings), settings.timeout_seconds)
        try:
            yield worker
        finally:
            with self._lock:
                self._idle_workers.append(worker)
            if self.stop_event.is_set():
                self.close()

    def close(self) -> None:
        """Kill the idle workers, and signal the busy ones to stop."""
        with self._lock:
            self.stop_event.set()
            while self._idle_workers:
                self._idle_workers.pop().kill()


_pools_by_batch_id: dict[str, _WorkerPool] = {}


def stop_workers(settings: BatchSettings) -> None:
    """Stop this process's workers for the batch with `settings`, whether they are busy or idle."""
    _pools_by_batch_id.setdefault(settings.batch_id, _WorkerPool()).close()


def _run_job(settings: BatchSettings, job: BatchJob) -> Outcome:
    """Run `job` in a worker process of its batch, and block until it ends. An executor thread calls this."""
    multiprocessing.current_process().daemon = False  # a Dask worker is a daemon, which may not start processes
    pool = _pools_by_batch_id.setdefault(settings.batch_id, _WorkerPool())
    clip_bytes = 0
    with suppress(OSError):  # the worker reports an unreadable file
        clip_bytes = job.clip_path.stat().st_size
    with pool.acquire_worker(settings) as worker:
        return worker.run(job, lambda *_: None, pool.stop_event, clip_bytes)


def _load_task(settings: BatchSettings) -> Task:
    """In a worker process, set the thread limits, which libraries read on import, and then load the models."""
    if settings.threads_per_worker:
        for variable in _THREAD_COUNT_VARIABLES:
            os.environ.setdefault(variable, str(settings.threads_per_worker))
    from deepfake_loc.jobs.resuming import load_batch_task

    return load_batch_task(settings.weights, settings.device)
