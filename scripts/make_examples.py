"""Rebuild the app's example clips: python scripts/make_examples.py SPEECH.wav STATEMENT.mp4

assets/CREDITS.md says where the two recordings come from. Needs the `forge` extra. Each fake regenerates a span with
the same words and the same lip movements.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.face_detector import crop_square
from deepfake_loc.media.faces import track_faces
from deepfake_loc.media.video import stream_video
from deepfake_loc.synthesis.audio.codecs import Mimi
from deepfake_loc.synthesis.audio.splice import splice_audio
from deepfake_loc.synthesis.video import canvas, generators
from deepfake_loc.synthesis.writing import H264, VIDEO_CLIP_AUDIO_CODEC, Codec, write_clip
from deepfake_loc.timeline import SAMPLE_RATE, VIDEO_FRAME_RATE, Segment

CROP_CENTRE_Y = 0.58  # as a fraction of the face box's height
BANNER_TEXT = "DEMONSTRATION: PARTLY REGENERATED"


def regenerate_jaw(images: list[np.ndarray], fake: Segment, rng: Generator) -> None:
    """Regenerate the lower half of the largest face in `images` during `fake`, in place, as lip-sync models do."""
    span = slice(round(fake.start * VIDEO_FRAME_RATE), round(fake.end * VIDEO_FRAME_RATE))
    left, top, width, height = np.mean([frame.faces[0].box for frame in list(track_faces(images))[span]], 0)
    image_size = np.array(images[0].shape[1::-1])
    centre = np.array([left + width / 2, top + CROP_CENTRE_Y * height]) * image_size
    side = round(canvas.CROP_SCALE * width * image_size[0])
    crops = [crop_square(image, centre, side) for image in images[span]]
    generated = crops
    for add_artifact in generators.apply_patch_bottleneck, generators.reduce_resolution, generators.shift_colours:
        generated = add_artifact(generated, rng)
    blended = canvas.blend_frames(crops, generated, canvas.sample_blend_mask(rng, side, "jaw"))
    x, y = np.round(centre - side / 2).astype(int)
    for image, crop in zip(images[span], blended, strict=True):
        image[max(0, y) : y + side, x : x + side] = crop[max(0, -y) :]


def draw_banner(image: np.ndarray) -> None:
    """Label a 320 by 240 `image` as a demonstration, in place."""
    cv2.rectangle(image, (0, 224), (320, 240), (0, 0, 0), cv2.FILLED)
    cv2.putText(image, BANNER_TEXT, (22, 236), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255), 1, cv2.LINE_AA)


def write_examples(speech_path: Path, statement_path: Path) -> None:
    """Write each clip of `EXAMPLES`: the audio ones from `speech_path`, and the videos from `statement_path`."""
    mimi = Mimi()
    for example in EXAMPLES:
        rng = np.random.default_rng(0)
        is_video = example.path.suffix == ".mp4"
        waveform = read_audio(statement_path if is_video else speech_path)
        images = [image.copy() for image in stream_video(statement_path) if image is not None] if is_video else []
        for fake in example.fakes:
            if fake.track != "visual":
                span = round(fake.start * SAMPLE_RATE), round(fake.end * SAMPLE_RATE)
                waveform = splice_audio(waveform, mimi(waveform, rng), [span], rng)
            if fake.track != "audio":
                regenerate_jaw(images, fake, rng)
        if example.fakes:
            for image in images:
                draw_banner(image)
        if is_video:
            write_clip(example.path, waveform, VIDEO_CLIP_AUDIO_CODEC, images, H264(17, preset="slow"))
        else:
            write_clip(example.path, waveform, Codec("flac", ".flac", SAMPLE_RATE))


if __name__ == "__main__":
    write_examples(*map(Path, sys.argv[1:]))
