"""Processes a project's job queue, with one thread and one worker process for each kind of job or group of kinds."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Self

from deepfake_loc.jobs.worker import JobStoppedError, ProgressCallback, Task, Worker, describe_error
from deepfake_loc.store import Clip, Store
from deepfake_loc.store.queue import JobState

TaskLoader = Callable[[Store], Task]  # picklable; a worker process calls it once

INITIAL_JOB_KINDS = "preview", "analysis"  # run on every clip that is added
_WORKER_NAMES_BY_KIND = {"passage": "analysis"}  # these kinds share the worker of another, and precede its own jobs
_RESTART_DELAY_SECONDS = 10  # a killed worker restarts after this much idle time, so that Cancel frees the CPU
_DISK_FULL_RETRY_SECONDS = 1

_logger = logging.getLogger(__name__)


class JobManager:
    """Runs the queued jobs of `store`, by the loader of each kind, for the duration of a `with` block."""

    def __init__(self, store: Store, loaders: Mapping[str, TaskLoader]) -> None:
        self._store = store
        loaders_by_worker: dict[str, dict[str, TaskLoader]] = {}
        for kind in sorted(loaders, key=lambda kind: kind not in _WORKER_NAMES_BY_KIND):
            loaders_by_worker.setdefault(_WORKER_NAMES_BY_KIND.get(kind, kind), {})[kind] = loaders[kind]
        self._consumers = {
            name: _QueueConsumer(store, list(group), Worker(partial(_load_tasks, store, group)))
            for name, group in loaders_by_worker.items()
        }

    def __enter__(self) -> Self:
        self._store.queue.requeue_interrupted()
        for consumer in self._consumers.values():
            consumer.start()
        return self

    def __exit__(self, *_: object) -> None:
        for consumer in self._consumers.values():
            consumer.shut_down()

    def submit_job(self, clip: Clip, kind: str, background: bool = False) -> None:
        """Queue a job of this `kind` on `clip`. A `background` job runs after all others."""
        self._store.queue.enqueue_job(clip.id, kind, background)
        self.notify_worker(kind)

    def notify_worker(self, kind: str) -> None:
        """Wake the worker of `kind`, after a transaction that queued a job has committed."""
        self._consumers[_WORKER_NAMES_BY_KIND.get(kind, kind)].notify_new_job()

    def submit_initial_jobs(self, clip: Clip, rerun_kind: str = "", background: bool = False) -> None:
        """Queue those of INITIAL_JOB_KINDS that are not done on `clip`, and `rerun_kind` even if it is."""
        done_kinds = {kind for kind, job in self._store.queue.get_jobs(clip.id).items() if job.state == "done"}
        for kind in INITIAL_JOB_KINDS:
            if kind == rerun_kind or kind not in done_kinds:
                self.submit_job(clip, kind, background)

    def delete_clip(self, clip: Clip) -> None:
        """Cancel the clip's jobs, then delete it with everything derived from it."""
        self.cancel_jobs(clip)
        self._store.delete_clip(clip)

    def cancel_jobs(self, clip: Clip) -> None:
        """Cancel all jobs of `clip`, and return once no worker is processing it."""
        for consumer in self._consumers.values():
            with suppress(OSError):  # deleting a clip starts here, and must work on a full disk
                consumer.cancel_job(clip)


def _load_tasks(store: Store, loaders: Mapping[str, TaskLoader]) -> Task:
    """In a worker process, call each of `loaders`, and return a task that dispatches a (kind, clip) job by kind."""
    tasks = {kind: loader(store) for kind, loader in loaders.items()}

    def run_task(job: tuple[str, Clip], on_progress: ProgressCallback) -> None:
        kind, clip = job
        tasks[kind](clip, on_progress)

    return run_task


class _QueueConsumer(threading.Thread):
    """Hands the queued jobs of `kinds` to `worker`, one at a time. An earlier kind goes first."""

    def __init__(self, store: Store, kinds: list[str], worker: Worker) -> None:
        super().__init__(name=f"{kinds[-1]} jobs", daemon=True)
        self._store = store
        self._kinds = kinds
        self._worker = worker
        self._state_changed = threading.Condition()
        self._current_clip_id: str | None = None
        self._stop_event = threading.Event()  # set to stop the current job
        self._is_shutting_down = False

    def notify_new_job(self) -> None:
        with self._state_changed:
            self._state_changed.notify_all()

    def cancel_job(self, clip: Clip) -> None:
        """Mark the jobs on `clip` as cancelled and, if one is running, wait until its worker has been killed."""
        with self._state_changed:
            try:
                for kind in self._kinds:
                    self._store.queue.end_job(clip.id, kind, "cancelled")
            finally:
                if self._current_clip_id == clip.id:
                    self._stop_event.set()
                    self._state_changed.wait_for(lambda: not self._stop_event.is_set())

    def shut_down(self) -> None:
        """Stop the thread and its worker. A running job stays marked as running, so the next start resumes it."""
        with self._state_changed:
            self._is_shutting_down = True
            self._stop_event.set()
            self._state_changed.notify_all()
        self.join()

    def run(self) -> None:
        """Process jobs until `shut_down` is called."""
        self._worker.ensure_started()
        while not self._is_shutting_down:
            try:
                if job := self._wait_for_next_job():
                    self._run_job(*job)
            except Exception:  # such as a full disk under the queue: later jobs must still run
                _logger.exception("The queue of %s could not be updated", self.name)
                self._stop_event.wait(_RESTART_DELAY_SECONDS)
            finally:
                with self._state_changed:
                    self._current_clip_id = None
                    self._stop_event.clear()
                    self._state_changed.notify_all()
        self._worker.kill()

    def _wait_for_next_job(self) -> tuple[str, Clip] | None:
        """Block until a job can be claimed and return its kind and clip, or None on shutdown."""
        with self._state_changed:
            while not self._is_shutting_down:
                for kind in self._kinds:
                    if (clip_id := self._store.queue.claim_next(kind)) and (clip := self._store.get_clip(clip_id)):
                        self._current_clip_id = clip_id
                        return kind, clip
                if not self._state_changed.wait(_RESTART_DELAY_SECONDS):
                    self._worker.ensure_started()
        return None

    def _run_job(self, kind: str, clip: Clip) -> None:
        """Run the worker's task of this `kind` on `clip`, and record the job's progress and final state."""
        on_progress = partial(self._store.queue.update_progress, clip.id, kind)
        try:
            self._worker.run((kind, clip), on_progress, self._stop_event, clip.size)
        except JobStoppedError:
            pass  # `cancel_job` has recorded the state, or `shut_down` leaves it as running
        except Exception as error:
            message = describe_error(error).replace(clip.media_path.name, clip.name)
            self._record_final_state(kind, clip, "failed", message)
        else:
            self._record_final_state(kind, clip, "done")

    def _record_final_state(self, kind: str, clip: Clip, state: JobState, message: str = "") -> None:
        """End the job on `clip`, retrying while the disk is full so that it is not shown as running for ever."""
        while True:
            with suppress(OSError):
                return self._store.queue.end_job(clip.id, kind, state, message)
            if self._stop_event.wait(_DISK_FULL_RETRY_SECONDS):
                return None
