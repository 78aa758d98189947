"""The `gradio_client` endpoints: on the shared app with its models, and in this process for log-ins and limits."""

import socket
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import httpx
import pytest
import uvicorn
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError, AuthenticationError

from deepfake_loc.annotation.team import Team
from deepfake_loc.store import Store
from deepfake_loc.timeline import Analysis, Media, get_document_kind
from deepfake_loc.ui import client_uploads
from deepfake_loc.ui.routes import public
from tests.media.speech import FAKED
from tests.media.synthetic import write_clip
from tests.ui.in_process import PASSWORD, connect_client, create_test_app

TIMEOUT_SECONDS = 180


def open_client(url, **options):
    return closing(Client(url, verbose=False, analytics_enabled=False, httpx_kwargs={"timeout": 180}, **options))


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


@contextmanager
def serve_in_thread(app):
    """Serve `app`, which has no workers, on a free loopback port, and yield its URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "project")


@pytest.fixture
def text_file(tmp_path):
    (tmp_path / "tip.wav").write_text("Never decoded.")
    return handle_file(tmp_path / "tip.wav")


def list_queued_clips(store):
    return [clip for clip in store.list_all_clips() if store.queue.has_active_job(clip.id)]


def finish_analysis(store, clip):
    store.save_analysis(clip, Analysis(Media(clip.name, clip.sha256, 8), "no_signs_found", [], [], {}))
    store.queue.end_job(clip.id, "analysis", "done")


def test_client_analyses_and_compares_and_leaves_no_copy(app, tmp_path, text_file):
    path = write_clip(tmp_path / "Ünïcode tip.wav", video=None, audio="pcm_s16le", waveform=0.99 * FAKED)
    earlier_entries = set(app.project.glob("*/*"))
    with open_client(app.url) as client:
        result = client.predict(handle_file(path), api_name="/analyze")
        comparison = client.predict(handle_file(path), handle_file(path), api_name="/compare")
        with pytest.raises(AppError, match=r"tip\.wav is not an audio"):
            client.predict(text_file, api_name="/analyze")
    assert get_document_kind(result) == "result" and result["verdict"] == "signs_found"
    assert result["media"]["name"] == path.name and len(result["scores"]["audio"]["values"]) == 250
    assert (comparison["verdict"], comparison["original"]["name"]) == ("no_differences_found", path.name)
    assert set(app.project.glob("*/*")) <= earlier_entries
    assert not [file for file in app.temp.rglob("*") if file.is_file() and file.read_bytes() == path.read_bytes()]


def test_client_needs_the_login_and_never_touches_the_same_clip_on_a_page(store, text_file, tmp_path):
    store.users.add("lead", PASSWORD, lead=True)
    store.users.add("annotator", PASSWORD)
    Team(store).update_settings(blind=True)
    page_clip = store.add_clip("user:lead", tmp_path / "tip.wav")
    with serve_in_thread(create_test_app(store)) as url:
        for credentials in None, ("lead", "wrong password"):
            with pytest.raises(AuthenticationError):
                open_client(url, auth=credentials)
        for route in "upload", "queue/join":
            assert httpx.post(f"{url}/gradio_api/{route}").status_code == 401
        with open_client(url, auth=("annotator", PASSWORD)) as client, pytest.raises(Exception, match="403"):
            client.predict(text_file, api_name="/analyze")
        with open_client(url, auth=("lead", PASSWORD)) as client:
            job = client.submit(text_file, api_name="/analyze")
            finish_analysis(store, *wait_until(lambda: list_queued_clips(store)))
            assert job.result(TIMEOUT_SECONDS)["verdict"] == "no_signs_found"
        assert store.list_all_clips() == [page_clip] and page_clip.media_path.exists()


def test_public_client_has_the_pages_limits_and_opens_only_its_own_uploads(store, text_file, tmp_path):
    with serve_in_thread(create_test_app(store, public=True)) as url, open_client(url) as client:
        other_reference = httpx.post(f"{url}/gradio_api/upload", files={"files": ("a.wav", b"x")}).json()[0]
        for argument in other_reference, str(tmp_path / "tip.wav"), handle_file(f"{url}/ui/icon.svg"):
            with pytest.raises(AppError, match="URLs and paths on the server are not opened"):
                client.predict(argument, api_name="/analyze")
        assert [clip.id for clip in store.list_all_clips()] == [other_reference]

        jobs = [client.submit(text_file, api_name="/analyze") for _ in range(public.LIMITS.queued_each)]
        wait_until(lambda: len(list_queued_clips(store)) == len(jobs))
        with pytest.raises(AppError, match="clips in the queue"):
            client.predict(text_file, api_name="/analyze")
        for clip in list_queued_clips(store):
            assert store.get_results(clip)["limits"]["seconds"] == public.LIMITS.seconds
            finish_analysis(store, clip)
        assert all(job.result(TIMEOUT_SECONDS) for job in jobs)
    assert not store.list_all_clips() and not list(store.clips_directory.iterdir())


def test_upload_is_refused_past_a_limit_and_deleted_if_unused(store, monkeypatch):
    monkeypatch.setattr(public, "LIMITS", replace(public.LIMITS, bytes=1000))
    app = create_test_app(store, public=True)
    client, url = connect_client(app), "http://127.0.0.1/gradio_api/upload"
    file = "files", ("a.wav", b"x")
    assert client.post(url, files={"files": ("a.wav", bytes(1001))}).status_code == 413
    assert client.post(url, files=[file], headers={"sec-fetch-site": "cross-site"}).status_code == 403
    truncated = {"content": b"--b\r\n\r\nx", "headers": {"content-type": "multipart/form-data; boundary=b"}}
    for body in {"files": [file, file]}, {"content": b"x"}, truncated:
        assert client.post(url, **body).status_code == 400
    assert [client.post(url, files=[file]).status_code for _ in range(5)] == [200, 200, 200, 200, 429]
    for route in "run/analyze", "api/analyze", "call/analyze", "call/v2/analyze", "upload/":
        assert client.post(f"http://127.0.0.1/gradio_api/{route}", json={"data": []}).status_code == 404
    nested_call = {"data": [[{"path": "a"}]], "fn_index": 0, "session_hash": "a"}
    assert client.post("http://127.0.0.1/gradio_api/queue/join", json=nested_call).status_code == 422

    app.state.client_uploads.delete_unused_uploads()
    assert len(store.list_all_clips()) == 4
    monkeypatch.setattr(client_uploads, "UNUSED_TIMEOUT_SECONDS", -1)
    app.state.client_uploads.delete_unused_uploads()
    assert not list(store.directory.glob("*/*"))
