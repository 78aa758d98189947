"""Truncated and bit-flipped copies of small clips, and a function that runs every decoder on one."""

import random

import numpy as np

from deepfake_loc.media.audio import stream_audio
from deepfake_loc.media.container import probe_media
from deepfake_loc.media.playable import is_browser_playable
from deepfake_loc.media.provenance import read_provenance
from deepfake_loc.media.video import stream_video
from tests.media.synthetic import make_beep, write_clip

_BITEXACT = {"fflags": "bitexact"}  # no random serial numbers
CLIP_FORMATS = {
    "clip.mp4": {"options": {"movflags": "faststart"}},
    "clip.mov": {"video": "mjpeg", "pixel_format": "yuvj420p", "audio": "pcm_s16be"},
    "clip.mkv": {"audio": "flac", "options": _BITEXACT},
    "clip.webm": {"video": "libvpx", "audio": "libopus", "rate": 48_000, "options": _BITEXACT | {"live": "1"}},
    "clip.ts": {},
    "clip.avi": {"video": "mpeg4", "audio": "libmp3lame"},
    "clip.flac": {"video": None, "audio": "flac"},
    "clip.mp3": {"video": None, "audio": "libmp3lame"},
    "clip.ogg": {"video": None, "audio": "libopus", "options": _BITEXACT},
    "clip.wav": {"video": None, "audio": "pcm_s16le"},
}


def write_intact_clip(directory, name):
    return write_clip(
        directory / name, numbers=range(20), waveform=make_beep(16_000)[8_000:20_800], **CLIP_FORMATS[name]
    )


def corrupt_bytes(original, seed):
    """Return `original` truncated (one `seed` in four), or with 1, 4 or 30 bits flipped, mostly in the header."""
    rng, content = random.Random(seed), bytearray(original)
    if rng.random() < 0.25:
        return content[: int(len(original) * rng.random() ** 3)]
    for _ in range(rng.choice([1, 4, 30])):
        content[int(len(content) * rng.random() ** rng.choice([1, 3]))] ^= 1 << rng.randrange(8)
    return content


def decode_file(path, on_progress=lambda *_: None):
    """Decode `path` in every way, and return its duration in seconds. Raise `InputError` if it is refused."""
    probe_media(path)
    is_browser_playable(path)
    read_provenance(path)
    sample_count, shapes = 0, []
    for block in stream_audio(path):
        assert np.isfinite(block).all()
        on_progress((sample_count := sample_count + len(block)) / 16_000, None)
    for image in stream_video(path):
        shapes.append(None if image is None else image.shape)
        on_progress(len(shapes) / 25, None)
    assert len(set(shapes) - {None}) <= 1
    return max(sample_count / 16_000, len(shapes) / 25)
