import cv2
import numpy as np
import pytest

from deepfake_loc import analyze
from deepfake_loc.analysis.focus import OUT_OF_FOCUS_REASON, find_focused_frames, measure_sharpness
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.faces import collect_face_tracks, track_faces
from deepfake_loc.media.video import stream_video
from deepfake_loc.models.frontends.face_features import FaceMapExtractor
from deepfake_loc.synthesis.video.canvas import blend_frames
from deepfake_loc.synthesis.writing import H264, VIDEO_CLIP_AUDIO_CODEC, write_clip

FRAME_COUNT = 40
BLURRED_FRAMES = slice(15, 27)


@pytest.fixture(scope="module")
def images():
    path = next(example.path for example in EXAMPLES if example.path.name == "statement.mp4")
    return list(stream_video(path))[:FRAME_COUNT]


def blur_images(images):
    return [cv2.GaussianBlur(image, (0, 0), 1.5) for image in images]


def test_analyze_reports_a_defocus_as_a_gap_and_not_as_a_finding(images, tmp_path):
    edited = list(images)
    edited[BLURRED_FRAMES] = blur_images(images[BLURRED_FRAMES])
    write_clip(tmp_path / "clip.mp4", np.zeros(640), VIDEO_CLIP_AUDIO_CODEC, edited, H264(18))
    result = analyze(tmp_path / "clip.mp4")
    assert result.verdict == "no_signs_found"
    (gap,) = (gap for gap in result.unexamined if gap.track == "visual")
    assert gap.reason == OUT_OF_FOCUS_REASON
    assert (gap.start, gap.end) == pytest.approx((0.6, 1.08), abs=0.05)
    scores = result.scores["visual"].values
    assert np.isnan(scores[BLURRED_FRAMES]).all() and np.isfinite(scores[:14]).all()


def test_find_focused_frames_keeps_the_frames_in_which_only_the_mouth_and_jaw_are_blurred(images):
    _, crops = collect_face_tracks(track_faces(images))[0]
    side = len(crops[0])
    jaw_mask = np.zeros((side, side), np.float32)
    jaw_mask[side // 2 : -side // 8, side // 5 : -side // 5] = 1
    crops[BLURRED_FRAMES] = blend_frames(crops[BLURRED_FRAMES], blur_images(crops[BLURRED_FRAMES]), jaw_mask)
    assert find_focused_frames(measure_sharpness(np.array(list(map(FaceMapExtractor(), crops))))).all()


def test_find_focused_frames_includes_the_ramps_of_a_defocus_and_ignores_brief_or_slight_drops():
    sharpness = np.zeros((3, 100), np.float32)
    sharpness[:, 10:13] = -2
    sharpness[:, 25:40] = -0.3
    sharpness[:, 60:68] = [-0.1, -0.3, -1, -1, -1, -1, -0.3, -0.1]
    assert np.flatnonzero(~find_focused_frames(sharpness)).tolist() == list(range(61, 67))


@pytest.mark.parametrize("region_sharpness", [(-1, -0.3, -2), (-1, -1, 0)], ids=["sharp surroundings", "sharp mouth"])
def test_find_focused_frames_keeps_frames_in_which_one_region_stays_sharp(region_sharpness):
    sharpness = np.zeros((3, 100), np.float32)
    sharpness[:, 40:60] = np.array(region_sharpness)[:, None]
    assert find_focused_frames(sharpness).all()


def test_find_focused_frames_keeps_a_lasting_change_of_sharpness():
    assert find_focused_frames(np.tile(np.repeat(np.float32([0, -2]), 500), (3, 1))).all()
