"""The checkpoints and results of earlier releases still load, and give what they gave then."""

import json
from pathlib import Path

import numpy as np
import pytest

from deepfake_loc import Analysis, analyze
from deepfake_loc.media.face_detector import crop_square
from deepfake_loc.media.faces import Face, FaceFrame
from deepfake_loc.models.checkpoint import Checkpoint
from tests.models.released import EXAMPLE_PATHS, assert_summary_matches, read_release, write_released_checkpoint


@pytest.fixture(autouse=True)
def released_face_boxes(monkeypatch):
    """Crop the faces of statement.mp4 where the releases' cascades found them, so that the networks get equal input."""
    recorded = np.load(Path(__file__).with_name("face-boxes-0.3.0.npy"))  # (frames, faces, box and crop side)

    def crop_face(face_id, image, left, top, width, height, side):
        center = np.multiply((left + width / 2, top + 0.58 * height), image.shape[1::-1])
        crop = crop_square(image, center, int(side))
        return Face(face_id, (left, top, width, height), np.zeros((5, 2)), crop, is_mouth_covered=False)

    def replay_tracks(images):
        for image, rows in zip(images, recorded, strict=True):
            yield FaceFrame([crop_face(face_id, image, *row) for face_id, row in enumerate(rows, 1)])

    monkeypatch.setattr("deepfake_loc.analysis.windows.track_faces", replay_tracks)


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_analyze_reproduces_the_curves_of_an_early_release(version, tmp_path):
    release = read_release(version)
    checkpoint = Checkpoint.load(path := write_released_checkpoint(release, tmp_path / "weights.safetensors"))
    # Release 0.3.0 made the audio of a clip with a face stricter, for the checkpoints of these releases too.
    checkpoint.calibration["audio"]["postprocessing"]["threshold"]["false_alarm_fraction_with_face"] = 1
    checkpoint.save(path)
    result = analyze(EXAMPLE_PATHS["statement.mp4"], weights=path)
    curves = result.scores | result.curves
    means = {name: float(np.nanmean(curves[name].values)) for name in release["outputs"]}
    assert means == pytest.approx(release["outputs"], abs=2e-3)


def test_analyze_reproduces_the_result_of_release_0_3_0(tmp_path):
    release = read_release("0.3.0")
    path = write_released_checkpoint(release, tmp_path / "weights.safetensors")
    assert_summary_matches(analyze(EXAMPLE_PATHS["statement.mp4"], weights=path), release["summary"])


def test_analysis_load_reads_a_whole_result_of_release_0_3_0():
    path = Path(__file__).with_name("result-0.3.0.json")
    stored, result = json.loads(path.read_text()), Analysis.load(path)
    rewritten = json.loads(json.dumps(result.to_dict()))

    def assert_contains(actual, expected):
        if isinstance(expected, dict | list):
            assert isinstance(expected, dict) or len(actual) == len(expected)
            for key in expected if isinstance(expected, dict) else range(len(expected)):
                assert_contains(actual[key], expected[key])
        else:
            assert actual == expected

    assert_contains(rewritten, {key: value for key, value in stored.items() if key != "format_version"})
    with np.load(path.with_suffix(".npz")) as arrays:
        for name in (name for name in arrays if not name.startswith("time/")):
            group, key = name.split("/")
            curve = getattr(result, group)[int(key) if group == "faces" else key]
            np.testing.assert_array_equal(curve.values, arrays[name])
            assert [curve.rate, curve.start] == arrays[f"time/{name}"].tolist()
