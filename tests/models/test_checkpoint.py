import json
import re
from functools import reduce

import pytest
import safetensors
import safetensors.torch
import torch

from deepfake_loc.analysis.calibration import load_calibrations
from deepfake_loc.errors import InputError
from deepfake_loc.models.checkpoint import DEFAULT_WEIGHTS_PATH, Checkpoint
from deepfake_loc.models.config import PRESETS
from deepfake_loc.models.detector import PARTS, PROBES_PART, SAMPLES_PER_VIDEO_FRAME
from deepfake_loc.models.migration import migrate_checkpoint, migrate_tensor_names
from tests.models.factories import build_detector
from tests.models.released import read_release


def write_metadata(metadata, path):
    safetensors.torch.save_file({"weight": torch.zeros(1)}, path, {"deepfake-loc": json.dumps(metadata)})
    return path


@pytest.mark.parametrize("preset", PRESETS)
def test_checkpoint_round_trip_rebuilds_the_detector(preset, tmp_path):
    detector = build_detector(preset, ["t3tracer"]).eval()
    Checkpoint(detector.config, detector.state_dict(), {"t3tracer": 1}).save(tmp_path / "weights.safetensors")
    inputs = torch.randn(1, 6 * SAMPLES_PER_VIDEO_FRAME), torch.tensor([6])
    logits = Checkpoint.load(tmp_path).build_detector().forward_audio(*inputs).tracer.frame_logits
    assert torch.equal(logits, detector.forward_audio(*inputs).tracer.frame_logits)


def test_checkpoint_load_rejects_other_files(tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "pickle.pt")
    safetensors.torch.save_file({"weight": torch.zeros(1)}, tmp_path / "other.safetensors")
    for name in ("pickle.pt", "other.safetensors"):
        with pytest.raises(InputError, match="not a deepfake-loc checkpoint"):
            Checkpoint.load(tmp_path / name)
    with pytest.raises(InputError, match="no weights at"):
        Checkpoint.load(tmp_path)
    with pytest.raises(InputError, match="newer release"):
        Checkpoint.load(write_metadata({"format_version": 1000}, tmp_path / "newer.safetensors"))


@pytest.mark.parametrize("change", ["add", "remove"])
@pytest.mark.parametrize(
    "key_path",
    [
        "history",
        "config.hbmnet.bidirectional",
        "inference.frame_rate.buzz_score",
        "calibration.audio.tail_scale",
        "calibration.visual.postprocessing.suppress.duplicate_decay",
    ],
)
def test_loading_names_an_unknown_or_missing_key(key_path, change, tmp_path):
    metadata, _ = migrate_checkpoint(read_release("0.3.0")["about"], {})
    *parents, key = key_path.split(".")
    section = reduce(dict.get, parents, metadata)
    if change == "add":
        section[key := f"{key}_typo"] = 1
    else:
        del section[key]
    with pytest.raises(InputError, match=rf"is invalid: (\w+\.)*{re.escape(key)}\b"):
        load_calibrations(Checkpoint.load(write_metadata(metadata, tmp_path / "weights.safetensors")))


def test_checkpoint_detector_rejects_tensors_that_do_not_match_the_config():
    detector = build_detector("compact", ["hbmnet.visual"])
    tensors = detector.state_dict() | {"visual_stem.extra": torch.zeros(1)}
    with pytest.raises(InputError, match=r"visual_stem\.extra"):
        Checkpoint(detector.config, tensors, {"hbmnet.visual": 1}).build_detector()


def test_migrate_tensor_names_leaves_current_names_unchanged():
    for preset in PRESETS:
        names = dict.fromkeys(build_detector(preset).state_dict())
        assert migrate_tensor_names(names) == names


def test_shipped_checkpoint_is_complete_calibrated_and_small():
    checkpoint = Checkpoint.load()
    assert set(checkpoint.steps) == {*PARTS, PROBES_PART}
    assert min(checkpoint.steps.values()) > 100
    calibrations = load_calibrations(checkpoint)
    assert set(calibrations) == {"audio", "visual"}
    assert calibrations["audio"].error_rates["false_alarms"] < 0.03
    assert calibrations["visual"].error_rates["false_alarms"] < 0.12  # 2 of 17 videos
    for calibration in calibrations.values():
        assert "design" in calibration.measured_on  # its test clips were looked at during design, and it must say so
    assert DEFAULT_WEIGHTS_PATH.stat().st_size < 25e6
