"""A small labelled data set in AV-Deepfake1M's layout, cut from the example clips."""

import json

import numpy as np

from deepfake_loc.cli import main
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.audio import read_audio
from deepfake_loc.synthesis.writing import Codec, write_clip
from deepfake_loc.timeline import SAMPLE_RATE

EXAMPLES_BY_NAME = {example.path.name: example for example in EXAMPLES}
FLAC = Codec("flac", ".flac", SAMPLE_RATE)

SHORT_EXCERPTS = [f"--set=training.{key}=16" for key in ("sound_frames", "early_sound_frames", "video_frames")]


def run_cli(*arguments):
    return main([str(argument) for argument in arguments])


def read_files(directory):
    """Return the bytes of every file under `directory`, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write_dataset(directory, seconds=1.6, **clip_counts):
    """Write `clip_counts` clips by split. Every other clip holds part of the example's fake."""
    waveforms = [read_audio(EXAMPLES_BY_NAME[name].path) for name in ("reading.flac", "reading-voice.flac")]
    (fake,) = EXAMPLES_BY_NAME["reading-voice.flac"].fakes
    rng = np.random.default_rng(0)
    entries = []
    for split, count in clip_counts.items():
        for index in range(count):
            is_fake = index % 2
            name = f"{split}/{index}.flac"
            start = round(fake.start - seconds * rng.uniform(0.3, 0.7), 2)
            excerpt = waveforms[is_fake][round(start * SAMPLE_RATE) :][: round(seconds * SAMPLE_RATE)]
            write_clip(directory / name, excerpt, FLAC)
            spans = [[fake.start - start, min(seconds, fake.end - start)]] * is_fake
            labels = {"fake_segments": spans, "audio_fake_segments": spans, "visual_fake_segments": []}
            groups = {"modify_type": "audio_modified" if is_fake else "real", "generator": "example" * is_fake}
            entries.append({"file": name, "split": split, "duration": seconds, **labels, **groups})
    (directory / "labels.json").write_text(json.dumps(entries))
    return directory
