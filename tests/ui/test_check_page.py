"""The Check page in a real browser, over the real models."""

import csv
import hashlib
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.container import probe_media
from deepfake_loc.timeline import Curve, Media, Segment, TrackReport
from tests.media.synthetic import write_clip
from tests.ui import steps
from tests.ui.steps import (
    PLAYER,
    SAVE_BANNER,
    SAVE_STATE,
    click_button,
    drag_on_track,
    export_json,
    upload_file,
    wait_for_result,
)

FRAME_ON_SCREEN = f"""(expected) => {{
    const context = new OffscreenCanvas(128, 64).getContext("2d");
    context.drawImage({PLAYER}, 0, 0, 128, 64);
    const bit = (index) => (context.getImageData(16 * index + 8, 16, 1, 1).data[1] > 127) << index;
    return [0, 1, 2, 3, 4, 5, 6, 7].reduce((number, index) => number + bit(index), 0) === expected;
}}"""
CROP_HAS_COLOR = """(expected) => {
    const canvas = document.querySelector(".face-crop canvas");
    const { data } = canvas.getContext("2d").getImageData(canvas.width / 2, canvas.height / 2, 1, 1);
    return [...expected, 255].every((level, channel) => Math.abs(data[channel] - level) < 50);
}"""
# Moves the pointer again at each poll, since the readout is empty until the lane's values have loaded.
READOUT_CONTAINS = """([canvas, offsetX, expected]) => {
    const { left, top } = canvas.getBoundingClientRect();
    canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: left + offsetX, clientY: top }));
    return document.querySelector(".readout:not([hidden])")?.textContent.includes(expected);
}"""


@pytest.fixture(scope="module")
def viewport():
    return steps.LAPTOP_VIEWPORT


MARKER_X_IS_NEAR = """(x) => {
    const { left, right } = document.querySelector(".map .marker").getBoundingClientRect();
    return left < x && x < right;
}"""


def export_spans(page):
    return [(row["start"], row["end"], row["track"]) for row in export_json(page)["segments"]]


def test_upload_shows_lanes_and_map_and_exports_dragged_segment(page):
    example = next(example for example in EXAMPLES if example.fakes and probe_media(example.path).has_video)
    name = '<img src=x onerror="throw 1"> #1, é.mp4'
    upload_file(page, example.path, name)
    wait_for_result(page)
    expect(page.locator(".demonstration")).to_contain_text(example.credit)
    assert "authentic" not in page.inner_text("body").lower()
    page.set_viewport_size({"width": 1366, "height": 650})  # what a browser leaves of a 1366 x 768 screen
    for lane in ("Video", "Audio", "Spectrogram", "Audio score", "Boundaries, both"):
        steps.wait_until_drawn(page, lane)
    for selector in (".key-error-rate", ".finding", ".player video", ".face-crop", ".map", ".lane:last-child"):
        expect(page.locator(selector).first).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollHeight") == 650
    expect(page.locator(".lane:last-child .legend-item")).to_have_text(["start", "end", "content"])
    expect(page.get_by_text("What to do next")).to_be_hidden()
    page.get_by_role("button", name="all error rates").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("wholly generated.*What to do next"))
    page.keyboard.press("Escape")

    steps.show_detail(page)
    for lane in ("Each face", "T3-Tracer", "Frame-rate artifact", "HBMNet, both"):
        steps.wait_until_drawn(page, lane)
    page.locator(".lane:last-child").scroll_into_view_if_needed()
    expect(page.locator(".lane.spans")).not_to_be_in_viewport()
    expect(page.locator(".lane.ruler")).to_be_in_viewport(ratio=0.99)
    click_button(page, "More curves")
    steps.clear_segments(page)

    expect(page.locator(".map .cells")).to_be_visible()
    plot = page.locator(".map .plot-area").bounding_box()
    page.mouse.click(plot["x"] + plot["width"] * 0.3, plot["y"] + plot["height"] * 0.5, delay=150)
    page.get_by_role("button", name="Add 0:").click()
    result = export_json(page)
    duration, (selected,) = result["media"]["duration"], result["segments"]
    assert (result["media"]["name"], result["media"]["sha256"]) == (
        name,
        hashlib.sha256(example.path.read_bytes()).hexdigest(),
    )
    assert (selected["start"], selected["end"] - selected["start"]) == pytest.approx((0.3 * duration, 1.2), abs=0.15)
    page.wait_for_function(f"{PLAYER}.paused && Math.abs({PLAYER}.currentTime - {selected['end']}) < 0.01")
    page.keyboard.press("Delete")

    drag_on_track(page, "audio", 0.2, 0.4)
    drag_on_track(page, "audio", 0.4, 0.6)
    ((start, end, track),) = dragged = export_spans(page)
    assert (start / duration, end / duration) == pytest.approx((0.2, 0.6), abs=0.003)
    assert (track, page.get_by_label("End, in seconds").input_value()) == ("audio", f"{end:.3f}")
    (row,) = csv.DictReader(steps.export_segments(page, "CSV").path().read_text("utf-8-sig").splitlines())
    assert (float(row["start"]), float(row["end"]), row["origin"]) == (start, end, "human")

    page.keyboard.press("Control+z")
    assert export_spans(page)[0][1] / duration == pytest.approx(0.4, abs=0.003)
    click_button(page, "Redo")
    steps.open_tab(page, "File")
    with page.expect_response("**/jobs/analysis"):
        click_button(page, "Analyse again")
    expect(page.locator(SAVE_STATE)).to_have_text("Saved")
    page.reload()
    wait_for_result(page)
    assert export_spans(page) == dragged

    page.get_by_role("link", name="Check another clip").click()
    expect(page.locator(".clips a")).to_have_text(name)
    assert name not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")


