"""Measure the cost of a batch of short talking-face clips, on one worker and on one for each core.

    python -m benchmarks.batch [--clips 16]

Each clip stands for one of AV-Deepfake1M: 6 s of one face that fills 224 x 224 pixels. Needs Linux or macOS.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path

import cv2

from deepfake_loc.cli import main as run_cli
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.video import stream_video
from deepfake_loc.synthesis.writing import H264, Codec, write_clip
from deepfake_loc.timeline import SAMPLE_RATE, VIDEO_FRAME_RATE

CLIP_SECONDS = 6
FACE_PIXELS = 224
FACE_REGION = slice(5, 105), slice(148, 248)  # rows and columns of statement.mp4


def time_analyze(*arguments: object) -> tuple[float, float]:
    """Run `analyze` with `arguments`, and return the wall_seconds seconds and the workers' CPU seconds."""
    before, start = os.times(), time.perf_counter()
    with redirect_stdout(None):
        if run_cli(["analyze", *map(str, arguments)]):
            sys.exit(1)
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clips", type=int, default=16)
    clip_count = parser.parse_args().clips
    source = next(example.path for example in EXAMPLES if example.path.name == "statement.mp4")
    images = islice(stream_video(source), CLIP_SECONDS * VIDEO_FRAME_RATE)
    faces = [cv2.resize(image[FACE_REGION], (FACE_PIXELS, FACE_PIXELS)) for image in images if image is not None]
    with tempfile.TemporaryDirectory() as temporary_directory:
        (clips := Path(temporary_directory, "clips")).mkdir()
        samples = read_audio(source)[: CLIP_SECONDS * SAMPLE_RATE]
        write_clip(first := clips / "0.mp4", samples, Codec("aac", ".mp4", SAMPLE_RATE), faces, H264(23))
        for number in range(1, clip_count):
            shutil.copy(first, clips / f"{number}.mp4")
        serial_seconds, _ = time_analyze(clips, "--out", f"{temporary_directory}/one", "--workers=1")
        wall_seconds, cpu_seconds = time_analyze(clips, "--out", output_directory := Path(temporary_directory, "all"))
        _, resume_cpu_seconds = time_analyze(clips, "--out", output_directory)
        output_bytes = sum(path.stat().st_size for path in output_directory.iterdir())
    print(f"A worker for each of {os.cpu_count()} cores: {serial_seconds / wall_seconds:.2f} times one worker's speed")
    print(f"The cores were {cpu_seconds / wall_seconds / (os.cpu_count() or 1):.0%} busy")
    print(f"Starting the workers and reusing every result: {resume_cpu_seconds:.1f} s of CPU")
    clip_cpu_seconds = (cpu_seconds - resume_cpu_seconds) / clip_count
    print(f"Each clip, beyond that: {clip_cpu_seconds:.2f} s of CPU and {output_bytes / clip_count / 1000:.0f} kB")


if __name__ == "__main__":
    main()
