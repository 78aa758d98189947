"""Time each command but `analyze`, on a small input and on one ten times as large.

    python -m benchmarks.commands [JOB...]

Times are for a whole process, apart from the three jobs that the app does in a warm one: import, export and the
transcript, which needs the Whisper model to be on this machine. Needs Linux or macOS.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.analysis import measure_command, write_looped_clip
from deepfake_loc.analysis.transcript import DEFAULT_MODEL, is_downloaded, preload_model, transcribe
from deepfake_loc.annotation.exchange import collect_final_labels, import_labels
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.files import compute_sha256
from deepfake_loc.labels import LabelSet, read_label_sets, write_label_sets
from deepfake_loc.store import PROJECT_OWNER, Store
from deepfake_loc.timeline import AUDIO_FRAME_RATE, Analysis, Curve, Media, Segment

Job = Callable[[], object]

EXAMPLE_PATHS = {example.path.name: example.path for example in EXAMPLES}


def make_segments(count: int) -> list[Segment]:
    """Return `count` segments, one in every 5 s."""
    return [Segment(5 * n + 2.3, 5 * n + 3.5, 0.9, id=f"m{n}", note="a word") for n in range(count)]


def write_looped_example(directory: Path, example: str, seconds: int) -> Path:
    """Loop the bundled `example` to `seconds` under `directory`, and return the new clip's path."""
    suffix = ".mp4" if example.endswith(".mp4") else ".opus"
    return write_looped_clip(EXAMPLE_PATHS[example], seconds, directory / example / f"clip{suffix}")


def prepare_convert(source: str, target: str, directory: Path, segment_count: int) -> Job:
    write_label_sets([LabelSet(make_segments(segment_count))], directory / source)
    return partial(measure_command, "convert", directory / source, directory / target)


def prepare_compare(suspect: str, original: str, directory: Path, seconds: int) -> Job:
    clips = [write_looped_example(directory, name, seconds) for name in (suspect, original)]
    return partial(measure_command, "compare", *clips, "--out", directory)


def prepare_transcript(directory: Path, seconds: int) -> Job:
    preload_model(path := write_looped_example(directory, "reading.flac", seconds), DEFAULT_MODEL)
    return partial(transcribe, path)


def prepare_report(directory: Path, seconds: int) -> Job:
    """Return a job that writes the report on a saved result, for a clip of `seconds`."""
    path, findings = write_looped_example(directory, "reading-voice.flac", seconds), make_segments(seconds // 5)
    scores = {"audio": Curve(AUDIO_FRAME_RATE, np.zeros(seconds * AUDIO_FRAME_RATE)), "visual": None}
    Analysis(Media(path.name, compute_sha256(path), seconds, True), "signs_found", findings, findings, scores).save(
        directory / "a.json"
    )
    return partial(
        measure_command, "report", path, "--result", directory / "a.json", "--no-transcript", "--out", directory
    )


def prepare_project_import(directory: Path, clip_count: int) -> Job:
    store = Store(directory)
    for number in range(clip_count):
        (directory / "clip").write_text(str(number))
        store.add_clip(PROJECT_OWNER, directory / "clip", f"{number}.wav", move=True)
    write_label_sets(
        (LabelSet(make_segments(5), Media(f"{n}.wav", "", 0)) for n in range(clip_count)), directory / "in.csv"
    )
    return lambda: import_labels(store, read_label_sets(directory / "in.csv"), "annotator", reviewed=True)


def prepare_project_export(directory: Path, clip_count: int) -> Job:
    prepare_project_import(directory, clip_count)()
    return lambda: write_label_sets(collect_final_labels(Store(directory))[0].values(), directory / "out.csv")


def prepare_evaluate(directory: Path, clip_count: int) -> Job:
    """Return a job that evaluates 50 random proposals for each of `clip_count` clips, with bootstrapping."""
    names, rng = [f"{number}.mp4" for number in range(clip_count)], np.random.default_rng(0)
    labels = [LabelSet(make_segments(number % 3), Media(name, "", 10)) for number, name in enumerate(names)]
    write_label_sets(labels, directory / "labels.json", "av-deepfake1m")
    rows = (rng.random((clip_count, 50, 3)) * [1, 8, 2]).round(3)
    rows[..., 2] += rows[..., 1]
    (directory / "prediction.json").write_text(json.dumps(dict(zip(names, rows.tolist(), strict=True))))
    return partial(
        measure_command, "evaluate", directory / "labels.json", "--predictions", directory / "prediction.json"
    )


def prepare_forge(kind: str, example: str, directory: Path, clip_count: int) -> Job:
    for speaker in ("one", "other"):
        (directory / kind / speaker).mkdir(parents=True)
        shutil.copy(EXAMPLE_PATHS[example], directory / kind / speaker)
    return partial(
        measure_command,
        "forge",
        f"--{kind}",
        directory / kind,
        f"--{kind}-clips",
        clip_count,
        "--out",
        directory / "out",
    )


# Each job's name, the function that prepares it in a directory, its small size, and the unit of that size.
JOBS: list[tuple[str, Callable[[Path, int], Job], int, str]] = [
    ("convert, CSV to ELAN", partial(prepare_convert, "in.csv", "out.eaf"), 1000, "segments"),
    ("convert, TextGrid to JSON", partial(prepare_convert, "in.TextGrid", "out.json"), 1000, "segments"),
    ("compare, audio", partial(prepare_compare, "reading-voice.flac", "reading.flac"), 20, "s, edited every 5"),
    ("compare, 720p video", partial(prepare_compare, "statement-face.mp4", "statement.mp4"), 5, "s, edited every 5"),
    ("transcript", prepare_transcript, 5, "s"),
    ("report", prepare_report, 60, "s, a finding every 5"),
    ("import", prepare_project_import, 300, "clips"),
    ("export", prepare_project_export, 300, "clips"),
    ("evaluate", prepare_evaluate, 500, "clips"),
    ("forge, speech", partial(prepare_forge, "speech", "reading.flac"), 10, "clips"),
    ("forge, video", partial(prepare_forge, "video", "statement.mp4"), 1, "clips"),
]


def time_job(job: Job) -> tuple[float, float]:
    """Run `job`, and return its wall seconds and its CPU seconds, those of child processes included."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    job()
    return time.perf_counter() - wall, sum(os.times()[:4]) - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="only the jobs whose names begin so")
    name_prefixes = tuple(parser.parse_args().jobs) or ""
    print("| Job | Small input | Time (CPU) | Ten times the input | Ratio of CPU times |\n|---|---|---|---|---|")
    for name, prepare_job, size, unit in JOBS:
        if name.startswith(name_prefixes) and (prepare_job is not prepare_transcript or is_downloaded()):
            with tempfile.TemporaryDirectory() as small_directory, tempfile.TemporaryDirectory() as large_directory:
                small, large = (
                    time_job(prepare_job(Path(small_directory), size)),
                    time_job(prepare_job(Path(large_directory), 10 * size)),
                )
            times = " | ".join(f"{wall:.2f} s ({cpu:.2f})" for wall, cpu in (small, large))
            print(f"| {name} | {size:,} {unit} | {times} | {large[1] / small[1]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