def test_delayed_mute_clip_steps_frames_and_saves_after_failure_and_conflict(page, tmp_path):
    upload_file(page, write_clip(tmp_path / "late.ts", audio=None, video_delay=5))
    wait_for_result(page)
    expect(page.locator(".answer h2")).to_have_text("Inconclusive")
    for _ in range(30):
        page.keyboard.press("ArrowRight")
    page.wait_for_function(FRAME_ON_SCREEN, arg=30)
    expect(page.locator(".clock")).to_have_text("0:01.22 / 0:02.00")

    other_page = page.context.new_page()
    other_page.route("**/edits", lambda route: route.abort(), times=1)
    other_page.goto(page.url)
    wait_for_result(other_page)
    steps.block_saves(page)
    drag_on_track(page, "visual", 0.1, 0.2)
    expect(page.locator(SAVE_STATE)).to_have_text("Not saved yet")
    drag_on_track(page, "visual", 0.15, 0.25)
    page.unroute("**/edits")
    expect(page.locator(SAVE_STATE)).to_have_text("Saved")

    drag_on_track(other_page, "visual", 0.7, 0.8)
    expect(other_page.locator(SAVE_BANNER)).to_contain_text("another tab")
    click_button(other_page, "Load theirs")
    expect(other_page.locator(SAVE_STATE)).to_have_text("Saved")
    assert export_spans(other_page)[0][:2] == pytest.approx((0.4, 0.6), abs=0.01)

    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("document.querySelector('.dfl').scrollWidth <= 360")
    assert page.locator(".transport").bounding_box()["height"] < 80  # two rows of controls
    page.locator(".lane.segments").evaluate("(lane) => lane.scrollIntoView()")
    expect(page.locator(".lane.ruler")).to_be_in_viewport()


def test_face_box_and_downsampled_map_use_exact_spans(app, page, tmp_path):
    upload_file(page, write_clip(tmp_path / "clip.mp4"))
    confidence = np.zeros((60, 90_000), np.float16)
    confidence[28:32, 44_901] = 1
    steps.replace_findings(
        app,
        page,
        [Segment(0.4, 0.8, 0.9, "visual", face=3), Segment(900, 900.08, 0.8, "audio")],
        media=Media("clip.mp4", "", 3600, has_audio=True, has_video=True),
        faces={3: Curve(25, np.tile(np.float32([[0.5], [0.25], [0.25], [0.5]]), 50))},
        maps={"hbmnet.audio": Curve(25, confidence)},
    )

    expect(page.locator(".map .cells")).to_be_visible()
    plot = page.locator(".map .plot-area").bounding_box()
    peak_x, middle_y = plot["x"] + plot["width"] * 1796.04 / 3600, plot["y"] + plot["height"] / 2
    page.mouse.move(peak_x, middle_y)
    expect(page.locator(".map .readout")).to_contain_text("Confidence up to 1.00")
    page.mouse.click(plot["x"] + plot["width"] * 1792 / 3600, middle_y, delay=150)
    expect(page.get_by_role("button", name="Add 29:56.04")).to_be_visible()
    marker = page.locator(".map .marker")
    page.wait_for_function(MARKER_X_IS_NEAR, arg=plot["x"] + plot["width"] * 0.44)  # zoomed in around the span
    page.keyboard.press("0")
    page.wait_for_function(MARKER_X_IS_NEAR, arg=peak_x)
    page.mouse.down()
    page.keyboard.press("Escape")  # the map changes during the click
    expect(marker).to_be_hidden()
    page.mouse.up()
    expect(page.get_by_role("button", name="Add 29:56.04")).to_be_visible()

    page.keyboard.press("0")
    drag_on_track(page, "audio", 0.255, 0.355)  # a segment far thinner than a pixel still has edges to hold
    (_, stretched) = export_json(page)["segments"]
    assert (stretched["start"], stretched["origin"], stretched["score"]) == (900, "human", None)
    assert stretched["end"] == pytest.approx(1260, abs=5)
    expect(page.locator(".finding").last).to_contain_text("15:00.00 \N{EN DASH} 15:00.08")
    click_button(page, "Undo")
    assert export_spans(page) == [(0.4, 0.8, "visual"), (900, 900.08, "audio")]

    expect(page.locator(".face")).to_have_count(0)
    page.get_by_role("button", name="Play this segment").first.click()
    page.wait_for_function(f"{PLAYER}.paused && Math.abs({PLAYER}.currentTime - 0.8) < 0.01")
    face, video = (page.locator(part).bounding_box() for part in (".face", ".player video"))
    assert (face["x"] - video["x"], face["height"]) == pytest.approx((video["width"] / 2, video["height"] / 2), abs=1)


