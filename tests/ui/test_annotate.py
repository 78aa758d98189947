"""The Annotate page in a real browser."""

import json
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from playwright.sync_api import expect

from deepfake_loc.annotation.team import Team
from deepfake_loc.store import DECISION, PROJECT_OWNER
from deepfake_loc.timeline import Segment
from tests.media.synthetic import find_beep_onset, write_clip
from tests.ui import steps
from tests.ui.annotate_steps import (
    ANNOTATOR,
    DRAWN_RANGE,
    SHOWN_FRAME,
    log_in,
    map_labels,
    open_clip,
    press_keys,
    read_saved_segments,
    read_saved_spans,
    wait_for_clip,
    wait_until_paused_at,
    write_long_mp3,
)
from tests.ui.steps import PLAYER, SAVE_BANNER, SAVE_STATE, click_button, drag_on_track, list_draft_keys
from tests.ui.workbench import FINDING, StubServer, add_analyzed_clip, make_stub_analysis


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    server = StubServer(tmp_path_factory.mktemp("project"))
    yield server
    server.kill()


@pytest.fixture(autouse=True)
def store(app):
    """An empty project for each test."""
    for clip in app.store.list_clips(PROJECT_OWNER):
        app.store.delete_clip(clip)
    Team(app.store).update_settings(ANNOTATOR, blind=False, threshold=None)
    return app.store


@pytest.fixture(scope="module")
def viewport():
    return steps.LAPTOP_VIEWPORT


@pytest.fixture(scope="module")
def shared_context(app, browser, viewport):
    context, errors = steps.open_monitored_context(app, browser, viewport)
    yield context, errors
    context.close()


@pytest.fixture
def page(app, shared_context):
    """A tab that tests take over from each other, since loading the page costs more than most tests do.

    A test that changes the tab itself, as by a log-in, a script or a playback preference, uses `context` instead.
    """
    context, errors = shared_context
    errors.clear()
    page = context.pages[0] if context.pages else context.new_page()
    yield page
    page.unroute_all()
    for other_page in context.pages[1:]:
        other_page.close()
    page.goto(f"{app.url}/annotate#tab=queue")
    expect(page.locator(".queue")).to_be_visible()
    page.evaluate("localStorage.clear()")
    if steps.is_unload_guarded(page):
        page.close()
    assert not errors


def test_queue_is_reviewed_and_exported_by_keyboard(app, page, store, tmp_path):
    for number in range(10):
        write_clip(tmp_path / f"clip-{number}.mp4", numbers=range(50 - number))
    page.goto(f"{app.url}/annotate")
    page.get_by_label("Or a folder's path").press_sequentially(f"{tmp_path}\n")
    expect(page.get_by_role("cell", name="0.90")).to_have_count(10)
    press_keys(page, "Escape Enter")
    keys_per_clip = ["Enter"] * 5 + ["x Enter", "2", "3", "r r Shift+q Enter", "t 1"]
    for number, key_names in enumerate(keys_per_clip):
        wait_for_clip(page, f"clip-{number}.mp4")
        page.wait_for_function(f"{PLAYER}.played.length")  # the proposal plays by itself
        press_keys(page, key_names)
    expect(page.locator(".queue header")).to_contain_text("10 of 10 clips reviewed")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export final labels").press("Space")
    expect(page.locator(".task-status").last).to_have_text("9 clips exported. Left out, unsure: 1.")
    exported = [
        [(row["start"], row["end"], row["track"], row["origin"], row["author"]) for row in clip["segments"]]
        for clip in json.loads(download.value.path().read_bytes())["clips"]
    ]
    corrected = [[(0.39, 0.88, "audio", "human", ANNOTATOR)], [(0.4, 0.8, "visual", "human", ANNOTATOR)]]
    assert exported == [[(0.4, 0.8, "audio", "model", ANNOTATOR)]] * 5 + [[], [], *corrected]

    page.get_by_role("combobox", name="Status").select_option("no_fake")
    click_button(page, "Clip")
    click_button(page, "Clip")
    page.reload()
    expect(page.locator(".queue tbody a")).to_have_text(["clip-6.mp4", "clip-5.mp4"])


