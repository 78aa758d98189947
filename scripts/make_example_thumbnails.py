"""Write the first screen's thumbnail of each demonstration clip.

    python scripts/make_example_thumbnails.py

A video gets the frame in the middle of its first fake, or its first frame. Audio gets its waveform.
"""

from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from deepfake_loc.examples import EXAMPLES, Example
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.stills import draw_waveform, encode_jpeg
from deepfake_loc.media.video import stream_video
from deepfake_loc.timeline import SAMPLE_RATE, VIDEO_FRAME_RATE

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "deepfake_loc/ui/static/check/thumbnails"
WIDTH, HEIGHT = 480, 270
TRUTH_BGR = 232, 159, 207


def render_thumbnail(example: Example) -> np.ndarray:
    """Return the BGR thumbnail of `example`. In a waveform, the faked spans are tinted."""
    seconds = (example.fakes[0].start + example.fakes[0].end) / 2 if example.fakes else 0
    frame = next(islice(stream_video(example.path, HEIGHT), int(seconds * VIDEO_FRAME_RATE), None), None)
    if frame is not None:
        return frame
    samples = read_audio(example.path)
    image = draw_waveform(np.abs(samples), WIDTH, HEIGHT)
    for fake in example.fakes:
        left, right = (round(time * SAMPLE_RATE / len(samples) * WIDTH) for time in (fake.start, fake.end))
        span = image[:, left:right]
        span[:] = cv2.addWeighted(span, 0.65, np.full_like(span, TRUTH_BGR), 0.35, 0)
    return image


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for example in EXAMPLES:
        (OUTPUT_DIRECTORY / f"{example.path.stem}.jpg").write_bytes(encode_jpeg(render_thumbnail(example)))
