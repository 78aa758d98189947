"""The app on a thread of the test's own process, for browser tests that seed the store and need no workers."""

import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import uvicorn

from deepfake_loc.jobs.inspection import INSPECTION_JOB_KIND, load_inspection
from deepfake_loc.jobs.runner import JobManager
from deepfake_loc.jobs.tasks import build_task_loaders
from deepfake_loc.ui.server import create_app


@contextmanager
def serve_in_thread(store, **options):
    """Yield an object with the app's `url` and `store`. `options` are those of `create_app`."""
    loaders = build_task_loaders(None) | {INSPECTION_JOB_KIND: load_inspection}  # jobs are queued and never run
    application = create_app(store, JobManager(store, loaders), [], **options)
    server = uvicorn.Server(uvicorn.Config(application, log_level="warning", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}", store=store)
        finally:
            server.should_exit = True
            thread.join()