def test_project_panels_add_label_and_remove_clips(app, page, store, tmp_path):
    (directory := tmp_path / "batch" / "day1").mkdir(parents=True)
    write_clip(directory / "a.mp4")
    (directory / "notes.txt").write_text("Not a clip.")
    (labels := tmp_path / "labels.csv").write_text("file,start,end\nday1/a.mp4,0.5,1\nelsewhere.mp4,0,1\n")
    page.goto(f"{app.url}/annotate")
    page.get_by_label("Folder to add").set_input_files(directory.parent)
    expect(page.locator(".queue tbody a")).to_have_text(["day1/a.mp4"])
    expect(page.locator(".skipped li")).to_have_text(["day1/notes.txt: a text file"])
    page.get_by_label("Clips to add").set_input_files({"name": "<img src=x>.mp4", "mimeType": "", "buffer": b"junk"})
    expect(page.get_by_role("row", name="<img src=x>.mp4")).to_contain_text("Failed")
    page.get_by_label("Label file for the project").set_input_files(labels)
    expect(page.locator(".task-status").last).to_contain_text("Labels imported for 1 clip. Not in this project: 1.")
    page.get_by_role("link", name="<img").click()
    expect(page.locator(".review")).to_contain_text("not an audio or video file")
    press_keys(page, "PageUp")
    expect(page.locator(".rows")).to_contain_text("Imported")


def test_queue_skips_unreadable_file(app, page, store, tmp_path):
    (tmp_path / "broken.mp4").write_text("Not a clip.")
    broken = store.add_clip(PROJECT_OWNER, tmp_path / "broken.mp4")
    with store.transaction():
        store.queue.enqueue_job(broken.id, "analysis")
        store.queue.end_job(broken.id, "analysis", "failed", "It cannot be decoded.")
    add_analyzed_clip(store, write_clip(tmp_path / "fine.mp4"), FINDING)
    page.goto(f"{app.url}/annotate")
    expect(page.get_by_role("cell", name="Failed")).to_be_visible()
    press_keys(page, "Enter")
    wait_for_clip(page, "fine.mp4")


def test_late_queue_response_keeps_open_clip_index(app, context, store, tmp_path):
    page = context.new_page()
    for name, frames in (("a.mp4", 30), ("b.mp4", 40), ("c.mp4", 50)):
        add_analyzed_clip(store, write_clip(tmp_path / name, numbers=range(frames)), FINDING)
    page.clock.install()
    page.goto(f"{app.url}/annotate#sort=name")
    expect(page.get_by_role("link", name="b.mp4")).to_be_visible()
    held_routes = []
    page.route("**/project/queue", lambda route: held_routes.append(route))
    with page.expect_request("**/project/queue"):
        page.clock.fast_forward(11_000)
    page.get_by_role("link", name="b.mp4").click()
    wait_for_clip(page, "b.mp4")
    with page.expect_request_finished(lambda request: request.url.endswith("project/queue")):
        held_routes[0].continue_()
    page.wait_for_timeout(200)
    press_keys(page, "PageDown")
    wait_for_clip(page, "c.mp4")


def test_review_plays_each_proposal_in_turn(app, page, store, tmp_path):
    findings = [Segment(n / 2 + 0.4, n / 2 + 0.5, 0.9, id=f"m{n}") for n in range(10)]
    clip = add_analyzed_clip(
        store, write_clip(tmp_path / "a.mp4", video=None, waveform=np.zeros(6 * 16_000)), *findings
    )
    page.goto(f"{app.url}/annotate")
    expect(page.get_by_role("link", name="a.mp4")).to_be_visible()
    press_keys(page, "Enter")
    for number, finding in enumerate(findings):
        wait_until_paused_at(page, finding.end + 0.3)
        press_keys(page, "x" if number % 2 else "Enter")
    assert read_saved_segments(app, page, clip) == [replace(finding, author=ANNOTATOR) for finding in findings[::2]]