def test_face_crop_follows_the_flagged_face_and_score_lane_reads_out_values(app, page, tmp_path):
    upload_file(page, write_clip(tmp_path / "clip.mp4"))
    # Face 1 lies in the bar of the frame number's lowest bit. Face 2 lies in the red half, and is flagged.
    boxes = {1: [0.04, 0.2, 0.04, 0.08], 2: [0.5, 0.7, 0.04, 0.08]}
    frame_scores = np.float32([0.25] * 10 + [0.95] * 10 + [0.85] * 10 + [np.nan] * 20)
    steps.replace_findings(
        app,
        page,
        [Segment(0.4, 0.8, 0.9, "visual", face=2)],
        faces={face_id: Curve(25, np.tile(np.float32(box)[:, None], 30)) for face_id, box in boxes.items()},
        scores={"visual": Curve(25, frame_scores), "audio": None},
        tracks={"visual": TrackReport("signs_found", "", 1.2, 0.8, {}, "")},
        unexamined=[],
        notes=["The file is truncated.", "A plain cut is not detected."],
    )
    expect(page.locator(".answer .limits li")).to_have_text(["The file is truncated."])
    caption, lane = page.locator(".face-crop figcaption"), page.locator("canvas[aria-label='Video score']")
    steps.wait_until_drawn(page, "Video score")

    def locate_time(seconds):
        return {"x": lane.bounding_box()["width"] * seconds / 2, "y": 10}

    lane.click(position=locate_time(0.62))  # frame 15
    expect(caption).to_have_text("Face 2 · in a finding")
    page.wait_for_function(CROP_HAS_COLOR, arg=[255, 0, 0])
    click_button(page, "Magnify face 1")
    expect(caption).to_have_text("Face 1")
    page.wait_for_function(CROP_HAS_COLOR, arg=[255, 255, 255])
    page.keyboard.press("ArrowRight")
    page.wait_for_function(CROP_HAS_COLOR, arg=[0, 0, 0])
    lane.click(position=locate_time(1.5))
    expect(caption).to_have_text("No face was examined here")

    for seconds, expected in (
        (0.2, "0.25Below"),
        (0.6, "0.95In a finding, which scored 0.90"),
        (1, "0.85Not a finding"),
    ):
        page.wait_for_function(READOUT_CONTAINS, arg=[lane.element_handle(), locate_time(seconds)["x"], expected])
    click_button(page, "How to read the timeline")
    expect(page.get_by_role("dialog")).to_contain_text("a peak above the line is not a finding by itself")
    click_button(page, "Close")

    lane.drag_to(lane, source_position=locate_time(1.5), target_position=locate_time(1))
    expect(page.get_by_role("button", name=re.compile(r"Add 0:0(1\.00|0\.99) . 0:01\.(50|49)"))).to_be_visible()
    click_button(page, "Full screen")
    page.wait_for_function("document.querySelector('.player').clientWidth === innerWidth")
    expect(page.locator(".lane.ruler")).to_be_in_viewport()


def test_bad_file_shows_error_and_recording_gets_result(page, tmp_path):
    (tmp_path / "notes.mp4").write_text("Not a clip.\n" * 99)
    upload_file(page, tmp_path / "notes.mp4")
    expect(page.locator(".job-failure")).to_contain_text("notes.mp4 is not an audio or video file")
    page.once("dialog", lambda dialog: dialog.accept())
    click_button(page, "Delete")
    click_button(page, "Record audio")
    expect(page.locator(".clips")).to_have_count(0)
    expect(page.locator(".recording")).not_to_have_text("Recording 0:00")
    click_button(page, "Stop and check")
    wait_for_result(page)
    page.wait_for_function(f"0.5 < {PLAYER}.duration && {PLAYER}.duration < Infinity")


