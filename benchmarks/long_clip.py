"""Measure how soon a long clip is playable in the app, with its waveform, and how soon its scores appear.

    python -m benchmarks.long_clip TALKING_FACE_VIDEO [--whole]

The video is looped to each clip. Times are in Chromium, through the real app and models, from the end of the upload.
The clip is deleted once the scores have grown twice. It takes about a minute and needs the `dev` extra.
"""

import argparse
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import av
import psutil
from playwright.sync_api import Page, sync_playwright

from benchmarks.analysis import write_looped_clip
from benchmarks.public import run_app
from benchmarks.workbench import print_measurement
from deepfake_loc.examples import EXAMPLES

TARGET_SECONDS = 3
AAC_FRAME_SAMPLES = 1024

# Logs when the last byte has been sent, and records when each thing is first seen after that.
OBSERVER_SCRIPT = """() => {
    const getDrawnFraction = (label) => {
        const canvas = document.querySelector(`canvas[aria-label="${label}"]`);
        if (!canvas) return 0;
        const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        for (let column = width - 1; column >= 0; column--)
            for (let pixel = column; pixel < data.length / 4; pixel += width)
                if (data[4 * pixel + 3]) return (column + 1) / width;
        return 0;
    };
    const { send } = XMLHttpRequest.prototype;
    XMLHttpRequest.prototype.send = function (file) {
        this.upload.addEventListener("load", () => {
            const [startTime, seen, scored] = [performance.now(), (window.seen = {}), new Set([0])];
            const record = (name, test) =>
                name in seen || (test() && (seen[name] = (performance.now() - startTime) / 1000));
            console.log("uploaded");
            setInterval(() => {
                const video = document.querySelector(".player video");
                record("playable", () => video?.readyState >= 3);
                record("waveform", () => getDrawnFraction("Audio"));
                record("scores", () => getDrawnFraction("Audio score"));
                record("scores growing", () => scored.add(getDrawnFraction("Audio score")).size > 2);
                record("whole waveform", () => getDrawnFraction("Audio") > 0.995);
                record("all playable", () => "playable" in seen && !document.querySelector(".notice").textContent);
            }, 50);
        });
        send.call(this, file);
    };
}"""


def remux_clip(source: Path, target: Path) -> Path:
    """Copy the streams of `source` to `target`, with contiguous audio timestamps as a camera writes them."""
    with av.open(source) as container, av.open(target, "w") as output:
        output_streams = {stream.index: output.add_stream_from_template(stream) for stream in container.streams}
        audio_pts = None
        for packet in container.demux():
            if packet.dts is None:
                continue
            if packet.stream.type == "audio":
                packet.pts = packet.dts = audio_pts = packet.pts if audio_pts is None else audio_pts + AAC_FRAME_SAMPLES
                packet.duration = AAC_FRAME_SAMPLES
            packet.stream = output_streams[packet.stream.index]
            output.mux(packet)
    return target


def get_cpu_seconds(server: psutil.Process) -> list[float]:
    """Return the CPU seconds of `server` and of its workers, those that have exited included."""
    own, workers = server.cpu_times(), 0.0
    for worker in server.children():
        with suppress(psutil.NoSuchProcess):
            workers += sum(worker.cpu_times()[:2])
    return [own.user + own.system, workers + own.children_user + own.children_system]


def warm_up_workers(page: Page, url: str) -> None:
    """Analyse an example, so that the workers that the last deletion killed have loaded the models again."""
    page.goto(url)
    page.locator("input[type=file]").set_input_files(EXAMPLES[-1].path)
    page.wait_for_selector(".answer")
    page.goto(url)


def measure_upload(page: Page, server: psutil.Process, title: str, clip: Path, wait_for_all: bool) -> None:
    """Upload `clip`, and print when each part of the page is ready. `wait_for_all` includes the complete previews."""

    def wait_for(*names: str) -> None:
        page.wait_for_function("names => names.every((name) => window.seen?.[name])", arg=names, polling=50)

    page.evaluate(OBSERVER_SCRIPT)
    with page.expect_console_message(lambda message: message.text == "uploaded"):
        page.locator("input[type=file]").set_input_files(clip)
    before = get_cpu_seconds(server)
    wait_for("playable", "waveform")
    server_cpu, workers = (now - then for now, then in zip(get_cpu_seconds(server), before, strict=True))
    wait_for("scores growing", *["whole waveform", "all playable"] * wait_for_all)
    seen = page.evaluate("seen")
    page.get_by_role("button", name="Play or pause").click()
    page.wait_for_function("document.querySelector('.player video').currentTime > 0.1")
    route = page.url.replace("#", "api/clips/")
    page.goto("about:blank")
    page.request.delete(route)
    ready = max(seen["playable"], seen["waveform"])
    description = f"{title}, {clip.stat().st_size / 1e6:.0f} MB: playable with its waveform"
    print_measurement(description, f"{ready:.1f} s", f"{TARGET_SECONDS} s", ready < TARGET_SECONDS)
    print("  " + ", ".join(f"{name} {seconds:.1f} s" for name, seconds in seen.items()))
    print(f"  CPU until playable: {server_cpu:.1f} s in the server, {workers:.1f} s in the workers with the analysis")
    print(f"  Load: {psutil.getloadavg()[0]:.1f} on {os.cpu_count()} cores", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video", type=Path)
    parser.add_argument("--whole", action="store_true", help="also wait until all is drawn and playable (slow)")
    args = parser.parse_args()
    os.environ["DEEPFAKE_LOC_WHISPER"] = "off"
    with tempfile.TemporaryDirectory() as temporary_directory, sync_playwright() as playwright:
        directory = Path(temporary_directory)
        looped_video = write_looped_clip(args.video, 1200, directory / "looped.mp4")
        clips = {
            "1 hour of Opus": write_looped_clip(args.video, 3600, directory / "clip.opus"),
            "20 min of 720p MP4": remux_clip(looped_video, directory / "clip.mp4"),
            "20 min of 720p MPEG-TS": remux_clip(looped_video, directory / "clip.ts"),
        }
        with run_app(directory / "project") as (server, url):
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.set_default_timeout(1_800_000 if args.whole else 120_000)
            for title, clip in clips.items():
                warm_up_workers(page, url)
                measure_upload(page, server, title, clip, args.whole)


if __name__ == "__main__":
    main()
