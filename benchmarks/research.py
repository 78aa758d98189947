"""Measure the Research page's slider latency in a real browser, and the cost of `look_inside` relative to `analyze`.

    python -m benchmarks.research

It takes about a minute and needs the `dev` extra. For the sliders the models do not run: the arrays are synthetic.
"""

import shutil
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, Route, sync_playwright

from benchmarks.workbench import print_measurement
from deepfake_loc.analysis.inspector import Inspector
from deepfake_loc.analysis.pipeline import Analyzer
from deepfake_loc.evaluation.predictions import Prediction
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.files import compute_sha256
from deepfake_loc.media.audio import read_audio
from deepfake_loc.store.research import ResearchFiles
from deepfake_loc.synthesis.writing import Codec, write_clip
from deepfake_loc.timeline import Segment, segments_to_rows
from deepfake_loc.ui.routes.research.inspection import ViewQuery, decode_spans
from tests.figures.synthetic_inside import build_synthetic_inside
from tests.ui.workbench import StubServer

MOVE_COUNT = 30
SYSTEM_COUNT = 4

# Moves a slider, and gives the milliseconds until its answer has been painted.
LATENCY_SCRIPT = """async ([label, value]) => {
    const slider = document.querySelector(`input[aria-label="${label}"]`);
    const shown = document.querySelector(".best table");
    const startTime = performance.now();
    slider.value = value;
    slider.dispatchEvent(new Event("input"));
    while (document.querySelector(".best table") === shown) await new Promise(requestAnimationFrame);
    await new Promise((painted) => setTimeout(painted));
    return performance.now() - startTime;
}"""


def block_inference_requests(route: Route) -> None:
    if route.request.method == "POST":
        route.fulfill(body="null")
    else:
        route.fallback()


def measure_sliders(server: StubServer, page: Page, seconds: int) -> None:
    """Time the sliders with a clip of `seconds` in view, a fake every 10 s, and threshold 0: Soft-NMS's worst case."""
    fakes = [Segment(start, start + 1) for start in range(2, seconds - 2, 10)]
    page.goto(f"{server.url}/research")
    page.get_by_role("button", name="Choose a file").wait_for()
    example = f"/api/examples/{compute_sha256(EXAMPLES[-1].path)}"
    added = page.evaluate("path => fetch(path, {method: 'POST'}).then((response) => response.json())", example)
    clip = server.store.get_clip(added["id"])
    assert clip
    research_files = ResearchFiles(clip)
    research_files.save("key", build_synthetic_inside(seconds, fakes))
    research_files.set_checkpoints({"Synthetic": "key"})
    research_files.set_truth(fakes)
    for number in range(SYSTEM_COUNT):
        research_files.add_system(f"System {number}", Prediction(segments_to_rows(fakes)))
    page.route(f"**/api/research/clips/{clip.id}", block_inference_requests)
    page.goto(f"{server.url}/research#clip={clip.id}")
    page.wait_for_selector(".js-plotly-plot")
    page.unroute_all()
    page.get_by_role("slider", name="Threshold").fill("0")
    page.wait_for_timeout(2000)
    moves = [("Soft-NMS \N{GREEK SMALL LETTER SIGMA}", 0.2), ("Decay above IoU", 0.2), ("Threshold", 0.005)]
    browser = page.context.new_cdp_session(page)
    browser.send("Performance.enable", {"timeDomain": "threadTicks"})
    times = [
        page.evaluate(LATENCY_SCRIPT, [label, step * (move % 4)])
        for move in range(MOVE_COUNT // 3)
        for label, step in moves
    ]
    metrics = {metric["name"]: metric["value"] for metric in browser.send("Performance.getMetrics")["metrics"]}
    start_time = time.process_time()
    for _ in range(MOVE_COUNT):
        decode_spans(ViewQuery(0, seconds, threshold=0), "key", clip)
    route, drawing = (1000 * cpu / MOVE_COUNT for cpu in (time.process_time() - start_time, metrics["TaskDuration"]))
    latency = f"{statistics.median(times):.0f} ms, worst {max(times):.0f}"
    print_measurement(
        f"From a slider to its painted answer, {seconds} s in view", latency, "under 100 ms", max(times) < 100
    )
    print(f"  CPU time of an answer: {route:.0f} ms in the route and {drawing:.0f} ms in the page", flush=True)


def measure_cost(run: Callable[[Path], object], path: Path) -> np.ndarray:
    """Return the CPU seconds and the peak traced bytes of `run(path)`, after one warm-up call."""
    run(EXAMPLES[-1].path)
    tracemalloc.start()
    start_time = time.process_time()
    run(path)
    cost = np.array([time.process_time() - start_time, tracemalloc.get_traced_memory()[1]])
    tracemalloc.stop()
    return cost


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        server = StubServer(Path(directory, "project"))
        try:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.set_default_timeout(120_000)
            for seconds in (10, 3600):
                measure_sliders(server, page, seconds)
        finally:
            server.kill()
        samples = np.resize(read_audio(EXAMPLES[-1].path), 120 * 16_000)
        write_clip(path := Path(directory, "speech.wav"), samples, Codec("pcm_s16le", ".wav", 16_000))
        ratios = measure_cost(Inspector(), path) / measure_cost(Analyzer(), path)
        print(
            "Looking inside 2 minutes of speech takes {:.2f} times the CPU and {:.2f} times the arrays.".format(*ratios)
        )


if __name__ == "__main__":
    main()