def test_shortcuts_edit_segments_except_while_typing(app, context, store, tmp_path):
    page = context.new_page()
    open_clip(app, page, clip := add_analyzed_clip(store, write_clip(tmp_path / "a.mp4"), FINDING))
    press_keys(page, "g Home" + " ArrowRight" * 15 + " s")
    assert read_saved_spans(app, page, clip) == [(0.4, 0.6), (0.6, 0.8)]
    press_keys(page, "m f Shift+e c")
    page.keyboard.type("<b>x 1 s</b>\n")
    press_keys(page, "Shift+c")
    page.keyboard.type("2 noisy")
    press_keys(page, "Escape")
    assert [(s.start, s.end, s.note) for s in read_saved_segments(app, page, clip)] == [(0.44, 0.83, "<b>x 1 s</b>")]
    assert store.edits.read(clip.id, ANNOTATOR).note == "2 noisy"
    press_keys(page, "y")
    press_keys(page, "0 . 1 2 5 Tab 0 . 2 5 Enter")
    row = page.get_by_role("table", name="Segments").get_by_role("row").last
    expect(row).to_contain_text("Model, corrected by you")
    with page.expect_response("**/peaks"):
        press_keys(page, "g")
    drag_on_track(page, "audio", 0.495, 0.805)
    assert read_saved_spans(app, page, clip) == [(0.125, 0.25), (1, 1.6)]

    press_keys(page, "l < p")
    page.evaluate(f"window.loopCount = 0; {PLAYER}.addEventListener('seeked', () => loopCount++)")
    page.wait_for_function(f"loopCount > 1 && !{PLAYER}.paused && {PLAYER}.playbackRate === 0.75")
    press_keys(page, "l ? x")
    expect(page.get_by_role("dialog", name="Keys")).to_contain_text("Split at the playhead")
    press_keys(page, "Escape 2")
    expect(page.locator(".message")).to_contain_text("Delete your segments first")

    with page.expect_download() as download:
        press_keys(page, "Shift+o")
    before = read_saved_segments(app, page, clip)
    press_keys(page, "x")
    with page.expect_file_chooser() as chooser:
        press_keys(page, "Shift+i")
    chooser.value.set_files({"name": "a.json", "mimeType": "", "buffer": download.value.path().read_bytes()})
    expect(page.locator(".message")).to_contain_text("a.json has replaced")
    assert read_saved_segments(app, page, clip) == before

    press_keys(page, "b")
    wait_for_clip(page, f"Clip {clip.id[:6]}")
    expect(page.locator(".lane", has_text="score")).to_have_count(0)


def test_edits_survive_undo_reload_reanalysis_and_new_threshold(app, page, store, tmp_path):
    open_clip(app, page, clip := add_analyzed_clip(store, write_clip(tmp_path / "a.mp4"), FINDING))
    drag_on_track(page, "audio", 0.4, 0.5)
    drag_on_track(page, "visual", 0.3, 0.6)  # it starts inside the audio segment
    drawn_segments = read_saved_segments(app, page, clip)
    assert [(round(s.start, 2), round(s.end, 2), s.track) for s in drawn_segments] == [
        (0.4, 1, "audio"),
        (0.6, 1.2, "visual"),
    ]
    press_keys(page, "Control+z Control+z Control+z")
    assert read_saved_segments(app, page, clip) == [FINDING]
    press_keys(page, "Control+Shift+z Control+y")
    assert read_saved_segments(app, page, clip) == drawn_segments
    store.save_analysis(clip, make_stub_analysis(clip, [Segment(0, 0.2, 0.8, id="m1")]))
    page.reload()
    wait_for_clip(page, clip.name)
    with page.expect_response(f"**/clips/{clip.id}") as state:
        page.get_by_label("Proposals from a score of").press_sequentially("0.2\n")
    state.value.finished()
    expect(page.locator(".rows [role=row]")).to_have_count(2)
    press_keys(page, "Escape v")
    assert [segment.score for segment in read_saved_segments(app, page, clip)] == [0.8, None, None, 0.3]
    assert read_saved_segments(app, page, clip)[1:3] == drawn_segments


