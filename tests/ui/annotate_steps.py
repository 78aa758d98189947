"""User actions and checks for the Annotate page's browser tests."""

import math

import av
import numpy as np
from playwright.sync_api import expect

from tests.ui.steps import PLAYER, click_button

ANNOTATOR = "annotator"
SHOWN_FRAME = f"""() => {{
    const context = new OffscreenCanvas(128, 64).getContext("2d");
    context.drawImage({PLAYER}, 0, 0, 128, 64);
    const bit = (index) => (context.getImageData(16 * index + 8, 16, 1, 1).data[1] > 127) << index;
    return [0, 1, 2, 3, 4, 5, 6, 7].reduce((number, index) => number + bit(index), 0);
}}"""
# The first and last drawn pixel in a row near the top of a lane, as fractions of its width.
DRAWN_RANGE = """(label) => {
    const canvas = document.querySelector(`canvas[aria-label="${label}"]`);
    const { data, width } = canvas.getContext("2d").getImageData(0, 10, canvas.width, 1);
    const columns = [...Array(width).keys()].filter((column) => data[4 * column + 3]);
    return columns.length && [columns[0] / width, (columns.at(-1) + 1) / width];
}"""


def open_clip(app, page, clip):
    page.goto(f"{app.url}/annotate#clip={clip.id}")
    wait_for_clip(page, clip.name)


def wait_for_clip(page, name):
    expect(page.locator(".review h1")).to_have_text(name)
    expect(page.get_by_role("button", name="Add segment")).to_be_enabled()


def log_in(page, name):
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("Password").press_sequentially("correct horse\n")
    expect(page.locator(".top")).to_contain_text(name)


def log_out(page):
    click_button(page, "Log out")
    expect(page.get_by_label("Password")).to_be_visible()


def map_labels(page, label_map):
    """Fill in and submit the form for a file's unknown labels."""
    form = page.get_by_role("form", name="Unknown labels")
    for label, label_class in label_map.items():
        form.get_by_label(f"Meaning of {label}").select_option(label_class)
    form.get_by_role("button", name="Import").click()


def press_keys(page, names):
    for name in names.split():
        page.keyboard.press(name)


def read_saved_segments(app, page, clip):
    expect(page.locator(".saved")).to_have_text("Saved")
    return sorted(app.store.edits.read(clip.id, ANNOTATOR).segments, key=lambda segment: (segment.start, segment.end))


def read_saved_spans(app, page, clip):
    return [(segment.start, segment.end) for segment in read_saved_segments(app, page, clip)]


def wait_until_paused_at(page, seconds):
    page.wait_for_function(f"{PLAYER}.paused && Math.abs({PLAYER}.currentTime - {seconds}) < 0.01")


def write_long_mp3(path, minutes, beep_seconds):
    """Write a stereo VBR MP3: a minute of noise at a high bit rate, then silence with a beep at `beep_seconds`."""
    audio = np.zeros((2, minutes * 60 * 8000), np.float32)
    audio[:, : 60 * 8000] = np.random.default_rng(0).normal(0, 0.02, (2, 60 * 8000))
    audio[:, beep_seconds * 8000 :][:, :1600] = 0.8 * np.sin(np.arange(1600) * math.pi / 4)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libmp3lame", 8000, {"flags": "+qscale", "global_quality": "590"})
        frame = av.AudioFrame.from_ndarray(audio, "fltp", "stereo")
        frame.sample_rate, frame.pts = 8000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path
