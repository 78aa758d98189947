"""From a file to a saved report, in a real browser. The `page` fixture fails on a request to any other host."""

import hashlib
import re
import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.audio import read_audio
from deepfake_loc.timeline import Segment
from tests.media.synthetic import write_clip
from tests.ui import steps
from tests.ui.steps import PLAYER, choose_file, click_button, download_file, wait_for_result

MARKUP = '<img src=x onerror="throw 1">'
READING = next(example.path for example in EXAMPLES if example.path.name == "reading.flac")
BOTH_PLAYERS = "[...document.querySelectorAll('.side-by-side audio')]"


@pytest.fixture(scope="module")
def viewport():
    return steps.LAPTOP_VIEWPORT


def open_offline(page, report, directory):
    """Open the file `report` in an offline page. Return the page and the list of URLs that it requests."""
    (path := directory / "report.html").write_bytes(report.read_bytes())
    reader, requests = page.context.browser.new_page(offline=True), []
    reader.on("request", lambda request: request.url.startswith("data:") or requests.append(request.url))
    reader.goto(path.as_uri())
    return reader, requests


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        ("IMG_0001.mov", {"size": (128, 224), "turns": 1, "rate": 44_100}, [128, 224]),
        ("PTT-0001.opus", {"video": None, "audio": "libopus"}, [None, None]),
    ],
)
def test_report_opens_offline_for_portrait_video_and_voice_note(app, page, tmp_path, name, options, size):
    choose_file(page, "Choose a file", clip := write_clip(tmp_path / name, **options), MARKUP + name)
    steps.replace_findings(app, page, [Segment(0.9, 1.3, 0.99)])
    expect(page.locator(".record")).to_contain_text(digest := hashlib.sha256(clip.read_bytes()).hexdigest())
    reader, requests = open_offline(page, download_file(page, "Save report"), tmp_path)
    expect(reader.locator("h1")).to_have_text(MARKUP + name)
    expect(reader.locator("#provenance")).to_contain_text(digest)
    excerpt = "document.querySelector('video, audio')"
    reader.evaluate(f"{excerpt}.muted = true, {excerpt}.play()")
    assert reader.evaluate(f"[{excerpt}.videoWidth, {excerpt}.videoHeight]") == size
    assert reader.evaluate(f"{excerpt}.duration") == pytest.approx(2, abs=0.15) and requests == [reader.url]
    reader.close()


def test_transcript_download_failure_keeps_summary(page, tmp_path):
    speech = read_audio(READING)  # the model is downloaded only for a clip with speech
    choose_file(
        page, "Choose a file", write_clip(tmp_path / "memo.aif", video=None, audio="pcm_s16be", waveform=speech)
    )
    wait_for_result(page)
    steps.open_tab(page, "Words")
    expect(page.locator(".transcript")).to_contain_text("from huggingface.co")
    assert "transcript" not in page.request.get(page.url.replace("#", "api/clips/")).json()["jobs"]
    click_button(page, "Download and transcribe")
    expect(page.locator(".transcript .error")).to_contain_text("could not be downloaded")
    expect(page.locator(".answer h2")).to_be_visible()
    expect(page.locator(".job-failure")).to_be_hidden()
    click_button(page, "Half speed")
    click_button(page, "Play or pause")
    page.wait_for_function(f"{PLAYER}.currentTime > 0.2 && {PLAYER}.playbackRate === 0.5")


