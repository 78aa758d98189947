import cv2
import numpy as np
import pytest

from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.face_detector import MOUTH_LANDMARKS, crop_square
from deepfake_loc.media.faces import (
    COVERED_MOUTH_REASON,
    MAX_FACES,
    NO_FACE_REASON,
    NO_VIDEO_REASON,
    drop_covered_faces,
    track_faces,
)
from deepfake_loc.media.video import stream_video
from deepfake_loc.synthesis.video.occluders import sample_occluder


@pytest.fixture(scope="module")
def images():
    return list(stream_video(next(e.path for e in EXAMPLES if e.path.name == "statement.mp4")))[:80]


def get_face_centers(frame):
    return [(left + width / 2, top + height / 2) for left, top, width, height in (face.box for face in frame.faces)]


def test_track_faces_follows_both_faces_in_every_frame(images):
    frames = list(track_faces(images))
    assert [[face.id for face in frame.faces] for frame in frames] == [[1, 2]] * 80
    for frame in frames:
        np.testing.assert_allclose(get_face_centers(frame), [(0.62, 0.21), (0.26, 0.3)], atol=0.05)


def test_track_faces_keeps_the_crop_stable_on_a_moving_face(images):
    large = cv2.resize(images[0], None, fx=2, fy=2)
    frames = list(track_faces(np.roll(large, round(40 * np.sin(t / 6)), 1) for t in range(60)))
    crops = np.array([frame.faces[0].crop for frame in frames], float)
    assert np.abs(np.diff(crops, axis=0)).mean() < 2


def test_track_faces_starts_new_tracks_at_a_cut_and_explains_empty_frames(images):
    blank = np.zeros_like(images[0])
    frames = list(track_faces([None] * 5 + images[:30] + [blank] * 10 + images[:30]))
    assert [frame.reason for frame in frames] == [NO_VIDEO_REASON] * 5 + [""] * 30 + [NO_FACE_REASON] * 10 + [""] * 30
    assert not {face.id for face in frames[34].faces} & {face.id for face in frames[45].faces}


def test_track_faces_extends_a_new_track_backwards(images):
    covered = [image.copy() for image in images]
    for image in covered[:28]:
        image[40:105, 50:115] = image[40:105, 50:115].mean((0, 1))
    counts = [len(frame.faces) for frame in track_faces(covered)]
    assert set(counts[:28]) == {1} and set(counts[31:]) == {2}


def test_track_faces_keeps_the_largest_faces_of_a_crowd(images):
    frame = list(track_faces(np.tile(image[:120], (2, 2, 1)) for image in images[:30]))[15]
    assert frame.is_crowded and len(frame.faces) == MAX_FACES


@pytest.mark.parametrize("gains", [(0.2, 0.2, 0.2), (1, 0.25, 0.6), (0.1, 0.3, 1)], ids=["dark", "purple", "red"])
def test_track_faces_finds_faces_in_dim_or_coloured_light(images, gains):
    frames = track_faces(cv2.transform(image, np.diag(gains)) for image in images[:12])
    for frame in frames:
        np.testing.assert_allclose(get_face_centers(frame), [(0.62, 0.21), (0.26, 0.3)], atol=0.05)


def test_track_faces_finds_nothing_in_noise_or_in_a_tiny_frame():
    noise = cv2.resize(np.random.default_rng(0).integers(0, 256, (45, 80, 3), np.uint8), (640, 360))
    for image in noise, noise[:2, :2], noise[:2], noise[:30, :30]:
        assert {frame.reason for frame in track_faces([image] * 8)} == {NO_FACE_REASON}


def test_track_faces_orders_the_landmarks_within_the_box(images):
    face = next(track_faces(images[:12])).faces[0]
    left_eye, right_eye, nose, left_corner, right_corner = (face.landmarks - face.box[:2]) / face.box[2:]
    np.testing.assert_allclose([left_eye, right_eye], [(0.32, 0.39), (0.68, 0.39)], atol=0.08)
    np.testing.assert_allclose([nose, left_corner, right_corner], [(0.5, 0.58), (0.36, 0.73), (0.64, 0.73)], atol=0.08)


@pytest.mark.parametrize("degrees", [-28, 28])
def test_track_faces_levels_the_crop_of_a_tilted_face(images, degrees):
    def get_thumbnail(image):
        crop = next(track_faces([image] * 8)).faces[0].crop
        return cv2.resize(crop, (16, 16), interpolation=cv2.INTER_AREA).ravel()

    center = np.multiply(get_face_centers(next(track_faces(images[:8])))[0], images[0].shape[1::-1])
    upright = crop_square(images[0], center, 130)
    tilted = cv2.warpAffine(upright, cv2.getRotationMatrix2D((65, 65), degrees, 1), (130, 130))
    assert np.corrcoef(get_thumbnail(upright), get_thumbnail(tilted))[0, 1] > 0.85


@pytest.mark.parametrize("kind", ["caption", "box", "sticker", "hand"])
def test_drop_covered_faces_leaves_out_every_frame_with_a_covered_mouth(images, kind):
    clip = [cv2.resize(image[:150, 150:], None, fx=2, fy=2) for image in images[:50]]
    (face,), size = next(track_faces(clip[20:30])).faces, np.array(clip[0].shape[1::-1])
    mouth, occluder = face.landmarks[MOUTH_LANDMARKS].mean(0) * size, sample_occluder(np.random.default_rng(1), kind)
    clip[18:31] = [occluder.composite(image, mouth, face.box[2] * size[0])[0] for image in clip[18:31]]
    frames = list(drop_covered_faces(track_faces(clip)))
    assert {frame.reason for frame in frames[18:31]} == {COVERED_MOUTH_REASON}
    assert [[face.id for face in frame.faces] for frame in frames[:14] + frames[35:]] == [[1]] * 14 + [[2]] * 15