def test_long_clip_plays_during_analysis_and_cancels(page, tmp_path):
    audio = np.resize(read_audio(EXAMPLES[0].path), 600 * 16_000)
    upload_file(page, write_clip(tmp_path / "long.flac", video=None, audio="flac", waveform=audio))
    steps.wait_until_drawn(page, "Audio")
    page.keyboard.press("Space")
    page.wait_for_function(f"{PLAYER}.currentTime > 0.2")
    click_button(page, "Cancel")
    expect(page.locator(".job-failure")).to_contain_text("Analysis cancelled")
    click_button(page, "Export JSON")
    expect(page.locator(".segment-list .error")).to_contain_text("nothing to export")


def test_notes_conflict_offers_choice_and_closed_clip_keeps_saving(page, tmp_path):
    upload_file(page, write_clip(tmp_path / "clip.flac", video=None, audio="flac"))
    wait_for_result(page)
    other_page = page.context.new_page()
    other_page.goto(clip_url := page.url)
    for tab in (page, other_page):
        steps.open_tab(tab, "Notes")
    expect(other_page.get_by_label("Your notes")).to_be_enabled()
    page.get_by_label("Your notes").fill("first")
    expect(page.locator(SAVE_STATE)).to_have_text("Saved")
    other_page.get_by_label("Your notes").fill("second")
    expect(other_page.locator(".saved")).to_have_text(["Not saved"] * 2)
    click_button(other_page, "Keep both")
    expect(other_page.locator(".saved")).to_have_text(["Saved"] * 2)
    other_page.close()

    steps.open_tab(page, "Segments")
    steps.clear_segments(page)
    steps.block_saves(page)
    drag_on_track(page, "audio", 0.1, 0.2)
    page.get_by_role("link", name="Check another clip").click()
    expect(page.locator(".clips .unsaved")).to_be_visible()
    expect(page.locator(SAVE_BANNER)).to_contain_text("Not saved: your labels on clip.flac")
    assert steps.is_unload_guarded(page)
    page.unroute("**/edits")
    expect(page.locator(".clips .unsaved")).to_be_hidden()
    assert not steps.is_unload_guarded(page) and steps.list_draft_keys(page) == []
    page.goto(clip_url)
    expect(page.get_by_label("Your notes")).to_have_value("first\n\nsecond")
    assert export_spans(page)[0][:2] == pytest.approx((0.2, 0.4), abs=0.02)


def test_double_click_on_record_releases_microphone_after_discard(page):
    page.evaluate("""() => {
        const openStream = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
        window.streams = [];
        navigator.mediaDevices.getUserMedia = (constraints) => streams[streams.push(openStream(constraints)) - 1];
    }""")
    page.get_by_role("button", name="Record audio").evaluate("(button) => [button.click(), button.click()]")
    click_button(page, "Discard")
    expect(page.get_by_role("button", name="Record audio")).to_be_visible()
    assert page.evaluate("async () => (await Promise.all(streams)).map((stream) => stream.active)") == [False]


def test_declaration_is_shown_apart_from_the_verdict(page, tmp_path):
    label = '{"Label": "1", "ContentProducer": "a studio"}'
    upload_file(page, write_clip(tmp_path / "a.mkv", video=None, prepare=lambda file: file.metadata.update(AIGC=label)))
    wait_for_result(page)
    declarations = page.locator(".declarations")
    expect(declarations).to_contain_text(re.compile("claim.*AIGC tag declares.*Anyone can"))
    assert declarations.bounding_box()["y"] == page.locator(".answer").bounding_box()["y"]
    assert page.locator(".dfl").text_content().count("AIGC tag declares") == 1
    expect(page.locator(".answer h2")).to_have_text("Inconclusive")  # a beep is not speech


def test_careless_input_loses_no_note_or_correction(page, tmp_path):
    upload_file(page, write_clip(tmp_path / "clip.flac", video=None, audio="flac"))
    wait_for_result(page)
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Add segment").dblclick()
    end_input, notes = page.get_by_label("End, in seconds"), page.get_by_label("Your notes")
    end_input.fill("1.25")
    page.go_back()  # with the typed time still in the focused field
    expect(page.locator(".drop")).to_be_visible()
    page.go_forward()
    expect(end_input).to_have_value("1.250")

    steps.open_tab(page, "Notes")
    notes.focus()
    page.keyboard.insert_text(pasted_text := "word " * 4001)  # past the server's limit
    expect(page.locator(SAVE_BANNER)).to_contain_text("20000 characters")
    steps.block_saves(page)
    steps.open_tab(page, "Segments")
    end_input.fill("1.5")
    page.reload(wait_until="commit")
    page.unroute("**/edits")
    expect(end_input).to_have_value("1.500")
    expect(notes).to_have_value(pasted_text)
    steps.open_tab(page, "Notes")
    notes.fill("shorter")
    steps.open_tab(page, "Segments")
    expect(page.locator(SAVE_STATE)).to_have_text("Saved")
    assert export_spans(page) == [(0, 1.5, "audio")]
