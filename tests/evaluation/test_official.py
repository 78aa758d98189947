"""`--official` against the AV-Deepfake1M evaluator's outputs, which `official.json` holds by the hash of their input.

The evaluator has no build for Python 3.14. To record new outputs, install avdeepfake1m==0.0.4 with --no-deps for an
older Python, and name that interpreter in the variable EVALUATOR_PYTHON.
"""

import hashlib
import json
import os
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from deepfake_loc.cli import main
from deepfake_loc.evaluation.matching import IOU_THRESHOLDS
from deepfake_loc.evaluation.scoring import RECALL_COUNTS

RECORDED = Path(__file__).with_name("official.json")
# Only the compiled part is loaded, because the package itself imports Lightning.
EVALUATOR_SCRIPT = """
import importlib.util as util, json, pathlib, sys
directory = pathlib.Path(util.find_spec("avdeepfake1m").origin).parent
spec = util.spec_from_file_location("_evaluation", next(directory.glob("_evaluation*")))
module = util.module_from_spec(spec)
spec.loader.exec_module(module)
print(json.dumps(module.ap_ar_1d(*json.loads(sys.argv[1]))))
"""


def get_evaluator_metrics(labels, predictions, fps=1):
    settings = ["file", "fake_segments", fps, list(IOU_THRESHOLDS), list(RECALL_COUNTS), list(IOU_THRESHOLDS)]
    input_hash = hashlib.sha256(f"{labels.read_text()}{Path(predictions).read_text()}{settings}".encode()).hexdigest()
    outputs = json.loads(RECORDED.read_text())
    if python := os.environ.get("EVALUATOR_PYTHON"):
        arguments = json.dumps([str(predictions), str(labels), *settings])
        result = json.loads(subprocess.check_output([python, "-c", EVALUATOR_SCRIPT, arguments]))
        outputs[input_hash] = {
            name: {str(round(float(key), 2) if name == "ap" else key): round(x, 7) for key, x in result[name].items()}
            for name in ("ap", "ar")
        }
        RECORDED.write_text(json.dumps(outputs, sort_keys=True) + "\n")
    return outputs[input_hash]


def write_random_case(directory, seed, fps=1):
    """Times on a coarse grid put IoUs exactly on thresholds. Scores tie, rows are unsorted, and truths overlap."""
    rng = np.random.RandomState(seed)
    grid, digits = rng.choice([0.01, 0.04, 0.1]), rng.randint(1, 5)
    entries, predictions = [], {}
    for index in range(rng.randint(1, 30)):
        spans = rng.randint([5, 4], [60, 21], (rng.randint(int(index == 0), 4), 2)).cumsum(axis=1)
        distractors = rng.randint(1, 40, (rng.randint(1, 40), 2)).cumsum(axis=1)
        rows = np.concatenate([distractors, *(spans + rng.randint(-2, 2, spans.shape) for _ in range(3))])
        rows = np.c_[rng.random(len(rows)).round(digits), (rng.permutation(rows) * grid * fps).round(2)]
        entries.append({"file": f"{index}.mp4", "fake_segments": (spans * grid).round(2).tolist(), "video_frames": 200})
        predictions[f"{index}.mp4"] = rows.tolist()
    labels, file = directory / "val_metadata.json", directory / "prediction.json"
    labels.write_text(json.dumps(entries))
    file.write_text(json.dumps(dict(reversed(predictions.items()))))
    return labels, file


def run_evaluate(capsys, labels, predictions, *options):
    assert main(["evaluate", str(labels), "--predictions", str(predictions), "--json", "--bootstrap=0", *options]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("seed", range(30))
def test_official_metrics_match_the_evaluator(tmp_path, capsys, seed):
    fps = 25 if seed % 5 == 0 else 1
    files = write_random_case(tmp_path, seed, fps)
    metrics = run_evaluate(capsys, *files, "--official", f"--fps={fps}")
    for name, expected in get_evaluator_metrics(*files, fps).items():
        assert metrics[name] == pytest.approx(expected, abs=1e-5)


def test_submission_has_the_same_recall_in_the_evaluator(tmp_path, capsys):
    labels, file = write_random_case(tmp_path, 3)
    rows = json.loads(file.read_text())
    rows["0.mp4"] = []
    del rows["1.mp4"]
    file.write_text(json.dumps(rows))
    run_evaluate(capsys, labels, file, "--submission", str(tmp_path / "entry.zip"))
    with zipfile.ZipFile(tmp_path / "entry.zip") as archive:
        expected = get_evaluator_metrics(labels, archive.extract("prediction.json", tmp_path / "entry"))
    assert run_evaluate(capsys, labels, tmp_path / "entry.zip", "--official")["ar"] == pytest.approx(
        expected["ar"], abs=1e-5
    )


@pytest.mark.parametrize(("segments", "official"), [(1, 0), (4, 0.75)])
def test_official_ap_skips_the_top_proposal(tmp_path, capsys, segments, official):
    spans = [[2 * index, 2 * index + 1] for index in range(segments)]
    files = tmp_path / "labels.json", tmp_path / "rows.json"
    files[0].write_text(json.dumps([{"file": "a.mp4", "fake_segments": spans}]))
    files[1].write_text(json.dumps({"a.mp4": [[0.9, *span] for span in spans]}))
    assert run_evaluate(capsys, *files)["ap"]["0.95"] == 1
    metrics = run_evaluate(capsys, *files, "--official")
    assert (metrics["ap"]["0.95"], metrics["challenge_score"]) == (official, (official + 1) / 2)