def test_edits_survive_server_kill_and_second_tab(app, context, store, tmp_path):
    page = context.new_page()
    open_clip(app, page, clip := add_analyzed_clip(store, write_clip(tmp_path / "a.mp4"), FINDING))
    open_clip(app, other := page.context.new_page(), clip)
    press_keys(page, "r")
    assert read_saved_spans(app, page, clip) == [(0.4, 0.84)]
    app.kill()
    press_keys(page, "r Enter")
    expect(page.locator(".saved")).to_have_text("Not saved yet")
    expect(page.locator(".message[data-kind=failure]")).to_contain_text("must be saved first")
    page.close()
    app.start()
    assert store.edits.read(clip.id, ANNOTATOR).segments[0].end == 0.84
    open_clip(app, page := other.context.new_page(), clip)
    assert (read_saved_spans(app, page, clip), store.edits.read(clip.id, ANNOTATOR).status) == (
        [(0.4, 0.88)],
        "has_fakes",
    )
    assert list_draft_keys(page) == []

    press_keys(other, "q")
    expect(other.locator(SAVE_BANNER)).to_contain_text("another tab")
    assert read_saved_spans(app, page, clip) == [(0.4, 0.88)]
    click_button(other, "Keep mine")
    assert read_saved_spans(app, other, clip) == [(0.36, 0.8)]


@pytest.mark.parametrize(
    ("name", "options", "number"),
    [
        ("ntsc.mp4", {"fps": Fraction(30_000, 1001)}, 36),
        ("variable.mp4", {"numbers": [*range(20), *range(20, 50, 3)]}, 29),
        ("late.mov", {"audio": "pcm_s16le", "video_delay": 5, "audio_delay": 5}, 30),
        ("late-sound.mp4", {"audio_delay": 0.5}, 30),
        ("mute.mp4", {"audio": None}, 30),
    ],
)
def test_video_audio_playhead_and_label_agree_after_seeks(app, page, store, tmp_path, name, options, number):
    open_clip(app, page, clip := add_analyzed_clip(store, write_clip(tmp_path / name, **options)))
    ruler = page.locator(".lane.ruler canvas").bounding_box()
    for fraction in np.random.default_rng(0).random(10):
        page.mouse.click(ruler["x"] + fraction * ruler["width"], ruler["y"] + 5)
    press_keys(page, "Home Shift+ArrowRight" + " ArrowRight" * 5)
    wait_until_paused_at(page, 1.22)
    page.wait_for_function(f"({SHOWN_FRAME})() === {number}")
    duration = store.get_media(clip).duration
    playhead = page.locator(".playhead").bounding_box()["x"] + 1
    assert (playhead - ruler["x"]) / ruler["width"] * duration == pytest.approx(1.22, abs=0.005)
    press_keys(page, "i")
    assert read_saved_spans(app, page, clip)[0][0] == 1.22
    if name == "mute.mp4":
        expect(page.locator(".review")).to_contain_text("audio not analysed")
    else:
        beep = 1.5 if name == "late-sound.mp4" else 1
        assert page.wait_for_function(DRAWN_RANGE, arg="Audio").json_value()[0] * duration == pytest.approx(
            beep, abs=0.07
        )


