"""The app as a Space runs it: from the assembled directory, in public mode, with every socket call logged."""

import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from deepfake_loc.analysis.transcript import download_model, is_downloaded
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.store import Store
from deepfake_loc.timeline import Segment
from deepfake_loc.ui.routes.public import LIMITS
from spaces.assemble import assemble_space
from tests.media.synthetic import write_clip
from tests.ui import steps
from tests.ui.steps import PLAYER, choose_file
from tests.ui.test_routes import add_clip, connect_visitor, wait_for_jobs

WHISPER_MODEL = "openai/whisper-tiny"
EXAMPLE_PATHS = {example.path.name: example.path for example in EXAMPLES}
# Python runs this at the start of each of the app's processes. Where there is strace, it sees native code too.
SOCKET_LOGGER = """
import sys

def log_socket_call(event, values):
    if event.startswith("socket.") and event not in ("socket.__new__", "socket.gethostname"):
        with open({log!r}, "a") as log:
            print(event, values, file=log)

sys.addaudithook(log_socket_call)
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    space, project, temp, log_directory = map(tmp_path_factory.mktemp, ("space", "project", "temp", "log_directory"))
    assemble_space(space)
    if not is_downloaded(WHISPER_MODEL):  # as the Space's preload_from_hub does
        download_model(WHISPER_MODEL)
    (log_directory / "sitecustomize.py").write_text(SOCKET_LOGGER.format(log=str(log_directory / "python.log")))
    tracer = [
        "strace",
        "-Df",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "bind,connect,sendto,sendmmsg",
        "-s0",
        "-o",
        log_directory / "os.log",
    ]
    if not shutil.which("strace") or subprocess.run([*tracer, "true"]).returncode:
        tracer = []
    settings = {
        "GRADIO_SERVER_PORT": "0",
        "TMPDIR": temp,
        "PYTHONPATH": log_directory,
        "DEEPFAKE_LOC_WHISPER": WHISPER_MODEL,
    }
    inherited = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}  # the app must set these
    command = [*tracer, sys.executable, "space.py", "--no-browser", "--project", project]
    with subprocess.Popen(command, cwd=space, env=inherited | settings, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
            assert address, "the app did not start"
            yield SimpleNamespace(url=address[0], project=project, temp=temp, log_directory=log_directory)
        finally:
            process.terminate()


def test_space_requirements_resolve_with_those_that_spaces_adds(tmp_path):
    """Spaces installs requirements.txt and its own pins in one pip call. Packages that are installed are reused."""
    assemble_space(tmp_path)
    sdk_version = re.search(r"^sdk_version: (.+)$", (tmp_path / "README.md").read_text("utf-8"), re.MULTILINE)[1]
    lines = (tmp_path / "requirements.txt").read_text("utf-8").splitlines()
    requirements = [line for line in lines if not line.startswith("--extra-index-url")]
    added_by_spaces = [f"gradio[oauth,mcp]=={sdk_version}", "uvicorn>=0.14.0", "websockets>=10.4", "spaces"]
    command = [sys.executable, "-m", "pip", "install", "--dry-run", "--quiet", *requirements, *added_by_spaces]
    pip = subprocess.run(command, capture_output=True, text=True)
    assert pip.returncode == 0, pip.stderr


def test_assemble_replaces_only_an_earlier_assembly(tmp_path):
    (tmp_path / "README.md").write_text("My own project")
    with pytest.raises(FileExistsError, match=r"README\.md"):
        assemble_space(tmp_path)
    assemble_space(space := tmp_path / "space")
    (stale_module := space / "deepfake_loc/cli/stale.py").touch()
    assemble_space(space)
    assert not stale_module.exists() and (tmp_path / "README.md").read_text() == "My own project"


def test_space_serves_transcript_comparison_and_report_on_a_phone_without_outbound_sockets(app, page):
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator(".drop")).to_contain_text("deleted after 60 minutes")
    choose_file(page, "Choose a file", EXAMPLE_PATHS["reading-voice.flac"])
    steps.replace_findings(app, page, [Segment(3.0, 3.3, 0.99)])
    expect(page.locator("header.clip")).to_contain_text("deleted from this server at")
    choose_file(page, "Compare with an original", EXAMPLE_PATHS["reading.flac"])
    report = steps.download_file(page, "Save report").read_text("utf-8")  # it waits for both
    assert "<mark>consider</mark>" in report and "Audio replaced" in report

    expect(page.locator(".words mark")).to_have_text("consider")
    expect(page.locator(".finding q")).to_have_text("consider")
    steps.wait_until_drawn(page, "Words")
    page.locator(".words mark").click()
    page.wait_for_function(f"{PLAYER}.paused && Math.abs({PLAYER}.currentTime - 3.5) < 0.2")
    steps.show_detail(page)
    expect(page.locator(".map .cells")).to_be_visible()
    page.wait_for_function("document.querySelector('.dfl').scrollWidth <= 360")

    for log in app.log_directory.glob("*.log"):
        calls = [line for line in log.read_text().splitlines() if re.search(r"AF_INET|^socket\.", line)]
        assert any("bind" in line and "127.0.0.1" in line for line in calls), "the log misses the app's own socket"
        assert [line for line in calls if not re.search(r"bind.*(127\.0\.0\.1|::1)", line)] == []
    assert (app.log_directory / "python.log").exists()


def test_space_limits_size_and_duration_even_without_a_stated_duration(app, tmp_path):
    client, chunk = connect_visitor(app), bytes(10**6)
    response = client.post("/api/clips?name=big.wav", content=(chunk for _ in range(LIMITS.bytes // 10**6 + 1)))
    assert (response.status_code, client.get("/api/home").json()["clips"]) == (413, [])
    frames = range(0, 25 * (LIMITS.seconds + 20), 250)
    long = write_clip(tmp_path / "long.mkv", audio=None, numbers=frames, options={"live": "1"})
    route = "/api/clips/" + client.post("/api/clips?name=long.mkv", content=long.read_bytes()).json()["id"]
    messages = [job["message"] for job in wait_for_jobs(client, route).values()]
    assert [text.startswith("long.mkv is longer than this server's limit") for text in messages] == [True, True]


def test_space_limits_the_queue_per_visitor_and_in_total(app, tmp_path):
    store, client, queued_clips = Store(app.project), connect_visitor(app), []

    def upload_clip():
        return client.post("/api/clips?name=a.wav", content=np.random.default_rng().bytes(9))

    def fill_queue(owner, count):
        for _ in range(count):
            (tmp_path / "a").write_text(str(len(queued_clips)))
            queued_clips.append(store.add_clip(owner, tmp_path / "a"))
            store.queue.enqueue_job(queued_clips[-1].id, "a job that no worker takes")

    wait_for_jobs(client, "/api/clips/" + (first := upload_clip().json()["id"]))
    try:
        fill_queue(store.get_clip(first).owner, LIMITS.queued_each)
        assert "You have 2 clips in the queue" in upload_clip().json()["detail"]
        assert client.post(f"/api/clips/{first}/jobs/analysis").status_code == 429
        fill_queue("others", LIMITS.queued - LIMITS.queued_each)
        client = connect_visitor(app)
        assert "queue is full" in upload_clip().json()["detail"]
    finally:
        for clip in queued_clips:
            store.delete_clip(clip)
    assert upload_clip().status_code == 200


def test_space_gives_ten_concurrent_visitors_their_own_results(app, tmp_path):
    def analyze_as_visitor(number):
        samples = np.zeros(1600 * number)
        path = write_clip(tmp_path / f"{number}.wav", video=None, audio="pcm_s16le", waveform=samples)
        route = add_clip(client := connect_visitor(app), path, "clip.wav")
        return client.get(route).json()["results"]["analysis"]["media"]["duration"]

    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(analyze_as_visitor, range(1, 11))) == pytest.approx(np.arange(1, 11) / 10)


def test_space_deletes_expired_uploads_but_not_earlier_clips(app, tmp_path):
    store, client = Store(app.project), connect_visitor(app)
    earlier = store.add_clip("someone", write_clip(tmp_path / "earlier.mp4"))
    clip = store.get_clip(client.post("/api/clips?name=secret.mp4", content=b"A secret.").json()["id"])
    limits = store.get_results(clip)["limits"]
    assert limits["expires"] == pytest.approx(clip.added + LIMITS.kept_seconds, abs=60)
    assert connect_visitor(app).get(f"/api/clips/{clip.id}").status_code == 404
    store.save_result(clip, "limits", limits | {"expires": time.time()})
    deadline = time.monotonic() + 90
    while clip.directory.exists():
        assert time.monotonic() < deadline
        time.sleep(0.2)
    assert (steps.find_files_containing(app, b"secret.mp4", b"A secret."), earlier.media_path.exists()) == ([], True)
