"""Whole runs of a few steps, through the train command."""

import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from deepfake_loc import Segment, analyze
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.files import compute_sha256
from deepfake_loc.media.audio import read_audio
from deepfake_loc.models.checkpoint import Checkpoint
from deepfake_loc.synthesis.writing import write_clip
from deepfake_loc.training.data import ExcerptSampler
from deepfake_loc.training.run_directory import describe_clips, read_record
from tests.models.factories import build_detector
from tests.training.small_set import EXAMPLES_BY_NAME, FLAC, SHORT_EXCERPTS, read_files, run_cli, write_dataset

AUDIO_OPTIONS = "--model", "t3tracer", "hbmnet.audio", *SHORT_EXCERPTS, "--batch", 2
QUICK_OPTIONS = *AUDIO_OPTIONS, "--skip-calibration"
RESUMABLE_OPTIONS = *QUICK_OPTIONS, "--set", "training.schedule=constant"
READING_PATH = EXAMPLES_BY_NAME["reading.flac"].path


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data") / "readings", train=4, val=20)


@pytest.fixture(scope="module")
def one_step_run(dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    assert run_cli("train", dataset, *RESUMABLE_OPTIONS, "--out", directory, "--steps", 1) == 0
    return directory


@pytest.fixture
def stopped_run(one_step_run, tmp_path):
    return shutil.copytree(one_step_run, tmp_path / "run")


def test_train_records_a_command_that_reproduces_the_weights(dataset, tmp_path, capsys):
    directory = tmp_path / "my run"
    switches = "--set", "t3tracer.smdam=false", "--set", "hbmnet.fpg=false"
    init = "--init", "shipped", "--take", "sound_views", "--freeze", "sound_views"
    assert run_cli("train", dataset, "--out", directory, *AUDIO_OPTIONS, *init, *switches, "--steps", 2) == 0
    printed = capsys.readouterr().out
    record = read_record(directory)
    (summary,), (launch,) = record["data"], record["launches"]
    assert (summary["name"], summary["clips"], summary["generators"]) == ("readings", 4, {"example": 2})
    assert Checkpoint.load(directory).history[-1]["data"] == [summary]
    assert record["calibrated_on"]["clips"] == 20
    assert f"{record['calibration']['audio']['error_rates']['frame_eer']:.1%}" in printed
    assert analyze(dataset / "val" / "0.flac", weights=directory).model["weights_sha256"] == record["weights_sha256"]

    shutil.rmtree(directory)
    assert run_cli(*shlex.split(launch["command"])[1:]) == 0
    assert capsys.readouterr().out == printed
    assert compute_sha256(directory / "weights.safetensors") == record["weights_sha256"]


def test_train_applies_the_label_map_and_lists_skipped_files(tmp_path, capsys):
    for name, label in {"a": "ok", "b": "cut", "unlabelled": None}.items():
        write_clip(tmp_path / "data" / f"{name}.flac", read_audio(READING_PATH)[:16_000], FLAC)
        if label:
            (tmp_path / "data" / f"{name}.txt").write_text(f"0.2\t0.6\t{label}\n")
    command = "train", tmp_path / "data", "--out", tmp_path / "run", *QUICK_OPTIONS, "--model", "t3tracer", "--steps", 1
    assert run_cli(*command) == 1
    assert "--label-map" in capsys.readouterr().err
    assert run_cli(*command, "--label-map", "ok=real", "--label-map", "cut=fake") == 0
    assert capsys.readouterr().err.count("skipped unlabelled.flac: no label file.") == 1
    assert read_record(tmp_path / "run")["data"][0]["clips"] == 2


def test_describe_clips_fingerprints_the_labels():
    clip = LabelledClip(READING_PATH, "reading", [Segment(1, 2)])
    relabelled = replace(clip, segments=[Segment(0.1, 2)])
    assert describe_clips("a", [clip])["fingerprint"] != describe_clips("a", [relabelled])["fingerprint"]


def test_train_with_two_processes_matches_one(dataset, tmp_path):
    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"
    options = "train", dataset, "--out", tmp_path / "two", *QUICK_OPTIONS, "--batch", 4, "--micro-batch", 1
    command = *torchrun, "--nproc-per-node", 2, "-m", "deepfake_loc", *options, "--steps", 2
    subprocess.run(list(map(str, command)), check=True)
    assert read_record(tmp_path / "two")["launches"][0]["processes"] == 2
    settings_path = tmp_path / "two" / "settings.toml"
    assert run_cli("train", dataset, "--out", tmp_path / "one", "--config", settings_path, "--skip-calibration") == 0
    single, distributed = (Checkpoint.load(tmp_path / name).tensors for name in ("one", "two"))
    initial = build_detector("compact", ["t3tracer", "hbmnet.audio"]).state_dict()

    def compute_distance(other):
        return sum((single[name] - other[name]).float().square().sum() for name in single) ** 0.5

    # Sums round differently in another order, and Adam magnifies that where a gradient is nearly 0.
    assert compute_distance(distributed) < 0.02 * compute_distance(initial)
    losses = [json.loads((tmp_path / name / "losses.jsonl").read_text()) for name in ("one", "two")]
    assert losses[0] == pytest.approx(losses[1], abs=2e-3)


def test_train_logs_validation_losses_each_epoch(tmp_path):
    dataset = write_dataset(tmp_path / "data", train=4, val=4)
    plateau = "--set", "epochs=2", "--set", "training.schedule=plateau", "--set", "training.data_share=0.5"
    assert run_cli("train", dataset, "--out", tmp_path, *QUICK_OPTIONS, "--model", "hbmnet.audio", *plateau) == 0
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("validation/total")] == [1, 2]
    logged = json.loads((tmp_path / "losses.jsonl").read_text())
    assert events.Scalars("training/audio.map")[0].value == pytest.approx(logged["audio.map"], abs=1e-4)