def test_long_mp3_seeks_accurately_and_drag_keeps_viewport(app, page, store, tmp_path):
    path = write_long_mp3(tmp_path / "long.mp3", minutes=8, beep_seconds=440)
    clip = add_analyzed_clip(store, path, Segment(440, 440.08, 0.9, id="m1"))
    open_clip(app, page, clip)
    press_keys(page, "ArrowRight 0")
    duration = store.get_media(clip).duration
    drag_on_track(page, "audio", 440 / duration + 0.004, 440 / duration + 0.014)  # 80 ms is far less than a pixel here
    assert read_saved_spans(app, page, clip) == [(440, pytest.approx(444.9, abs=0.7))]

    press_keys(page, "Control+z z")  # the view is now 439.7 to 440.38
    beep = "([from]) => from > 0.3 && from < 0.6 && from"
    fraction = page.wait_for_function(f"({beep})(({DRAWN_RANGE})('Audio') || [0])").json_value()
    lane = page.locator("canvas[aria-label=Audio]")
    lane.click(position={"x": fraction * lane.bounding_box()["width"], "y": 10})
    clicked = page.evaluate(f"{PLAYER}.currentTime")
    assert clicked == pytest.approx(440.066, abs=0.01)  # MP3 delays the audio by 529 samples
    with av.open(clip.directory / store.get_results(clip)["preview"]["playable"]) as played:
        played.seek(439 * av.time_base)
        frames = [frame for frame, _ in zip(played.decode(audio=0), range(60), strict=False)]
    audio = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    assert frames[0].time + find_beep_onset(audio, frames[0].rate) == pytest.approx(clicked, abs=0.01)

    press_keys(page, "y")
    page.keyboard.type("400\n")  # its start is now far out of view
    playhead, time = page.locator(".playhead").bounding_box()["x"], page.evaluate(f"{PLAYER}.currentTime")
    drag_on_track(page, "audio", 0.38 / 0.68, 0.58 / 0.68)
    assert read_saved_spans(app, page, clip) == [(400, pytest.approx(440.28, abs=0.003))]
    assert (page.locator(".playhead").bounding_box()["x"], page.evaluate(f"{PLAYER}.currentTime")) == (playhead, time)
    assert page.evaluate(f"{PLAYER}.paused")


@pytest.fixture
def team(store, shared_context):
    for page in shared_context[0].pages:  # it would be sent to the log-in form
        page.close()
    names = ["lead-1", "annotator-1", "annotator-2"]
    for name in names:
        store.users.add(name, "correct horse", lead=name == "lead-1")
    yield names
    Team(store).update_settings(blind=False)
    for name in names:
        Team(store).remove_user(name)


def test_offline_tab_keeps_draft_when_another_tab_saves(app, page, store, tmp_path):
    open_clip(app, page, clip := add_analyzed_clip(store, write_clip(tmp_path / "a.mp4"), FINDING))
    open_clip(app, offline_page := page.context.new_page(), clip)
    steps.block_saves(offline_page)
    press_keys(offline_page, "r")
    expect(offline_page.locator(SAVE_STATE)).to_have_text("Not saved yet")
    offline_page.close()
    press_keys(page, "q")
    assert read_saved_spans(app, page, clip) == [(0.36, 0.8)]
    press_keys(page, "u")
    expect(page.get_by_role("row", name="a.mp4")).to_contain_text("Not saved")
    page.get_by_role("link", name="a.mp4").click()
    expect(page.locator(SAVE_BANNER)).to_contain_text("recovered from a draft")
    click_button(page, "Keep mine")
    assert (read_saved_spans(app, page, clip), list_draft_keys(page)) == ([(0.4, 0.84)], [])


def test_legacy_draft_is_saved_before_clip_state_arrives(app, context, store, tmp_path):
    page = context.new_page()
    clip = add_analyzed_clip(store, write_clip(tmp_path / "a.mp4"), FINDING)
    work = {"segments": [vars(replace(FINDING, end=1.5))], "review": {"status": "unsure", "note": "kept"}}
    key = f"deepfake-loc unsaved {ANNOTATOR} project/clips/{clip.id}/edits"
    page.add_init_script(f"localStorage.setItem({key!r}, JSON.stringify({json.dumps({'revision': 0, 'work': work})}))")
    held_routes = []
    page.route(f"**/clips/{clip.id}", lambda route: held_routes.append(route), times=1)
    page.goto(f"{app.url}/annotate#clip={clip.id}")
    assert read_saved_spans(app, page, clip) == [(0.4, 1.5)]
    held_routes[0].continue_()
    wait_for_clip(page, clip.name)
    expect(page.get_by_label("Note on this clip")).to_have_value("kept")

    steps.block_saves(page)
    press_keys(page, "1")
    expect(page.locator(".message")).to_contain_text("must be saved first")
    page.unroute("**/edits")
    expect(page.locator(SAVE_STATE)).to_have_text("Saved")
    assert page.locator(".message").inner_text() == "" and page.locator(SAVE_BANNER).is_hidden()


