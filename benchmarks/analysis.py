"""Analysis speed and memory against a bare XLS-R-sized forward pass, timed in the same run.

    python -m benchmarks.analysis TALKING_FACE_VIDEO [--long]

The video is looped to each length and scaled to 720p. Times are for a whole `deepfake-loc analyze` process, from its
start to the saved result. Needs Linux or macOS.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
import torch

from deepfake_loc import analyze
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.video import stream_video
from deepfake_loc.models.hbmnet.cpg import BoundaryMatching
from deepfake_loc.synthesis.writing import H264, Codec, write_clip
from deepfake_loc.timeline import SAMPLE_RATE, VIDEO_FRAME_RATE

LOOP_SECONDS = 5
BASELINE_INPUT_SECONDS = 4
# Each job is (frame height, seconds), and a height of 0 stands for audio only.
JOBS = [(0, 5), (0, 60), (0, 600), (720, 10), (720, 60)]
LONG_JOBS = [(0, 3600), (0, 10_800), (720, 1200), (2160, 10)]
IN_PROCESS_JOB_SECONDS = 60  # jobs of this length are also timed with the weights already loaded


def measure_min_seconds(function: Callable[[], object], repeat_count: int = 3) -> float:
    """Return the shortest wall time of `repeat_count` calls of `function`."""
    return min(timeit.repeat(function, repeat=repeat_count, number=1))


def measure_baseline_cost() -> float:
    """Return the seconds that an encoder of XLS-R's size takes per second of audio."""
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    sizes = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}
    model = Wav2Vec2Model(Wav2Vec2Config(**sizes, feat_extract_norm="layer", do_stable_layer_norm=True)).eval()
    waveforms = torch.randn(1, BASELINE_INPUT_SECONDS * SAMPLE_RATE)
    return measure_min_seconds(partial(model, waveforms)) / BASELINE_INPUT_SECONDS


def _write_loop_unit(source: Path, path: Path, height: int) -> None:
    """Write the first 5 s of `source` to `path`: as Opus for the suffix .opus, else as 16:9 H.264 of `height`."""
    waveform = np.resize(read_audio(source), LOOP_SECONDS * SAMPLE_RATE)
    if path.suffix == ".opus":
        write_clip(path, waveform, Codec("libopus", ".opus", 48_000, 32))
        return
    width = height * 16 // 9
    images = []
    for image in itertools.islice(stream_video(source), LOOP_SECONDS * VIDEO_FRAME_RATE):
        if image is not None:
            scale = height / image.shape[0]
            scaled = cv2.resize(image, None, fx=scale, fy=scale)[:, :width]
            images.append(np.pad(scaled, ((0, 0), (0, width - scaled.shape[1]), (0, 0)), "edge"))
    write_clip(path, waveform, Codec("aac", ".mp4", 48_000, 96), images, H264(21))


def write_looped_clip(source: Path, seconds: int, path: Path, height: int = 720) -> Path:
    """Write the first 5 s of `source`, repeated to `seconds`, to `path` (.opus, or .mp4 of `height`) and return it."""
    unit_path = path.with_stem(f"unit{height}")
    if not unit_path.exists():
        _write_loop_unit(source, unit_path, height)
    with av.open(str(path), "w") as output:
        streams = {}
        for loop_index in range(seconds // LOOP_SECONDS):
            with av.open(str(unit_path)) as container:
                if not streams:
                    streams = {stream.index: output.add_stream_from_template(stream) for stream in container.streams}
                for packet in container.demux():
                    if packet.dts is None:
                        continue
                    if loop_index and packet.stream.type == "audio" and packet.pts < 0:  # the encoder's priming
                        continue
                    shift = round(LOOP_SECONDS * loop_index / packet.time_base)
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = streams[packet.stream.index]
                    output.mux(packet)
    return path


def measure_command(*arguments: object) -> tuple[float, float]:
    """Run `deepfake-loc` with `arguments`, and return its wall time in seconds and its peak memory in GB.

    A small parent process measures it, which keeps this process's memory out of the count.
    """
    parent_script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start_time = time.perf_counter()
    max_rss = subprocess.check_output(
        [sys.executable, "-c", parent_script, sys.executable, "-m", "deepfake_loc", *map(str, arguments)]
    )
    rss_units_per_gb = 1e9 if sys.platform == "darwin" else 1e6
    return time.perf_counter() - start_time, int(max_rss) / rss_units_per_gb


def compare_boundary_matching() -> str:
    """Time `BoundaryMatching` against BMN's dense mask of (T, N * L * T), and at four times the length."""
    in_channels, out_channels, durations, sample_count, frame_count = 257, 512, 60, 10, 512
    layer = BoundaryMatching(in_channels, out_channels, durations, sample_count)
    x = torch.randn(1, in_channels, frame_count)
    mask = torch.rand(frame_count, sample_count * durations * frame_count)
    weight = torch.randn(out_channels, in_channels * sample_count)
    dense_seconds = measure_min_seconds(lambda: weight @ (x[0] @ mask).view(in_channels * sample_count, -1), 2)
    layer_seconds = measure_min_seconds(partial(layer, x))
    long_input_seconds = measure_min_seconds(partial(layer, x.repeat(1, 1, 4)))
    return (
        f"{dense_seconds / layer_seconds:.0f} times the dense form's speed; "
        f"{long_input_seconds / layer_seconds:.1f} times the time at 4 times the length"
    )


@torch.inference_mode()
def main() -> None:
    """Print the baseline's speed, and then the time and memory of each job."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video", type=Path, help="a video of a talking face")
    parser.add_argument("--long", action="store_true", help="also hours of audio, 20 minutes of video, and 4K")
    args = parser.parse_args()
    baseline_cost = measure_baseline_cost()
    print(f"Baseline on {os.cpu_count()} cores: {1 / baseline_cost:.1f} times real time")
    print(f"BM layer: {compare_boundary_matching()}")
    print(f"--help: {measure_command('--help')[0]:.2f} s")
    with tempfile.TemporaryDirectory() as directory:
        for height, seconds in JOBS + LONG_JOBS if args.long else JOBS:
            clip = write_looped_clip(
                args.video, seconds, Path(directory, "clip.mp4" if height else "clip.opus"), height
            )
            elapsed, peak_gb = measure_command("analyze", clip, "--out", Path(directory, f"results-{height}-{seconds}"))
            description = f"{seconds} s of {f'{height}p video' if height else 'audio'}"
            speedup = baseline_cost * seconds / elapsed
            print(f"{description}: {elapsed:.1f} s, {speedup:.1f} times the baseline's speed, {peak_gb:.2f} GB")
            if seconds == IN_PROCESS_JOB_SECONDS:
                elapsed = measure_min_seconds(partial(analyze, clip), 2)
                print(f"  in Python, once loaded: {elapsed:.1f} s, {baseline_cost * seconds / elapsed:.1f} times")


if __name__ == "__main__":
    main()
