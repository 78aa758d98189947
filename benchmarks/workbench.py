"""Measure the Annotate page against its targets, in a real browser and over the real server and store.

    python -m benchmarks.workbench

It takes about a minute and needs the `dev` extra. The models do not run: each clip is given a stored result.
"""

import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import av
import httpx
import numpy as np
from playwright.sync_api import Page, sync_playwright

from deepfake_loc.annotation.team import Team
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.previews import stream_audio_previews
from deepfake_loc.store import PROJECT_OWNER, Clip, Store
from deepfake_loc.timeline import Media, Segment
from tests.ui.workbench import FINDING, StubServer, add_analyzed_clip, make_stub_analysis

HOUR_SECONDS = 3600
SEGMENT_COUNT = 1000
QUEUE_LENGTH = 10_000
ANNOTATOR_COUNT = 20
SAVE_COUNT = 25
REVIEW_COUNT = 7

# Moves something once in every animation frame for 3 s, and gives the frames a second.
FRAME_RATE_SCRIPT = """async ([kind, x, y]) => {
    const canvas = document.querySelector(".lane.segments.audio canvas");
    const startTime = await new Promise(requestAnimationFrame);
    for (let frame = 1; ; frame++) {
        const at = { clientX: x + 100 * Math.sin(frame / 15), clientY: y, bubbles: true, cancelable: true };
        const wheel = { ...at, clientX: x, ctrlKey: true, deltaY: frame % 180 < 90 ? -10 : 10 };
        const move = { ...at, pointerId: 1, buttons: 1 }; // The id of the mouse, whose button is held.
        canvas.dispatchEvent(kind === "drag" ? new PointerEvent("pointermove", move) : new WheelEvent("wheel", wheel));
        const now = await new Promise(requestAnimationFrame);
        if (now - startTime > 3000) return (1000 * frame) / (now - startTime);
    }
}"""
# Presses a key, and gives the milliseconds until a condition holds and has been painted.
LATENCY_SCRIPT = """async ([key, condition]) => {
    const startTime = performance.now();
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    while (!eval(condition)) await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return performance.now() - startTime;
}"""
CLIP_READY_CONDITION = """document.querySelector(".review h1")?.textContent === "{}"
    && document.querySelector(".rows [aria-current=true]") && document.querySelector(".player video").readyState >= 2"""
QUEUE_LISTED_CONDITION = 'document.querySelector(".queue tbody a")'


def print_measurement(description: str, value: str, target: str, is_met: bool) -> None:
    """Print one measured `value` beside its `target`, as a row of aligned columns."""
    print(f"{description:<58}{value:>22}   target {target:<14}{'met' if is_met else 'NOT MET'}", flush=True)


def add_hour_long_clip(store: Store, path: Path) -> Clip:
    """Write an hour of silence to `path`, and add it to `store` with findings and an example's previews, tiled."""
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", 8000, {"aac_coder": "fast"}, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, HOUR_SECONDS * 8000), np.float32), "fltp", "mono")
        frame.sample_rate, frame.pts = 8000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    clip = store.add_clip(PROJECT_OWNER, path)
    for name, chunk in zip(("waveform", "spectrogram"), next(stream_audio_previews(EXAMPLES[0].path)), strict=True):
        frames = np.arange(round(HOUR_SECONDS * chunk.rate)) % chunk.values.shape[-1]
        clip.arrays.write(f"preview.{name}", replace(chunk, values=chunk.values[..., frames]))
    preview = {
        "duration": HOUR_SECONDS,
        "has_audio": True,
        "has_video": False,
        "playable": clip.media_path.name,
        "whole": True,
    }
    store.save_result(clip, "preview", preview)
    starts = np.arange(SEGMENT_COUNT) * HOUR_SECONDS / SEGMENT_COUNT
    findings = [Segment(start, start + 1, 0.9, id=f"m{number}") for number, start in enumerate(starts.tolist())]
    store.save_analysis(
        clip, make_stub_analysis(clip, findings, (), Media(clip.name, clip.sha256, HOUR_SECONDS, has_audio=True))
    )
    return clip


def measure_frame_rates(server: StubServer, page: Page, directory: Path) -> None:
    """Measure the frame rate of dragging and zooming in an hour-long clip with many segments."""
    clip = add_hour_long_clip(server.store, directory / "hour.m4a")
    page.goto(f"{server.url}/annotate#clip={clip.id}")
    page.wait_for_function(CLIP_READY_CONDITION.format(clip.name))
    page.locator(".map .cells").wait_for()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("0")
    box = page.locator(".lane.segments.audio canvas").bounding_box()
    assert box
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    rates = {"Dragging": page.evaluate(FRAME_RATE_SCRIPT, ["drag", x, y])}
    page.mouse.up()
    page.wait_for_function('document.querySelector(".saved").textContent === "Saved"')
    rates["Zooming"] = page.evaluate(FRAME_RATE_SCRIPT, ["zoom", x, y])
    for description, rate in rates.items():  # the display gives 60, so one late frame in 60 is tolerated
        print_measurement(
            f"{description}, 1 hour with {SEGMENT_COUNT:,} segments", f"{rate:.1f} frames/s", "60", rate >= 59
        )
    server.store.delete_clip(clip)


