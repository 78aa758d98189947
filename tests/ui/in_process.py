"""The app inside the test's own process, with no workers: jobs are queued and never run."""

from fastapi.testclient import TestClient

from deepfake_loc.jobs.runner import JobManager
from deepfake_loc.jobs.tasks import build_task_loaders
from deepfake_loc.ui.server import create_app

PASSWORD = "correct horse"


def create_test_app(store, **options):
    """Return the app for `store`. `options` are the keyword arguments of `create_app`."""
    return create_app(store, JobManager(store, build_task_loaders(None)), [], **options)


def connect_client(app, user_name=None):
    """Return a new client of the API of `app`, logged in as `user_name` if one is given."""
    client = TestClient(app, "http://127.0.0.1/api/")
    if user_name:
        client.post("login", json={"name": user_name, "password": PASSWORD}).raise_for_status()
    return client
