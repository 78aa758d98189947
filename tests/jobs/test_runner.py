import errno
import multiprocessing
import threading
import time
from functools import partial

import pytest

from deepfake_loc.errors import InputError
from deepfake_loc.jobs.runner import JobManager
from deepfake_loc.jobs.worker import Worker
from deepfake_loc.store import Store
from tests.jobs.stub_tasks import load_scripted_task, load_without_weights
from tests.store.helpers import add_text_clip

LOADERS = {"work": load_scripted_task}
TIMEOUT_SECONDS = 90


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "project")


def submit_clip(store, jobs, name):
    clip = add_text_clip(store, name)
    jobs.submit_job(clip, "work")
    return clip


def wait_for_job(store, clip, condition=lambda job: not job.is_active, kind="work"):
    """Return the clip's job once it meets `condition`, by default once it has ended."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition(job := store.queue.get_jobs(clip.id)[kind]):
        assert time.monotonic() < deadline, job
        time.sleep(0.02)
    return job


def get_worker_pid(store, clip):
    return store.get_results(clip)["pid"]["pid"]


def list_child_pids():
    return {child.pid for child in multiprocessing.active_children()}


def test_job_manager_isolates_failures_and_reuses_worker(store):
    with JobManager(store, LOADERS) as jobs:
        clips = [submit_clip(store, jobs, name) for name in ("crash", "refused", "bug", "valid")]
        crash, refused, bug, valid = (wait_for_job(store, clip) for clip in clips)
    assert [job.state for job in (crash, refused, bug, valid)] == ["failed"] * 3 + ["done"]
    assert "crashed" in crash.message
    assert refused.message == "refused is invalid."
    assert "went wrong" in bug.message and "secret" not in bug.message
    assert get_worker_pid(store, clips[0]) != get_worker_pid(store, clips[1]) == get_worker_pid(store, clips[3])


def test_passage_job_shares_the_analysis_worker_and_precedes_its_backlog(store):
    backlog, doubted = add_text_clip(store, "hang"), add_text_clip(store, "valid")
    store.queue.enqueue_job(backlog.id, "analysis")
    store.queue.enqueue_job(doubted.id, "passage")
    with JobManager(store, {"analysis": load_scripted_task, "passage": load_scripted_task}):
        wait_for_job(store, backlog, lambda job: job.seconds, kind="analysis")
        assert store.queue.get_jobs(doubted.id)["passage"].state == "done"
    assert get_worker_pid(store, backlog) == get_worker_pid(store, doubted)


def test_cancel_jobs_kills_running_job_and_drops_queued_one(store):
    with JobManager(store, LOADERS) as jobs:
        running, queued = (submit_clip(store, jobs, name) for name in ("hang", "queued"))
        assert wait_for_job(store, running, lambda job: job.seconds).total == 2
        jobs.cancel_jobs(queued)
        jobs.cancel_jobs(running)
        assert get_worker_pid(store, running) not in list_child_pids()
        assert wait_for_job(store, submit_clip(store, jobs, "next")).state == "done"
    assert wait_for_job(store, running).state == wait_for_job(store, queued).state == "cancelled"
    assert store.get_results(queued) == {}


def test_job_manager_resumes_job_interrupted_by_shutdown(store):
    with JobManager(store, LOADERS) as jobs:
        clip = submit_clip(store, jobs, "hang")
        wait_for_job(store, clip, lambda job: job.seconds)
    (store.directory / "release").touch()
    with JobManager(store, LOADERS):
        assert wait_for_job(store, clip).state == "done"


def test_worker_kills_job_on_timeout(store):
    earlier_pids = list_child_pids()
    worker = Worker(partial(load_scripted_task, store), 0.5)
    with pytest.raises(InputError, match="no progress"):
        worker.run(add_text_clip(store, "hang"), lambda *_: None, threading.Event())
    assert list_child_pids() <= earlier_pids


def test_job_manager_records_failure_once_disk_has_space(store, monkeypatch):
    def fail_progress_update(*_):
        monkeypatch.setattr(store.queue, "end_job", fail_once_more)
        raise OSError(errno.ENOSPC, "No space left on device")

    def fail_once_more(*_):
        monkeypatch.undo()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(store.queue, "update_progress", fail_progress_update)
    with JobManager(store, LOADERS) as jobs:
        job = wait_for_job(store, submit_clip(store, jobs, "valid"))
    assert job.state == "failed" and "No space left" in job.message


def test_job_manager_reports_loader_error(store):
    with JobManager(store, {"work": load_without_weights}) as jobs:
        assert wait_for_job(store, submit_clip(store, jobs, "valid")).message == "The weights are missing."
