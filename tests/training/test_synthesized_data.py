"""From directories of genuine media to weights that analyse a clip, through the commands."""

import json
import shutil

import numpy as np
import pytest
import torch

from deepfake_loc import InputError, analyze
from deepfake_loc.media.audio import read_audio
from deepfake_loc.models.checkpoint import Checkpoint
from deepfake_loc.models.detector import get_module_names
from deepfake_loc.models.frontends.spectral_features import SpeechFeatures
from deepfake_loc.training.trainer import Trainer
from tests.training.small_set import EXAMPLES_BY_NAME, SHORT_EXCERPTS, read_files, run_cli


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("forge")
    for kind, name in (("speech", "reading.flac"), ("video", "statement.mp4")):
        for person in ("seen", "unseen"):
            (root / kind / person).mkdir(parents=True)
            shutil.copy(EXAMPLES_BY_NAME[name].path, root / kind / person)
    sources = "--speech", root / "speech", "--video", root / "video", "--hold-out", "unseen", "source-filter", "soft"
    counts = "--speech-clips", 60, "--video-clips", 12, "--validation-share", 0.6, "--workers", 1, "--pairs", 24
    assert run_cli("forge", "--out", root / "forged", *sources, *counts) == 0
    return root / "forged"


def test_forge_labels_its_clips_and_keeps_held_out_generators_apart(dataset):
    entries = json.loads((dataset / "labels.json").read_text())
    assert len(entries) == 72
    assert {entry["edit"] for entry in entries} == {"", "replacement", "insertion", "deletion", "whole"}
    assert {"real", "audio_modified", "visual_modified"} <= {entry["modify_type"] for entry in entries}
    for entry in entries:
        assert len(read_audio(dataset / entry["file"])) / 16_000 == pytest.approx(entry["duration"], abs=0.07)
        assert all(0 <= start < end <= entry["duration"] for start, end in entry["fake_segments"])
        assert (entry["person"] == "unseen") == (entry["split"] == "val")
        assert not entry["generator"] or (entry["generator"] in ("source-filter", "soft")) == (entry["split"] == "val")


def test_forge_names_a_directory_without_media(tmp_path, capsys):
    assert run_cli("forge", "--out", tmp_path / "out", "--speech", tmp_path) == 1
    assert "holds no audio or video files" in capsys.readouterr().err


def test_train_after_an_interruption_ends_with_the_same_weights(dataset, tmp_path, monkeypatch):
    options = dataset, *SHORT_EXCERPTS, "--steps", 3, "--batch", 2, "--skip-calibration", "--cache", tmp_path / "cache"
    assert run_cli("train", *options, "--out", tmp_path / "unbroken") == 0
    train_step = Trainer.train_step

    def interrupt_third_step(trainer, audio_batch, video_batch, lr_factor, seed):
        if seed == 2:
            raise KeyboardInterrupt
        return train_step(trainer, audio_batch, video_batch, lr_factor, seed)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_step", interrupt_third_step)
        patch.setattr("deepfake_loc.training.run._SAVE_INTERVAL_SECONDS", 0)
        assert run_cli("train", *options, "--out", tmp_path / "resumed") == 130
    assert set(Checkpoint.load(tmp_path / "resumed").steps.values()) == {2}
    assert run_cli("train", *options, "--out", tmp_path / "resumed") == 0
    unbroken, resumed = (Checkpoint.load(tmp_path / name).tensors for name in ("unbroken", "resumed"))
    assert all(tensor.equal(resumed[name]) for name, tensor in unbroken.items())
    with pytest.raises(InputError, match="not been calibrated"):
        analyze(EXAMPLES_BY_NAME["reading.flac"].path, weights=tmp_path / "resumed")


def test_pretrain_learns_from_pairs_and_train_keeps_its_weights_fixed(dataset, tmp_path):
    pairs = torch.from_numpy(np.load(dataset / "pairs" / "0000000.npy") / 2**15).float()
    assert pairs.shape == (24, 2, 16_000)
    assert run_cli("pretrain", dataset, "--out", tmp_path / "pitch", "--steps", 4) == 0
    state_path = tmp_path / "pitch" / "pretraining.pt"
    state = torch.load(state_path)
    torch.save([state["step"], state["detector"], *reversed(state["optimisers"])], state_path)  # as in release 0.3.0
    assert run_cli("pretrain", dataset, "--out", tmp_path / "pitch", "--steps", 5) == 0
    adam_state = torch.load(state_path)["optimisers"][0]["state"]
    assert {moments["step"].item() for moments in adam_state.values()} == {5}
    options = "--model", "t3tracer", *SHORT_EXCERPTS, "--steps", 2, "--batch", 2, "--skip-calibration"
    assert run_cli("train", dataset, "--init", tmp_path / "pitch", *options, "--out", tmp_path / "run") == 0

    pretrained, trained = Checkpoint.load(tmp_path / "pitch"), Checkpoint.load(tmp_path / "run")
    assert all(tensor.equal(trained.tensors[name]) for name, tensor in pretrained.tensors.items())
    assert trained.tensors["sound_views.adapter.weight"].any()
    frontend = trained.build_detector().sound_views.pitch.train()  # five steps do not settle batch norm's statistics
    with torch.no_grad():
        logits = frontend.classifiers(frontend(SpeechFeatures.from_waveforms(pairs.flatten(0, 1))))
    genuine_logits, fake_logits = logits.mean((1, 2)).view(-1, 2).T
    assert (fake_logits > genuine_logits).float().mean() > 0.7


@pytest.mark.parametrize("name", ["weights.safetensors", "pretraining.pt"])
def test_pretrain_refuses_to_overwrite_a_foreign_file(dataset, tmp_path, name, capsys):
    (tmp_path / name).write_bytes(b"mine")
    assert run_cli("pretrain", dataset, "--out", tmp_path, "--steps", 1) == 1
    assert name in capsys.readouterr().err
    assert read_files(tmp_path) == {tmp_path / name: b"mine"}


def test_train_continues_one_model_and_calibrates_its_track(dataset, tmp_path):
    shipped, modules = Checkpoint.load(), get_module_names("t3tracer", "compact")
    tensors = {name: tensor for name, tensor in shipped.tensors.items() if name.split(".")[0] in modules}
    init_path = tmp_path / "initial.safetensors"
    Checkpoint(shipped.config, tensors, {"t3tracer": 1000}).save(init_path)
    options = "--model", "t3tracer", *SHORT_EXCERPTS, "--init", init_path, "--steps", 1, "--batch", 2
    assert run_cli("train", dataset, *options, "--out", tmp_path) == 0
    assert Checkpoint.load(tmp_path).steps == {"t3tracer": 1001}
    result = analyze(EXAMPLES_BY_NAME["statement.mp4"].path, weights=tmp_path)
    assert result.scores["audio"] and "t3tracer.boundary" in result.curves and not result.maps
    assert "validation" in result.tracks["audio"].measured_on
    assert result.tracks["visual"].reason == "These weights do not examine faces."
