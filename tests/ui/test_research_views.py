"""Comparing systems and checkpoints on the Research page, in a real browser, with stored outputs in place of a run."""

import csv
import json

import numpy as np
import pytest
from playwright.sync_api import expect

from deepfake_loc.evaluation.study import Study
from deepfake_loc.store import Store
from deepfake_loc.store.research import ResearchFiles
from deepfake_loc.timeline import Segment
from tests.figures.synthetic_inside import build_synthetic_inside
from tests.ui.steps import choose_file, click_button, download_file, wait_until_drawn
from tests.ui.threaded_app import serve_in_thread

SYSTEM = "=theirs_1"


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """The app with 22 clips without media, each fake from 1 to 4 s. SYSTEM misses the last N / 10 s of N.wav."""
    directory = tmp_path_factory.mktemp("research")
    names = [f"{number}.wav" for number in range(1, 23)]
    entries = [{"file": name, "duration": 5, "fake_segments": [[1, 4]]} for name in names]
    (directory / "labels.json").write_text(json.dumps(entries))
    scores = {name: np.isin(range(50), range(10, 39 - index)) * 0.8 for index, name in enumerate(names)}
    np.savez(directory / "scores.npz", rate=10, classes="fake", **scores)
    study = Study.read(directory / "labels.json", {SYSTEM: directory / "scores.npz"})
    with serve_in_thread(Store(directory / "project"), study=study) as served_app:
        yield served_app


def test_metrics_are_exported_and_errors_are_stepped_through_past_the_listed_ones(app, context):
    page = context.new_page()
    page.goto(f"{app.url}/research#threshold=0.7")
    rows = list(csv.DictReader(download_file(page, "CSV").read_text("utf-8-sig").splitlines()))
    assert (rows[0]["system"], rows[0]["metric"]) == (f"'{SYSTEM}", "AP@0.5")
    assert "=theirs\\_1 & " in download_file(page, "LaTeX").read_text()

    page.get_by_role("table", name="Worst errors").get_by_role("link").last.click()
    navigation = page.get_by_role("navigation", name="Worst errors")
    expect(navigation).to_contain_text(f"Error 20 of 22 for {SYSTEM}: 0.30 s missed")
    expect(page.get_by_role("table", name=f"Findings of {SYSTEM}").get_by_role("cell")).to_have_text(
        ["0:01.00 – 0:03.70", "0.800", "0.90"]  # noqa: RUF001
    )
    click_button(page, "Next error")
    expect(navigation).to_contain_text("Error 21 of 22")
    page.keyboard.press("n")
    expect(page.get_by_role("button", name="Next error")).to_be_disabled()
    click_button(page, "Previous error")
    expect(page.locator(".clip-title h1")).to_have_text("2.wav")
    page.get_by_role("link", name="Back").click()
    expect(page.get_by_label("Threshold of other systems")).to_have_value("0.7")


def test_overlay_and_added_frame_scores_are_drawn_and_a_bookmark_restores_the_view(app, context, tmp_path):
    page = context.new_page()
    clip_id = context.request.post(f"{app.url}/api/clips?name=a.wav", data=b"audio").json()["id"]
    clip = app.store.get_clip(clip_id)
    app.store.save_result(clip, "preview", {"duration": 7, "has_audio": False, "has_video": False})
    files = ResearchFiles(clip)
    files.save("a", build_synthetic_inside(7, [Segment(2.4, 3.4)]))
    files.save("b", build_synthetic_inside(7, [Segment(5, 6)], seed=1))
    files.set_checkpoints({"Shipped": "a", "<i>Tuned</i>": "b"})
    files.set_truth([Segment(2.4, 4.4)])
    page.goto(f"{app.url}/research#clip={clip_id}")
    decoded_cells = page.get_by_role("table", name="Decoded spans").get_by_role("cell")
    expect(decoded_cells.nth(2)).to_have_text("0.50")

    genuine_probabilities = np.where(np.isin(range(349), range(120, 220)), 0.1, 0.95)
    np.save(tmp_path / "theirs.npy", genuine_probabilities)
    choose_file(page, "Add predictions", tmp_path / "theirs.npy")
    page.get_by_label("Frames per second").fill("25")
    page.get_by_label("Polarity").select_option("real")
    click_button(page, "Import")
    expect(page.locator(".import-status")).to_contain_text("which would be 49.9 per second")
    page.get_by_label("Frames per second").fill("50")
    click_button(page, "Import")
    expect(page.get_by_role("table", name="Findings of theirs.npy")).to_contain_text("0.9001.00")
    wait_until_drawn(page, "theirs.npy")

    with page.expect_response(lambda response: "/arrays/b/hbmnet.fused.start" in response.url and response.ok):
        page.get_by_label("Overlay").select_option("<i>Tuned</i>")
    assert b"Tuned" in download_file(page, "Overlay SVG").read_bytes()
    page.get_by_role("slider", name="Threshold").fill("0.3")
    click_button(page, "Zoom in")
    page.wait_for_function("location.hash.includes('end=3.500')")
    with page.expect_request(lambda request: "checkpoints/b/spans?start=0&end=3.5&threshold=0.3" in request.url):
        page.reload()
    expect(page.locator(".lane", has_text="Start").locator(".legend-item")).to_have_text(["Shipped", "<i>Tuned</i>"])
