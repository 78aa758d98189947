"""A researcher goes from a data set's scores to the inside of its worst error, in the real app with the real models."""

import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from deepfake_loc.examples import EXAMPLES
from tests.ui import steps
from tests.ui.conftest import TIMEOUT_MS

CLIPS = {example.path.name: example.path for example in EXAMPLES}
SYSTEM = "<i>Theirs</i>"


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    directory = tmp_path_factory.mktemp("research")
    shutil.copy(CLIPS["reading-voice.flac"], directory / "here.flac")
    spans = {"here.flac": [[2.32, 3.48]], "absent.flac": [[1, 2]], "genuine.flac": []}
    entries = [{"file": name, "duration": 7, "fake_segments": fakes} for name, fakes in spans.items()]
    (directory / "labels.json").write_text(json.dumps(entries))
    (directory / "theirs.json").write_text(json.dumps({"here.flac": [[0.6, 5, 6]], "absent.flac": [[0.9, 1, 1.9]]}))
    options = [
        "--project",
        directory / "project",
        "--dataset",
        directory,
        "--predictions",
        f"{SYSTEM}={directory}/theirs.json",
    ]
    command = [sys.executable, "-m", "deepfake_loc", "app", "--no-browser", "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield SimpleNamespace(url=re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0])
        finally:
            process.terminate()


def test_worst_error_opens_with_maps_lanes_and_sliders(app, context):
    page = context.new_page()
    page.goto(f"{app.url}/research")
    expect(page.get_by_role("row").filter(has_text="AP@0.5")).to_contain_text("50.00")
    expect(page.get_by_role("figure", name="Detection error trade-off")).to_contain_text(SYSTEM)
    errors = page.get_by_role("table", name="Worst errors").get_by_role("link")
    expect(errors).to_have_text(["here.flac", "absent.flac"])

    errors.last.click()
    steps.wait_until_drawn(page, SYSTEM)
    page.get_by_role("link", name="Back").click()
    errors.first.click()
    maps = page.get_by_role("figure", name="Boundary-matching maps")
    expect(maps).to_contain_text("Target", timeout=3 * TIMEOUT_MS)  # the worker first has to load the models
    for lane in "Truth", SYSTEM, "Start", "Audio branch", "Boundaries", "Frame-rate artifact", "Before the PRN":
        steps.wait_until_drawn(page, lane)

    expect(page.locator(".unexamined")).to_have_text("Video has no verdict. There is no video.")

    target = maps.locator(".nsewdrag").last
    box = target.bounding_box()
    target.hover(position={"x": box["width"] * 2.32 / 7.1, "y": box["height"] * (1 - 1.14 / 2.4)}, force=True)
    expect(maps.locator(".hovertext")).to_contain_text(re.compile(r"Confidence.*start.*end.*content.*Target (1|0\.9)"))

    write_requests = []
    page.on("request", lambda request: request.method != "GET" and write_requests.append(request.url))
    decoded = page.get_by_role("table", name="Decoded spans")
    for threshold, count in ("1", "0 spans"), ("0", "100 spans"):
        page.get_by_role("slider", name="Threshold").fill(threshold)
        expect(decoded).to_contain_text(re.compile(f"^{count}"))
    assert not write_requests
    assert b"After eq. 9" in steps.download_file(page, "Maps SVG").read_bytes()


@pytest.fixture
def clip_page(app, context):
    """A page on which the data set's here.flac is open, with the models' outputs loaded."""
    page = context.new_page()
    page.goto(f"{app.url}/research")
    page.get_by_role("table", name="Worst errors").get_by_role("link", name="here.flac").click()
    expect(page.get_by_role("table", name="Decoded spans")).to_be_visible(timeout=3 * TIMEOUT_MS)
    return page


def test_imports_ask_for_labels_and_time_unit_and_keep_earlier_lanes(clip_page, tmp_path):
    page, status = clip_page, clip_page.locator(".import-status")
    (truth_path := tmp_path / "truth.csv").write_text("start,end,label\n1000,2000,zap\n3000,4000,zip\n5000,6000,zap\n")
    steps.choose_file(page, "Add truth", truth_path)
    steps.click_button(page, "Import")  # refused by the form, as nothing is preselected
    page.get_by_label("Meaning of zap").select_option("Fake")
    page.get_by_label("Meaning of zip").select_option("Genuine")
    steps.click_button(page, "Import")
    page.get_by_label("Time units per second").fill("1000")
    steps.click_button(page, "Import")
    expect(page.locator(".clip-header")).to_contain_text("truth: 2 fake spans")

    for end_seconds, lane_name in (3, "prediction.json"), (4, "prediction.json (2)"):
        (tmp_path / "prediction.json").write_text(json.dumps({"here.flac": [[0.9, 1, end_seconds]]}))
        steps.choose_file(page, "Add predictions", tmp_path / "prediction.json")
        expect(status).to_have_text(f"Added as the lane “{lane_name}”.")
    for lane_name in "prediction.json", "prediction.json (2)":
        steps.wait_until_drawn(page, lane_name)
    steps.click_button(page, "Clear added")
    expect(page.locator(".clip-header")).to_contain_text("truth: 1 fake span")
    expect(page.locator('canvas[aria-label^="prediction.json"]')).to_have_count(0)
    steps.wait_until_drawn(page, SYSTEM)


def test_shortcuts_work_while_a_list_has_the_focus(clip_page):
    clip_page.get_by_label("Branch of HBMNet").focus()
    clip_page.keyboard.press("Space")
    clip_page.wait_for_function(f"{steps.PLAYER}.currentTime > 0")