def test_typed_times_are_saved_as_typed_or_refused(app, page, store, tmp_path):
    open_clip(app, page, clip := add_analyzed_clip(store, write_clip(tmp_path / "a.mp4"), FINDING))
    press_keys(page, "y")
    press_keys(page, "1 . 2 Tab 1 , 6 5 Enter")
    assert read_saved_spans(app, page, clip) == [(1.2, 1.65)]
    press_keys(page, "y")
    page.keyboard.type("1.9\n")
    expect(page.locator(".time-error")).to_contain_text("The start (1.9 s) must be before the end (1.65 s)")
    press_keys(page, "Escape")
    expect(page.get_by_label("Start, in seconds")).to_have_value("1.200")
    assert read_saved_spans(app, page, clip) == [(1.2, 1.65)]
    press_keys(page, "End n")
    start, end = read_saved_spans(app, page, clip)[1]
    assert end - start == pytest.approx(0.5, abs=0.002)


def test_touch_scroll_on_segment_lane_does_not_edit(app, context, store, tmp_path):
    page = context.new_page()
    open_clip(app, page, clip := add_analyzed_clip(store, write_clip(tmp_path / "a.mp4"), FINDING))
    devtools = page.context.new_cdp_session(page)
    devtools.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    lane = page.locator(".lane.segments.audio canvas").bounding_box()

    def swipe(start_fraction, step_x, step_y):
        x, y = lane["x"] + start_fraction * lane["width"], lane["y"] + lane["height"] / 2
        for step in range(10):
            point = {"x": x + step * step_x, "y": y + step * step_y}
            kind = "touchMove" if step else "touchStart"
            devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
        devtools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    swipe(0.3, 4, -12)  # on the proposal
    swipe(0.9, 4, -12)  # beside it
    swipe(0.6, 10, 0)
    proposal, drawn = read_saved_segments(app, page, clip)
    assert (proposal, drawn.start) == (FINDING, pytest.approx(1.2, abs=0.03))


def add_clips(store, directory, count):
    """Add `count` different clips named 0.mp4, 1.mp4 and so on, each with one proposal."""
    paths = [write_clip(directory / f"{index}.mp4", numbers=range(50 - index)) for index in range(count)]
    return [add_analyzed_clip(store, path, FINDING) for path in paths]


def save_fake_review(store, clip, author, start, end):
    segment = Segment(start, end, id="a", origin="human", author=author)
    Team(store).save_review(clip.id, author, 0, [segment], "has_fakes", "")


def choose_label_file(page, label, name, text):
    page.get_by_label(label).set_input_files({"name": name, "mimeType": "", "buffer": text.encode()})


def get_pressed_status(page):
    return page.locator(".choices [aria-pressed=true]")


def test_disputed_clip_is_decided_only_by_an_explicit_status(app, page, store, tmp_path):
    (clip,) = add_clips(store, tmp_path, 1)
    save_fake_review(store, clip, "annotator-1", 0.2, 0.5)
    save_fake_review(store, clip, "annotator-2", 1.2, 1.5)
    open_clip(app, page, clip)
    click_button(page, "Export")
    expect(page.locator("p.error").first).to_contain_text("nothing to export")
    assert store.edits.read(clip.id, DECISION).revision == 0
    page.get_by_label("Note on this clip").fill("Ask the source.")
    page.get_by_role("button", name="Done").click()
    expect(page.locator(".message")).to_contain_text("press 2 for no fake")
    expect(page.locator(SAVE_STATE)).to_have_text("Saved")
    assert Team(store).compute_outcome(clip.id)[0] == "disputed"
    press_keys(page, "5 j x 2")
    expect(page.locator(".queue header")).to_contain_text("1 of 1 clip final")
    final = Team(store).resolve_labels(clip.id)[1]
    assert (final.status, final.note, final.annotator) == ("no_fake", "Ask the source.", ANNOTATOR)