def test_train_loads_some_modules_and_leaves_frozen_ones_unchanged(dataset, tmp_path, capsys):
    detector = build_detector("compact")
    frontends = {
        name: tensor + 1 for name, tensor in detector.state_dict().items() if name.startswith(("sound_views.", "face."))
    }
    init_path = tmp_path / "frontends.safetensors"
    Checkpoint(detector.config, frontends, {}).save(init_path)
    options = "train", dataset, "--out", tmp_path / "run", *QUICK_OPTIONS, "--init", init_path
    assert run_cli(*options, "--steps", 1, "--freeze", "sound_views.low", "face") == 0
    trained = Checkpoint.load(tmp_path / "run")
    unchanged = {name for name in trained.tensors.keys() & frontends if trained.tensors[name].equal(frontends[name])}
    assert unchanged == {name for name in frontends if name.startswith("sound_views.low.")}
    assert trained.steps == {"t3tracer": 1, "hbmnet.audio": 1}

    for extra_options, message in [
        (["--freeze", "sound_view"], "Did you mean sound_views?"),
        (["--freeze", "audio_stem"], "audio_stem would be frozen with random weights"),
        (["--freeze", "sound_views.low", "--set", "hbmnet.bidirectional=false"], "sizes or switches differ"),
        (["--take", "face"], "holds no module that this run uses"),
        (["--init", tmp_path / "run", "--set", "t3tracer.cores=1"], "has another size"),
        (["--micro-batch", 3], "must be a multiple"),
        (["--device", "gpu"], "no device called gpu"),
    ]:
        assert run_cli(*options, *extra_options) == 1
        assert message in capsys.readouterr().err
    assert run_cli("calibrate", init_path, dataset, "--out", tmp_path / "calibrated.safetensors") == 1
    assert "no whole model" in capsys.readouterr().err


def test_train_resumes_a_run_of_release_0_1_0(dataset, stopped_run, tmp_path):
    unbroken_run = tmp_path / "unbroken"
    assert run_cli("train", dataset, *RESUMABLE_OPTIONS, "--out", unbroken_run, "--steps", 2) == 0
    state = torch.load(stopped_run / "resume.pt")
    old_names = {name: name.replace(".cpg.", ".coarse.").replace(".fpg.", ".fine.") for name in state["detector"]}
    assert any(".coarse." in name for name in old_names.values())
    state["detector"] = {old_names[name]: tensor for name, tensor in state["detector"].items()}
    torch.save({key: state[key] for key in ("detector", "optimisers", "step", "identity")}, stopped_run / "resume.pt")
    (stopped_run / "run.json").unlink()
    (stopped_run / "settings.toml").unlink()
    shutil.rmtree(stopped_run / "tensorboard")
    assert run_cli("train", dataset, *RESUMABLE_OPTIONS, "--out", stopped_run, "--steps", 2) == 0
    assert compute_sha256(stopped_run / "weights.safetensors") == compute_sha256(unbroken_run / "weights.safetensors")


def rename_saved_tensor(resume_path):
    state = torch.load(resume_path)
    state["detector"]["unknown"] = state["detector"].popitem()[1]
    torch.save(state, resume_path)


@pytest.mark.parametrize(
    ("damage", "extra_options", "message"),
    [
        (lambda path: path.unlink(), [], "already holds weights.safetensors"),
        (lambda path: path.write_bytes(path.read_bytes()[:1000]), [], "resume.pt is damaged"),
        (lambda path: torch.save({"epoch": 3}, path), [], "not written by deepfake-loc"),
        (rename_saved_tensor, [], "tensors or optimizers differ"),
        (lambda _: None, ["--set", "training.muon_rate=0"], "tensors or optimizers differ"),
        (lambda _: None, ["--set", "training.data_share=0.5"], "other clips or labels"),
    ],
    ids=["deleted", "truncated", "foreign", "renamed-tensor", "other-optimizer", "other-data"],
)
def test_train_changes_nothing_when_it_cannot_resume(dataset, stopped_run, damage, extra_options, message, capsys):
    damage(stopped_run / "resume.pt")
    files_before = read_files(stopped_run)
    assert run_cli("train", dataset, *RESUMABLE_OPTIONS, *extra_options, "--out", stopped_run, "--steps", 2) == 1
    assert message in capsys.readouterr().err
    assert read_files(stopped_run) == files_before


@pytest.mark.parametrize("name", ["weights.safetensors", "resume.pt", "run.json", "settings.toml", "losses.jsonl"])
def test_train_refuses_to_overwrite_a_foreign_file(dataset, tmp_path, name, capsys):
    (tmp_path / name).write_text('{"step": 7}\n')
    assert run_cli("train", dataset, "--out", tmp_path, *QUICK_OPTIONS, "--steps", 1) == 1
    assert name in capsys.readouterr().err
    assert read_files(tmp_path) == {tmp_path / name: b'{"step": 7}\n'}


def test_sample_batch_gives_the_same_excerpts_from_the_cache(tmp_path, monkeypatch):
    sampler = ExcerptSampler([LabelledClip(READING_PATH, "reading", [])], "compact", 0, tmp_path, with_faces=False)
    expected = [excerpt.waveform.tobytes() for excerpt in sampler.sample_batch(0, 4, 16)]
    assert not any(tmp_path.iterdir())
    monkeypatch.setattr("deepfake_loc.training.data._MAX_UNCACHED_SAMPLES", 16_000)
    sampler.sample_batch(0, 1, 16)
    monkeypatch.delattr("deepfake_loc.training.data.read_audio")
    assert [excerpt.waveform.tobytes() for excerpt in sampler.sample_batch(0, 4, 16)] == expected
