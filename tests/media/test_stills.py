"""Key frames are the clip's own frames, upright, at the times that they are labelled with."""

import cv2
import numpy as np
import pytest

from deepfake_loc.media.stills import extract_key_frames
from tests.media.synthetic import read_frame_number, write_clip


@pytest.mark.parametrize(("name", "seconds", "fps"), [("a.mp4", 2, 25), ("a.mp4", 240, 1), ("a.ts", 240, 1)])
def test_extract_key_frames_labels_upright_frames_from_across_the_clip(tmp_path, name, seconds, fps):
    turns = int(name.endswith(".mp4"))
    path = write_clip(tmp_path / name, audio=None, fps=fps, numbers=range(seconds * fps), turns=turns)
    decoded_frames = []
    key_frames = extract_key_frames(path, seconds, lambda: decoded_frames.append(1))
    times = [time for time, _ in key_frames]
    numbers = [read_frame_number(cv2.imdecode(np.frombuffer(jpeg, np.uint8), 1)) for _, jpeg in key_frames]
    assert numbers == [round(time * fps) for time in times] and len(set(numbers)) == len(numbers) >= 10
    assert times[0] < 0.15 * seconds and times[-1] > 0.85 * seconds
    assert len(decoded_frames) < 150


def test_extract_key_frames_drops_repeated_frames(tmp_path):
    path = write_clip(tmp_path / "still.mp4", audio=None, numbers=[0, 256, 512, 768], fps=256)
    assert len(extract_key_frames(path, 3)) == 1
    assert extract_key_frames(write_clip(tmp_path / "voice.flac", video=None, audio="flac"), 2) == []