def test_final_clip_shows_its_labels_and_changes_only_when_finished(app, page, store, tmp_path):
    (clip,) = add_clips(store, tmp_path, 1)
    save_fake_review(store, clip, "annotator-1", 0.2, 0.5)
    expected = Team(store).resolve_labels(clip.id)
    open_clip(app, page, clip)
    expect(get_pressed_status(page)).to_contain_text("Has fakes")
    with page.expect_download() as download:
        click_button(page, "Export")
    assert [row["start"] for row in json.loads(download.value.path().read_bytes())["segments"]] == [0.2]
    press_keys(page, "Enter")
    page.get_by_role("link", name=clip.name).click()
    wait_for_clip(page, clip.name)
    assert store.edits.read(clip.id, DECISION).revision == 0
    press_keys(page, "j r")
    expect(page.locator(SAVE_STATE)).to_have_text("Saved")
    expect(page.locator(".review")).to_contain_text("Changes count once you give a status")
    assert Team(store).resolve_labels(clip.id) == expected
    press_keys(page, "Enter")
    expect(page.locator(".queue")).to_be_visible()
    final = Team(store).resolve_labels(clip.id)[1]
    assert (final.segments[0].end, final.annotator) == (0.54, ANNOTATOR)


def test_leads_unsaved_own_review_is_flagged_and_opens_before_the_decision(app, page, store, tmp_path):
    (clip,) = add_clips(store, tmp_path, 1)
    open_clip(app, offline_page := page.context.new_page(), clip)
    steps.block_saves(offline_page)
    press_keys(offline_page, "r")
    expect(offline_page.locator(SAVE_STATE)).to_have_text("Not saved yet")
    offline_page.close()
    save_fake_review(store, clip, "annotator-1", 1.2, 1.5)
    page.goto(f"{app.url}/annotate")
    expect(page.get_by_role("row", name=clip.name)).to_contain_text("Not saved")
    page.get_by_role("link", name=clip.name).click()
    expect(page.locator(".review")).to_contain_text("your own review")
    assert read_saved_spans(app, page, clip) == [(0.4, 0.84)]
    click_button(page, "Settle this clip")
    expect(page.locator(".reviews b")).to_have_text(["annotator-1"])
    click_button(page, "Open my own review")
    expect(page.locator(".review")).to_contain_text("your own review")


def test_no_key_or_button_makes_a_status_or_segment_by_accident(app, page, store, tmp_path):
    first, second = add_clips(store, tmp_path, 2)
    open_clip(app, page, first)
    unsure_button = page.get_by_role("button", name="Unsure")
    unsure_button.click()
    wait_for_clip(page, second.name)
    unsure_button.dispatch_event("click", {"detail": 2})  # the second click of a double click
    page.get_by_label("Format").focus()
    press_keys(page, "a")  # "Audacity" starts with the key that accepts a proposal
    assert read_saved_segments(app, page, second) == [replace(FINDING, author=ANNOTATOR)]
    assert store.edits.read(second.id, ANNOTATOR).status == "not_reviewed"
    expect(page.get_by_label("Format")).to_have_value("json")

    press_keys(page, "ArrowRight Home n n o")
    expect(page.locator(".message")).to_contain_text("start must be before its end")
    assert read_saved_spans(app, page, second) == [(0, 0.5), (0.4, 0.8)]

    press_keys(page, "PageUp")
    wait_for_clip(page, first.name)
    press_keys(page, "Enter")
    wait_for_clip(page, second.name)
    assert store.edits.read(first.id, ANNOTATOR).status == "unsure"


def test_enter_gives_no_status_to_a_clip_that_the_model_could_not_judge(app, page, store, tmp_path):
    (clip,) = add_clips(store, tmp_path, 1)
    store.save_analysis(clip, replace(make_stub_analysis(clip, []), verdict="inconclusive", reason="No speech."))
    open_clip(app, page, clip)
    press_keys(page, "Enter")
    expect(page.locator(".message")).to_contain_text("could not judge")
    assert store.edits.read(clip.id, ANNOTATOR).revision == 0


