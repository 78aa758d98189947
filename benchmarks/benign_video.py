"""How often genuine video is flagged after a benign edit that lasts one second, or after heavy compression.

    python -m benchmarks.benign_video VIDEO_DIRECTORY [--weights CHECKPOINT]

Each row uses the first 3 s of every video in which a face is found, at 360p or less and without its audio.
"""

import argparse
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from deepfake_loc.analysis.pipeline import Analyzer
from deepfake_loc.media.container import find_media_files
from deepfake_loc.media.face_detector import MOUTH_LANDMARKS
from deepfake_loc.media.faces import track_faces
from deepfake_loc.media.video import stream_video
from deepfake_loc.synthesis.video.occluders import OCCLUDERS, sample_occluder
from deepfake_loc.synthesis.writing import H264, VIDEO_CLIP_AUDIO_CODEC, write_clip
from deepfake_loc.timeline import SAMPLE_RATE, VIDEO_FRAME_RATE

FRAME_COUNT = 75
MAX_SHORT_SIDE_PIXELS = 360
DEFOCUS_SIGMA = 0.015  # in face sizes
LIGHT_GAINS = 0.6, 0.7, 0.85  # BGR
DEFAULT_CRF, HEAVY_CRF = 20, 32

Images = list[np.ndarray]


def generate_edited_copies(images: Images, rng: Generator) -> Iterator[tuple[str, Images, int]]:
    """Yield (edit's name, images, CRF) for each edit of the middle second of `images`, if it shows a face."""
    start = max(0, (len(images) - VIDEO_FRAME_RATE) // 2)
    stop = start + VIDEO_FRAME_RATE
    faces = next(islice(track_faces(images), len(images) // 2, None)).faces
    if not faces:
        return
    image_size = np.array(images[0].shape[1::-1])
    mouth, face_size = faces[0].landmarks[MOUTH_LANDMARKS].mean(0) * image_size, faces[0].box[2] * image_size[0]
    span = images[start:stop]
    edited_spans = {
        "defocus": [cv2.GaussianBlur(image, (0, 0), DEFOCUS_SIGMA * face_size) for image in span],
        "dimmer, warmer light": [cv2.transform(image, np.diag(LIGHT_GAINS)) for image in span],
        "half the frame rate": [span[index - index % 2] for index in range(len(span))],
    }
    for kind in OCCLUDERS:
        occluder = sample_occluder(rng, kind)
        edited_spans[f"{kind} over the mouth"] = [occluder.composite(image, mouth, face_size)[0] for image in span]
    yield "no edit", images, DEFAULT_CRF
    yield f"CRF {HEAVY_CRF}", images, HEAVY_CRF
    for name, edited_span in edited_spans.items():
        yield name, images[:start] + edited_span + images[stop:], DEFAULT_CRF


def read_images(path: Path) -> Images:
    """Return the first `FRAME_COUNT` images of the video at `path`, cropped to the even sides that H.264 needs."""
    images = (image for image in stream_video(path, MAX_SHORT_SIDE_PIXELS) if image is not None)
    return [image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2].copy() for image in islice(images, FRAME_COUNT)]


def main() -> None:
    """Print a Markdown table row for each edit."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video_directory", type=Path, help="genuine videos of faces")
    parser.add_argument("--weights", type=Path)
    args = parser.parse_args()
    analyzer, rng = Analyzer(args.weights), np.random.default_rng(0)
    flags: dict[str, list[bool]] = {}
    with tempfile.TemporaryDirectory() as directory:
        copy_path = Path(directory, "copy.mp4")
        for images in filter(None, map(read_images, find_media_files(args.video_directory))):
            silence = np.zeros(SAMPLE_RATE // VIDEO_FRAME_RATE, np.float32)  # too short for the audio models to run
            for name, edited_images, crf in generate_edited_copies(images, rng):
                write_clip(copy_path, silence, VIDEO_CLIP_AUDIO_CODEC, edited_images, H264(crf))
                flags.setdefault(name, []).append(bool(analyzer(copy_path).segments))
    for name, values in flags.items():
        print(f"| {name} | {sum(values)} of {len(values)} |")


if __name__ == "__main__":
    main()
