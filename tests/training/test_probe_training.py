"""Training probes, and what other training does to them."""

import json

import numpy as np
import pytest
import torch

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.metrics import equal_error_rate
from deepfake_loc.media.audio import read_audio
from deepfake_loc.models.checkpoint import Checkpoint
from deepfake_loc.models.config import PRESETS
from deepfake_loc.models.detector import PROBES_PART, Detector
from deepfake_loc.models.frontends.periodicity_features import RATES_HZ
from deepfake_loc.synthesis.writing import write_clip
from deepfake_loc.timeline import SAMPLE_RATE
from deepfake_loc.training import probes
from deepfake_loc.training.probes import ProbeExample, add_probes, group_examples
from tests.training.small_set import EXAMPLES_BY_NAME, FLAC, SHORT_EXCERPTS, run_cli, write_dataset

CHANNELS = 448
SPANS_BY_KIND = {"genuine": [], "partial": [[0.25, 0.75]], "whole": [[0, 1]]}


def make_example(kind):
    """Noise features, raised in a few channels and at one frame rate wherever the excerpt is fake or compressed."""
    shapes = {
        "frame_frontend": (12, CHANNELS),
        "frame_periodicity": (4, len(RATES_HZ), 8),
        "utterance_frontend": (1, 2 * CHANNELS),
        "utterance_periodicity": (1, len(RATES_HZ), 8),
    }
    inputs = {name: torch.randn(shape) for name, shape in shapes.items()}
    for start, end in SPANS_BY_KIND[kind]:
        for name, values in inputs.items():
            values[round(start * len(values)) : round(end * len(values)), : 64 if "frontend" in name else 2] += 3
    is_compressed = bool(torch.rand(()) < 0.5)
    inputs["utterance_frontend"][:, -64:] += 3 * is_compressed
    return ProbeExample(inputs, np.array(SPANS_BY_KIND[kind], float).reshape(-1, 2), is_compressed)


def test_group_examples_gives_each_probe_its_kind_of_fake():
    rows = group_examples(map(make_example, SPANS_BY_KIND))
    assert [targets.tolist() for _, targets in rows["frame_periodicity"]] == [[0, 0, 0, 0], [0, 1, 1, 0]]
    assert [targets.tolist() for _, targets in rows["utterance_frontend"]] == [[0], [1]]


def test_add_probes_learns_and_leaves_the_models_unchanged(tmp_path):
    torch.manual_seed(0)
    initial = Checkpoint.load()
    examples = [make_example(kind) for kind in [*SPANS_BY_KIND] * 100]
    add_probes(initial, examples, {"name": "noise"}, seed=0).save(tmp_path / "probed.safetensors")
    trained = Checkpoint.load(tmp_path / "probed.safetensors")
    assert not trained.calibration
    assert all(tensor.equal(trained.tensors[name]) for name, tensor in initial.tensors.items() if "probes" not in name)
    held_out = group_examples(make_example(kind) for kind in [*SPANS_BY_KIND] * 20)
    for name, probe in trained.build_detector().probes.named_children():
        inputs, targets = map(torch.stack, zip(*held_out[name], strict=True))
        assert equal_error_rate(targets.flatten().numpy() > 0.5, probe(inputs).detach().flatten().numpy()) < 0.1, name


def test_add_probes_names_the_missing_kind_of_fake():
    examples = [make_example(kind) for kind in ["genuine", "partial"] * 10]
    with pytest.raises(InputError, match=r"10 wholly faked .* there are 10 and 0"):
        add_probes(Checkpoint.load(), examples, {}, seed=0)


def test_probe_command_trains_on_clips_and_replaces_no_file(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(probes, "_MIN_EXCERPT_COUNT", 1)
    waveform = read_audio(EXAMPLES_BY_NAME["reading.flac"].path)[: 4 * SAMPLE_RATE]
    entries = []
    for kind, spans in {"genuine": [], "partial": [[1, 2]], "whole": [[0, 4]]}.items():
        write_clip(tmp_path / f"{kind}.flac", waveform, FLAC)
        entries.append({"file": f"{kind}.flac", "split": "train", "fake_segments": spans, "audio_fake_segments": spans})
    (tmp_path / "labels.json").write_text(json.dumps(entries))
    output_path = tmp_path / "probed.safetensors"
    assert run_cli("probe", tmp_path, "--out", output_path) == 0
    run = Checkpoint.load(output_path).history[-1]
    assert (run["parts"], run["data"][0]["clips"]) == ([PROBES_PART], 3)

    saved_bytes = output_path.read_bytes()
    assert run_cli("probe", tmp_path, "--out", output_path, "--seed", 1) == 1
    assert "already exists" in capsys.readouterr().err
    assert output_path.read_bytes() == saved_bytes


@pytest.mark.parametrize("is_frontend_frozen", [True, False])
def test_train_keeps_the_probes_only_with_their_front_end(tmp_path, is_frontend_frozen):
    dataset = write_dataset(tmp_path / "data", train=2)
    detector = Detector(PRESETS["compact"], ["t3tracer", PROBES_PART])
    init_path = tmp_path / "initial.safetensors"
    Checkpoint(detector.config, detector.state_dict(), dict.fromkeys(detector.parts, 1)).save(init_path)
    options = ["--init", init_path, "--model", "t3tracer", "--steps", 1, "--batch", 2, "--skip-calibration"]
    options += ["--freeze", "sound_views"] * is_frontend_frozen
    assert run_cli("train", dataset, "--out", tmp_path / "run", *options, *SHORT_EXCERPTS) == 0
    assert (PROBES_PART in Checkpoint.load(tmp_path / "run").steps) == is_frontend_frozen