def test_comparison_plays_in_sync_and_delete_removes_all_files(app, page, tmp_path):
    speech = read_audio(READING)
    cut = np.concatenate([speech[:40_000], speech[56_000:]])  # 2.5 to 3.5 s are gone
    choose_file(
        page, "Choose a file", clip := write_clip(tmp_path / "cut.flac", video=None, audio="flac", waveform=cut)
    )
    wait_for_result(page)
    clip_id = page.url.partition("#")[2]
    (tmp_path / "notes.txt").write_text("Not a clip.\n" * 99)
    choose_file(page, "Compare with an original", tmp_path / "notes.txt")
    expect(page.locator(".comparison")).to_contain_text(re.compile(r"could not be compared.*notes\.txt"))
    choose_file(page, "Compare with an original", READING, f"informant {MARKUP}.flac")
    expect(page.locator(".differences li")).to_contain_text(["Audio removed"])
    expect(page.locator(".answer.differs h2")).to_contain_text("It differs from the original in 1 place")
    expect(page.locator(".answer .compared")).to_have_count(0)
    assert page.locator(".comparison").bounding_box()["y"] < page.locator(".timeline").bounding_box()["y"]
    expect(page.locator(".summary-details")).not_to_contain_text("A plain cut")
    expect(page.locator(".comparison footer")).to_contain_text(MARKUP)

    page.wait_for_function(f"{BOTH_PLAYERS}.every((player) => player.readyState)")
    page.locator(".difference").first.click()
    page.wait_for_function(
        f"{BOTH_PLAYERS}[0].paused && {BOTH_PLAYERS}[0].currentTime > 3.3 && !{BOTH_PLAYERS}[1].seeking"
    )
    clip_seconds, original_seconds = page.evaluate(f"{BOTH_PLAYERS}.map((player) => player.currentTime)")
    assert original_seconds - clip_seconds == pytest.approx(1, abs=0.06)
    assert page.evaluate(f"{BOTH_PLAYERS}.map((player) => player.muted)") == [False, True]

    expect(page.locator(".progress:visible")).to_have_count(0)
    choose_file(page, "Compare with an original", tmp_path / "notes.txt")
    expect(page.locator(".comparison .error")).to_contain_text(re.compile(r"not used.*informant.*notes\.txt"))
    expect(page.locator(".answer.differs h2")).to_be_visible()
    expect(page.locator(".differences li")).to_have_count(1)

    steps.open_tab(page, "Notes")
    page.context.set_offline(True)
    with page.expect_event("requestfailed", lambda request: request.url.endswith("/notes")):
        page.get_by_label("Your notes").fill(f"whistleblower {MARKUP}")
    page.context.set_offline(False)
    expect(page.locator(".user-notes .saved")).to_have_text("Saved")
    with zipfile.ZipFile(download_file(page, "Report and excerpts (.zip)")) as archive:
        assert {"difference-1.m4a", "original-1.m4a", "timeline.png"} < set(archive.namelist())
        assert b"whistleblower &lt;img" in archive.read("report.html")
    page.reload()
    expect(page.get_by_label("Your notes")).to_have_value(f"whistleblower {MARKUP}")
    expect(page.locator(".differences li")).to_have_count(1)

    markers = b"whistleblower", b"informant", b"notes.txt", clip.read_bytes(), clip_id.encode()
    assert steps.find_files_containing(app, *markers)
    page.once("dialog", lambda dialog: dialog.accept())
    click_button(page, "Delete")
    expect(page.locator(".drop")).to_be_visible()
    assert steps.find_files_containing(app, *markers) == []


def test_report_waits_for_an_uploading_original_and_headline_follows_its_comparison(page, tmp_path):
    speech = read_audio(READING)
    cut = np.concatenate([speech[:48_000], speech[64_000:]])
    choose_file(page, "Choose a file", write_clip(tmp_path / "cut.flac", video=None, audio="flac", waveform=cut))
    wait_for_result(page)
    headline, icon = page.locator(".answer h2"), page.locator(".answer h2 path")
    model_headline, model_icon = headline.inner_text(), icon.get_attribute("d")
    expect(page.locator(".summary-details")).to_contain_text("A plain cut")
    held_routes = []
    page.route("**/original?*", lambda route: held_routes.append(route), times=1)
    with page.expect_request("**/original?*"):
        choose_file(page, "Compare with an original", READING)
    with page.expect_download() as download:
        click_button(page, "Save report")
        expect(page.get_by_role("button", name="Save report")).to_be_disabled()
        page.request.get(page.url.replace("#", "api/clips/"))  # a round trip, in which a report could have started
        held_routes[0].continue_()
    assert "It differs from the original" in download.value.path().read_text("utf-8")
    expect(headline).to_contain_text("It differs from the original")
    assert icon.get_attribute("d") != model_icon
    expect(page.locator(".progress:visible")).to_have_count(0)
    click_button(page, "Remove it now")
    expect(headline).to_have_text(model_headline)
    expect(page.locator(".answer.differs, .comparison:visible")).to_have_count(0)
    assert icon.get_attribute("d") == model_icon


def test_original_upload_shows_progress_and_cancels(app, page, tmp_path):
    choose_file(page, "Choose a file", write_clip(tmp_path / "note.opus", video=None, audio="libopus"))
    wait_for_result(page)
    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 20_000}
    page.context.new_cdp_session(page).send("Network.emulateNetworkConditions", slow)
    (tmp_path / "tape.wav").write_bytes(b"withdrawn" * 200_000)
    choose_file(page, "Compare with an original", tmp_path / "tape.wav")
    upload_progress = page.locator(".progress", has_text="Adding tape.wav")
    page.wait_for_function("(bar) => bar.value > 0", arg=upload_progress.locator("progress").element_handle())
    with page.expect_event("requestfailed"):
        upload_progress.get_by_role("button", name="Cancel").click()
    expect(upload_progress).to_be_hidden()
    assert page.request.get(page.url.replace("#", "api/clips/") + "/original").json() is None
    assert not any(page.locator(".error").all_inner_texts())


def test_long_mkv_shows_progress_and_cancels(page, tmp_path):
    """One frame a minute, which takes no time to write and as long as any hour to convert."""
    choose_file(page, "Choose a file", write_clip(tmp_path / "long.mkv", audio=None, numbers=range(0, 90_000, 1500)))
    expect(page.locator(".body .progress").first).to_contain_text(" of 59:")
    click_button(page, "Cancel")
    expect(page.locator(".job-failure")).to_contain_text("cancelled")