def measure_next_clip(server: StubServer, page: Page, directory: Path) -> None:
    """Measure the latency from accepting a proposal to the next clip being editable."""
    clips = []
    for number in range(REVIEW_COUNT + 1):  # an empty MP4 box makes each copy a clip of its own
        (path := directory / f"{number}.mp4").write_bytes(EXAMPLES[0].path.read_bytes() + b"\0\0\0\x08free" * number)
        clips.append(add_analyzed_clip(server.store, path, FINDING, has_map=True))
    page.goto(f"{server.url}/annotate#clip={clips[0].id}")
    page.reload()
    page.wait_for_function(CLIP_READY_CONDITION.format(clips[0].name))
    times = []
    for clip in clips[1:]:
        page.wait_for_function('document.querySelector(".player video").paused')  # the proposal has finished playing
        times.append(page.evaluate(LATENCY_SCRIPT, ["Enter", CLIP_READY_CONDITION.format(clip.name)]))
    latency = f"{statistics.median(times):.0f} ms, worst {max(times):.0f}"
    print_measurement("From Enter to the next clip, editable and playable", latency, "under 300 ms", max(times) < 300)
    accepted = sum(row["final"] == "has_fakes" for row in Team(server.store).list_queue())
    print_measurement(
        "Accepting a right proposal and moving on",
        f"{accepted} clips in {REVIEW_COUNT} keys",
        "1 key",
        accepted == REVIEW_COUNT,
    )


def measure_long_queue(server: StubServer, page: Page, directory: Path) -> None:
    """Measure how long a large queue takes to open, from the editor and by a reload."""
    store, path = server.store, directory / "placeholder"
    with store.transaction():
        for number in range(QUEUE_LENGTH - len(store.list_clips(PROJECT_OWNER))):
            path.write_text(str(number))
            clip = store.add_clip(PROJECT_OWNER, path, f"batch-{number // 100}/clip-{number}.wav", move=True)
            if number % 2:
                Team(store).save_review(clip.id, "annotator", 0, [], "no_fake", "")
    navigation_ms = page.evaluate(LATENCY_SCRIPT, ["u", QUEUE_LISTED_CONDITION])
    page.reload(wait_until="commit")
    reload_ms = page.wait_for_function(f"{QUEUE_LISTED_CONDITION} && performance.now()").json_value()
    print_measurement(
        f"Opening a queue of {QUEUE_LENGTH:,} clips from the editor",
        f"{navigation_ms:.0f} ms",
        "under 1 s",
        navigation_ms < 1000,
    )
    print_measurement("The same by a reload, with Gradio's start", f"{reload_ms:.0f} ms", "under 1 s", reload_ms < 1000)


def measure_concurrent_saves(server: StubServer, page: Page, directory: Path) -> None:
    """Count the saves that are lost when many annotators edit one clip concurrently."""
    page.close()
    store, names = server.store, [f"annotator-{number}" for number in range(ANNOTATOR_COUNT)]
    clip = store.list_clips(PROJECT_OWNER)[-1]
    Team(store).assign_clips([clip.id], names, ANNOTATOR_COUNT)

    def log_in(name: str) -> httpx.Client:
        store.users.add(name, "correct horse")
        client = httpx.Client(base_url=f"{server.url}/api", timeout=60, trust_env=False)
        client.post("login", json={"name": name, "password": "correct horse"}).raise_for_status()
        return client

    def time_saves(name: str, client: httpx.Client) -> list[float]:
        segments, times = [], []
        for revision in range(SAVE_COUNT):
            segments.append({"id": f"{revision}", "start": revision / 5, "end": revision / 5 + 0.1, "note": name})
            body, start_time = {"revision": revision, "segments": segments, "status": "has_fakes"}, time.perf_counter()
            client.put(f"project/clips/{clip.id}/edits", json=body)
            times.append(time.perf_counter() - start_time)
        return times

    clients = list(map(log_in, names))
    with ThreadPoolExecutor(ANNOTATOR_COUNT) as pool:
        times = np.concatenate(list(pool.map(time_saves, names, clients)))
    saved_count = sum(
        segment.note == name for name in names for segment in store.edits.read(clip.id, name).segments or []
    )
    description = f"{ANNOTATOR_COUNT} annotators saving on one clip (median save {np.median(times) * 1000:.0f} ms)"
    print_measurement(
        description, f"{len(times) - saved_count} of {len(times)} lost", "none", saved_count == len(times)
    )


MEASUREMENTS: list[Callable[[StubServer, Page, Path], None]] = [
    measure_frame_rates,
    measure_next_clip,
    measure_long_queue,
    measure_concurrent_saves,
]


@contextmanager
def open_stub_app() -> Iterator[tuple[StubServer, Page, Path]]:
    """Yield a server on a new project, a laptop-sized browser page, and the temporary directory of the project."""
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        server = StubServer(Path(directory, "project"))
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.set_default_timeout(120_000)
            yield server, page, Path(directory)
        finally:
            server.kill()


def main() -> None:
    with open_stub_app() as (server, page, directory):
        for measure in MEASUREMENTS:
            measure(server, page, directory)


if __name__ == "__main__":
    main()
