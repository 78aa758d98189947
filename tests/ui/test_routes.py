"""The Check page's routes, on the running app with its real workers: authorization, jobs and invalid requests."""

import hashlib
import io
import time
from urllib.parse import quote

import httpx
import numpy as np
import pytest

from tests.media.synthetic import write_clip
from tests.reporting.test_bundle import read_verified_bundle
from tests.ui.steps import find_files_containing

SEGMENT = {"start": 0.5, "end": 1, "id": "a", "origin": "human"}
FULL_RANGE = {"start": 0, "end": 2, "columns": 100}


def connect_visitor(app):
    """Return an HTTP client of `app` that has its own visitor cookie."""
    client = httpx.Client(base_url=app.url, timeout=90, trust_env=False)
    client.get("/api/home").raise_for_status()
    return client


def wait_for_jobs(client, route):
    """Return the jobs of the clip at `route` once none is queued or running."""
    deadline = time.monotonic() + 180
    while True:
        jobs = client.get(route).json()["jobs"]
        if not any(job["state"] in ("queued", "running") for job in jobs.values()):
            return jobs
        assert time.monotonic() < deadline, jobs
        time.sleep(0.1)


def add_clip(client, path, name):
    """Upload the file at `path` as `name`, wait until its jobs are done, and return the clip's route."""
    clip_id = client.post("/api/clips", params={"name": name}, content=path.read_bytes()).json()["id"]
    route = f"/api/clips/{clip_id}"
    assert {job["state"] for job in wait_for_jobs(client, route).values()} == {"done"}
    return route


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("source") / "clip.mp4")


@pytest.fixture(scope="module")
def owner(app):
    return connect_visitor(app)


@pytest.fixture(scope="module")
def route(owner, source):
    return add_clip(owner, source, 'a "b"\r\nX-Extra: é/c.mp4')


@pytest.fixture(scope="module")
def media(owner, route):
    return f"{route}/media/{owner.get(route).json()['results']['preview']['playable']}"


def test_clip_routes_serve_only_the_owner(app, owner, source, route, media):
    stranger = connect_visitor(app)
    parts = ["", "/edits", "/export.json", "/arrays/preview.waveform", "/thumbnails/0", "/notes", "/transcript"]
    parts += ["/original", "/original/media", "/report/report.html", "/report/report.zip", "/report/timeline.png"]
    parts += ["/report/evidence.zip", "/custody", "/thumbnail"]
    owner.post(f"{route}/original", params={"name": "b.mp4"}, content=source.read_bytes()).raise_for_status()
    wait_for_jobs(owner, route)
    owner.post(f"{route}/report").raise_for_status()
    wait_for_jobs(owner, route)
    for path in [media, *(route + part for part in parts)]:
        assert (owner.get(path, params=FULL_RANGE).status_code, stranger.get(path, params=FULL_RANGE).status_code) == (
            200,
            404,
        )
    changes = {
        "PUT": ["/edits", "/notes", "/custody"],
        "POST": ["/jobs/analysis", "/transcript", "/original?name=a", "/report", "/priority"],
        "DELETE": ["/jobs", "/original", ""],
    }
    for method, parts in changes.items():
        for part in parts:
            response = stranger.request(method, route + part, json={"revision": 0, "segments": [], "text": ""})
            assert response.status_code == 404
    assert stranger.get("/api/home").json()["clips"] == stranger.get("/api/triage").json() == []
    bundle = read_verified_bundle(io.BytesIO(owner.get(f"{route}/report/evidence.zip").content))
    assert bundle["original/c.mp4"] == bundle["compared-with/b.mp4"] == source.read_bytes()


def test_upload_original_keeps_earlier_one_until_new_one_is_compared(owner, source, route):
    def upload_original(name, content):
        owner.post(f"{route}/original", params={"name": name}, content=content).raise_for_status()
        return wait_for_jobs(owner, route)["compare"], owner.get(f"{route}/original").json()

    _, first_state = upload_original("first.mp4", source.read_bytes())
    job, state = upload_original("second.mp4", b"Not a video.")
    assert job["state"] == "failed" and "second.mp4" in job["message"]
    assert state == first_state and state["comparison"]["original"]["name"] == "first.mp4"
    job, state = upload_original("third.mp4", source.read_bytes())
    assert (job["state"], state["name"], state["comparison"]["original"]["name"]) == ("done", "third.mp4", "third.mp4")
    assert owner.get(f"{route}/original/media").content == source.read_bytes()


