import av
import cv2
import numpy as np
import pytest
from pytest import approx

from benchmarks.compare_copies import VIDEO_CHANGES, Clip, apply_edit, simulate_reupload
from deepfake_loc import compare
from deepfake_loc.comparison.video import detect_face_edits


@pytest.fixture(scope="module")
def original(tmp_path_factory, statement):
    return statement[:100].write(tmp_path_factory.mktemp("original") / "original.mp4")


@pytest.fixture
def compare_with_statement(tmp_path, original):
    return lambda clip: compare(clip.write(tmp_path / "copy.mp4", crf=26), original)


def summarize_edits(comparison):
    return [(edit.kind, edit.track, edit.start, edit.end) for edit in comparison.segments]


def expect_edit(kind, track, start, end):
    return kind, track, approx(start, abs=0.06), approx(end, abs=0.06)


def mute_clip(clip):
    return Clip(0 * clip.waveform, clip.frames)


def test_compare_lists_reupload_changes_without_edits(statement, compare_with_statement):
    comparison = compare_with_statement(
        simulate_reupload(statement[10:100], [*VIDEO_CHANGES, "faster"], None, np.random.default_rng(1))[0]
    )
    assert (comparison.verdict, comparison.segments) == ("no_differences_found", [])
    assert {"rescaled", "overlay", "cropped", "mirrored", "speed"} <= {change.kind for change in comparison.changes}
    assert {piece.track: piece.original_time(1) for piece in comparison.pieces} == {
        "audio": approx(1.65, abs=0.05),
        "visual": approx(1.65, abs=0.05),
    }


def test_compare_ignores_pan_and_zoom(statement, compare_with_statement):
    def pan_and_zoom(index, image):
        zoom = 1.4 if 40 <= index < 60 else 1.1
        matrix = cv2.getRotationMatrix2D((160 + 60 * np.sin(index / 20), 100), 0, zoom)
        return cv2.warpAffine(image, matrix, (320, 240))

    clip = statement[:80]
    assert (
        compare_with_statement(
            Clip(clip.waveform, [pan_and_zoom(index, image) for index, image in enumerate(clip.frames)])
        ).segments
        == []
    )


def test_compare_finds_a_replaced_mouth(statement, compare_with_statement):
    edited, start, end = apply_edit(statement[:90], "mouth", 30, 42, statement[150:175])
    comparison = compare_with_statement(
        simulate_reupload(edited, ["cropped", "mirrored"], None, np.random.default_rng(1))[0]
    )
    assert summarize_edits(comparison) == [expect_edit("replaced", "visual", start, end)]


def test_compare_merges_a_cut_in_both_tracks(statement, compare_with_statement):
    assert summarize_edits(compare_with_statement(statement[:40] + statement[55:100])) == [
        expect_edit("removed", "both", 1.6, 1.6)
    ]


def test_compare_aligns_video_without_audio(statement, compare_with_statement):
    comparison = compare_with_statement(mute_clip(statement[10:45] + statement[60:100]))
    assert summarize_edits(comparison) == [expect_edit("removed", "visual", 1.4, 1.4)]
    assert comparison.segments[0].original_start == approx(1.8, abs=0.08)
    assert [gap.track for gap in comparison.uncompared] == ["audio"]


def test_compare_reports_other_footage_of_the_scene_as_unrelated(statement, compare_with_statement):
    assert compare_with_statement(statement[140:200]).verdict == "unrelated"


def test_compare_finds_dubbed_audio(statement, reading, compare_with_statement):
    comparison = compare_with_statement(Clip(reading[:75].waveform, statement.frames[:75]))
    assert summarize_edits(comparison) == [expect_edit("replaced", "audio", 0, 3)]


def test_compare_is_inconclusive_when_only_the_audio_matches(statement, compare_with_statement):
    noise_image = cv2.resize(np.random.default_rng(1).integers(0, 255, (24, 32, 3), np.uint8), (320, 240))
    comparison = compare_with_statement(Clip(statement[:50].waveform, [noise_image] * 50))
    assert (comparison.verdict, comparison.segments) == ("inconclusive", [])
    assert "video could not be matched" in comparison.reason


@pytest.fixture(scope="module")
def small_face_reference(tmp_path_factory, statement):
    return statement[130:190].write(tmp_path_factory.mktemp("small-face") / "original.mp4", crf=10)


def test_compare_finds_a_small_regenerated_face_after_reencoding(tmp_path, example_paths, small_face_reference):
    edited = Clip.read(example_paths["statement-both.mp4"])[130:190]
    comparison = compare(edited.write(tmp_path / "copy.mp4", crf=21), small_face_reference)
    assert summarize_edits(comparison) == [expect_edit("replaced", "both", 0.72, 1.84)]


@pytest.mark.parametrize("crf", [21, 28])
def test_compare_ignores_reencoding_of_a_small_face(tmp_path, statement, small_face_reference, crf):
    comparison = compare(statement[130:190].write(tmp_path / "copy.mp4", crf=crf), small_face_reference)
    assert comparison.verdict == "no_differences_found"


def test_detect_face_edits_needs_a_longer_span_at_full_resolution():
    canvas_errors, face_errors = np.ones((2, 100))
    canvas_errors[10:17] = face_errors[10:17] = face_errors[30:42] = face_errors[60:73] = 4
    assert np.flatnonzero(detect_face_edits(canvas_errors, face_errors)).tolist() == [*range(10, 17), *range(60, 73)]


def test_compare_reports_the_upright_size_of_a_rotated_video(tmp_path, statement):
    frames = [np.ascontiguousarray(frame[:, 100:280]) for frame in statement.frames[:40]]
    sideways_path = tmp_path / "sideways.mp4"
    with av.open(sideways_path, "w") as container:
        stream = container.add_stream("libx264", 25, width=240, height=180)
        stream.set_display_rotation(90)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.rot90(frame, -1).copy(), "bgr24")))
        container.mux(stream.encode())

    def describe_rescaling(size):
        copy = Clip(statement[:40].waveform, [cv2.resize(frame, size) for frame in frames])
        comparison = compare(copy.write(tmp_path / "copy.mp4"), sideways_path)
        assert comparison.pieces
        return [change.description for change in comparison.changes if change.kind == "rescaled"]

    assert describe_rescaling((180, 240)) == []
    assert describe_rescaling((240, 320)) == ["Its frames are 240 x 320 pixels; the original's are 180 x 240."]
