"""Measure the Check page's table of 500 clips, in a real browser and over the real server and store.

    python -m benchmarks.triage

It takes about half a minute and needs the `dev` extra. The models do not run: each clip is given a stored result.
"""

import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np
from playwright.sync_api import Page

from benchmarks.workbench import open_stub_app, print_measurement
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.previews import stream_thumbnails
from deepfake_loc.media.provenance import read_provenance
from deepfake_loc.store import Store
from deepfake_loc.timeline import Analysis, Gap, Media, Segment, TrackReport

CLIP_COUNT = 500
CLIP_SECONDS = 60
REPEAT_COUNT = 5
IS_LISTED_CONDITION = f"document.querySelectorAll('.clips tbody tr').length >= {CLIP_COUNT}"
# Runs an action, and gives the milliseconds until every row is listed, and those on screen have been painted.
LATENCY_SCRIPT = f"""async (action) => {{
    const startTime = performance.now();
    eval(action);
    while (!({IS_LISTED_CONDITION})) await new Promise(requestAnimationFrame);
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return performance.now() - startTime;
}}"""


def add_clips(store: Store, owner: str, directory: Path) -> None:
    """Give `owner` CLIP_COUNT videos, each with a thumbnail, provenance, 10 gaps and up to 3 findings."""
    rng, example_path = np.random.default_rng(0), EXAMPLES[0].path
    thumbnail, provenance = next(stream_thumbnails(example_path, 1)), read_provenance(example_path).to_dict()
    rates = {"false_alarms": 0.03, "missed": 0.59, "missed_whole": 0.92}
    with store.transaction():
        for number in range(CLIP_COUNT):
            (path := directory / "placeholder").write_text(str(number))
            clip = store.add_clip(owner, path, f"tips/clip-{number}.mp4", move=True)
            starts = np.sort(rng.uniform(0, CLIP_SECONDS - 1, number % 4)).tolist()
            findings = [Segment(start, start + 1, rng.uniform(0.5, 1)) for start in starts]
            verdict = "signs_found" if findings else "no_signs_found"
            report = TrackReport(verdict, "", CLIP_SECONDS - 5, 0.5, rates, "")
            tracks = {"audio": report, "visual": replace(report, verdict="no_signs_found")}
            gaps = [Gap(start, start + 1, track, "No speech.") for start in range(0, 50, 10) for track in tracks]
            media = Media(clip.name, clip.sha256, CLIP_SECONDS, has_audio=True, has_video=True)
            store.save_analysis_summary(clip, Analysis(media, verdict, findings, findings, {}, tracks, "", gaps))
            store.save_result(clip, "provenance", provenance)
            clip.arrays.write("preview.thumbnails", thumbnail)


def measure_table(page: Page, other_screen_id: str) -> None:
    """Print the median times to open the table from the screen of `other_screen_id`, to sort it, and to reload it."""
    times_ms: dict[str, list[float]] = {"open": [], "sort": [], "reload": []}
    for _ in range(REPEAT_COUNT):
        page.evaluate("(id) => { location.hash = id; }", other_screen_id)
        page.wait_for_selector(".non-media h1")
        times_ms["open"].append(page.evaluate(LATENCY_SCRIPT, "location.hash = ''"))
        times_ms["sort"].append(page.evaluate(LATENCY_SCRIPT, "document.querySelector('.clips th button').click()"))
        page.reload(wait_until="commit")
        times_ms["reload"].append(page.wait_for_function(f"{IS_LISTED_CONDITION} && performance.now()").json_value())
    descriptions = {
        "open": f"Opening a table of {CLIP_COUNT} clips",
        "sort": "Sorting it by name",
        "reload": "Opening it by a reload, with Gradio's start",
    }
    for key, description in descriptions.items():
        median_ms = statistics.median(times_ms[key])
        print_measurement(description, f"{median_ms:.0f} ms", "under 1 s", median_ms < 1000)


def main() -> None:
    with open_stub_app() as (server, page, directory):
        page.goto(server.url)
        page.wait_for_selector(".drop")
        # An upload reveals the browser's owner id. Its screen is the one that the table is opened from.
        note_id = page.request.post(f"{server.url}/api/clips?name=note.txt", data="A note.").json()["id"]
        note = server.store.get_clip(note_id)
        assert note
        add_clips(server.store, note.owner, directory)
        measure_table(page, note_id)


if __name__ == "__main__":
    main()