def test_middleware_refuses_other_sites_and_gradio_file_routes(app, owner, route):
    assert owner.delete(route, headers={"sec-fetch-site": "same-site"}).status_code == 403
    assert owner.get("/api/home", headers={"host": "elsewhere.invalid"}).status_code == 400
    assert owner.get(f"/gradio_api/file={app.project}/project.sqlite").status_code == 404
    assert owner.get(f"{route}/media/analysis.json").status_code == 404
    config = owner.get("/config").json()
    assert (config["analytics_enabled"], config["run_history"]) == (False, False)


def test_media_and_array_routes_serve_uncached_ranges(owner, source, route, media):
    part = owner.get(media, headers={"range": "bytes=10-19"})
    assert (part.status_code, part.content) == (206, source.read_bytes()[10:20])
    assert part.headers["cache-control"] == "no-store"
    response = owner.get(f"{route}/arrays/preview.waveform", params={"start": 0.8, "end": 1.1, "columns": 40})
    peaks = np.frombuffer(response.content, "<f4")
    rate, start = float(response.headers["x-rate"]), float(response.headers["x-start"])
    assert len(peaks) <= 42
    assert start + np.argmax(peaks > 0.25) / rate == pytest.approx(1, abs=0.01)


def test_start_transcript_needs_consent_to_download(owner, route):
    assert owner.post(f"{route}/transcript").status_code == 409
    assert owner.post(f"{route}/jobs/transcript").status_code == 404
    assert "transcript" not in owner.get(route).json()["jobs"]


def test_export_edit_escapes_file_name_in_header(owner, route):
    response = owner.get(f"{route}/export.csv")
    assert response.headers["content-disposition"].endswith(quote('a "b"\r\nX-Extra: é/c.mp4.segments.csv', safe=""))
    assert "x-extra" not in response.headers


@pytest.mark.parametrize("change", [{"start": -1}, {"end": 0.1}, {"end": "nan"}, {"score": "inf"}, {"track": "smell"}])
def test_save_edit_rejects_invalid_segment(owner, route, change):
    response = owner.put(f"{route}/edits", json={"revision": 0, "segments": [SEGMENT | change]})
    assert (response.status_code, response.json()["detail"][-1]) == (422, ".")
    assert owner.get(f"{route}/edits").json().items() >= {"revision": 0, "segments": None}.items()


def test_update_custody_refuses_a_stale_revision_and_an_invalid_date(owner, route):
    saved = {"source": "A reader", "received": "2026-05-03", "checker": ""}
    assert owner.put(f"{route}/custody", json=saved | {"revision": 0}).json() == {"revision": 1}
    conflict = owner.put(f"{route}/custody", json={"revision": 0, "source": "Another tab"})
    assert (conflict.status_code, conflict.json()["current"]) == (409, saved | {"revision": 1})
    assert owner.put(f"{route}/custody", json={"received": "2026-02-30"}).status_code == 422


def test_body_limit_exempts_only_uploads(owner, route):
    content = bytes(21 * 10**6)
    response = owner.put(f"{route}/notes", content=iter([content]), headers={"content-type": "application/json"})
    assert (response.status_code, response.json()["detail"]) == (413, "The request is larger than the limit of 20 MB.")
    added = owner.post("/api/clips?name=zeros", content=content).json()
    assert added["sha256"] == hashlib.sha256(content).hexdigest()
    owner.delete(f"/api/clips/{added['id']}").raise_for_status()


def test_delete_clip_removes_every_copy(app, tmp_path):
    client, source = connect_visitor(app), write_clip(tmp_path / "clip.mkv")
    route = add_clip(client, source, "whistleblower.mkv")
    client.put(f"{route}/edits", json={"revision": 0, "segments": [SEGMENT]}).raise_for_status()
    client.get(f"{route}/export.json").raise_for_status()

    markers = b"whistleblower", source.read_bytes(), route.rpartition("/")[2].encode()
    assert find_files_containing(app, *markers)
    client.delete(route).raise_for_status()
    assert (find_files_containing(app, *markers), client.get(route).status_code) == ([], 404)