def test_clip_that_is_taken_back_can_be_left_and_keeps_its_draft(app, context, store, team, tmp_path):
    page = context.new_page()
    (clip,) = add_clips(store, tmp_path, 1)
    Team(store).assign_clips([clip.id], ["annotator-1"])
    page.goto(app.url)
    log_in(page, "annotator-1")
    open_clip(app, page, clip)
    Team(store).unassign([clip.id], ["annotator-1"])
    press_keys(page, "r")
    expect(page.locator(SAVE_BANNER)).to_contain_text("given to someone else")
    press_keys(page, "u")
    expect(page.locator(".queue")).to_contain_text("has not given you any clips")
    Team(store).assign_clips([clip.id], ["annotator-1"])
    open_clip(app, page, clip)
    expect(page.locator(SAVE_STATE)).to_have_text("Saved")
    assert store.edits.read(clip.id, "annotator-1").segments[0].end == 0.84


def test_adding_a_directory_again_accounts_for_every_file(app, page, store, tmp_path):
    write_clip(tmp_path / "a.flac", video=None, audio="flac").rename(tmp_path / "voice.dat.unknown")
    (tmp_path / "readme.txt").write_text("Recorded on Monday.")
    page.goto(f"{app.url}/annotate")
    status = page.locator(".panel", has_text="Add files").locator(".task-status")
    page.get_by_label("Folder to add").set_input_files(tmp_path)
    expect(status).to_contain_text("1 file added.")
    page.get_by_label("Or a folder's path").fill(str(tmp_path))
    click_button(page, "Add")
    expect(status).to_contain_text("0 files added. Already in the project: 1.")
    expect(status.locator("li")).to_have_text(["readme.txt: a text file"])


def test_project_import_asks_about_name_labels_and_status_and_can_be_undone(app, page, store, tmp_path):
    (clip,) = add_clips(store, tmp_path, 1)
    Team(store).save_review(clip.id, ANNOTATOR, 0, [], "no_fake", "")
    page.goto(f"{app.url}/annotate")
    page.get_by_text("Import a label file").click()
    page.get_by_label("As the work of").fill("anotator")
    choose_label_file(page, "Label file for the project", "0.mp4.txt", "0\t0.5\tA\n0.5\t1\tB\n")
    expect(page.locator(".task-status").last).to_contain_text("Nobody in this project is called anotator")
    click_button(page, "Add anotator as a new annotator")
    map_labels(page, {"A": "real", "B": "fake"})
    click_button(page, "Count it as reviewed")
    expect(page.get_by_role("row", name=clip.name)).to_contain_text("Disputed")
    assert [segment.start for segment in store.edits.read(clip.id, "anotator").segments] == [0.5]


def test_clip_import_maps_unknown_labels(app, page, store, tmp_path):
    (clip,) = add_clips(store, tmp_path, 1)
    open_clip(app, page, clip)
    choose_label_file(page, "Label file for this clip", "marks.txt", "0\t0.5\tA\n0.5\t1\tB\n")
    map_labels(page, {"A": "fake", "B": "ignore"})
    assert read_saved_spans(app, page, clip) == [(0, 0.5)]


def test_conflict_keeps_both_notes_in_a_workspace_that_fits_a_laptop(app, page, store, tmp_path):
    clip = add_analyzed_clip(store, write_clip(tmp_path / "a.mp4"), FINDING, has_map=True)
    open_clip(app, page, clip)
    for selector in (".review h1", ".player video", ".map .cells", ".lane:last-child", ".rows"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollHeight === innerHeight")
    Team(store).save_review(clip.id, ANNOTATOR, 0, [FINDING], "not_reviewed", "from another tab")
    page.get_by_label("Note on this clip").fill("from this tab")
    click_button(page, "Keep both")
    assert read_saved_segments(app, page, clip) == [FINDING]
    expected_note = "from another tab\n\nfrom this tab"
    expect(page.get_by_label("Note on this clip")).to_have_value(expected_note)
    assert store.edits.read(clip.id, ANNOTATOR).note == expected_note
