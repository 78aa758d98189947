import json
import re
import shlex
import subprocess
from pathlib import Path

from deepfake_loc.cli import main
from deepfake_loc.models.checkpoint import Checkpoint
from tests.training.small_set import write_dataset

TRAINING_GUIDE_PATH = Path(__file__).parents[2] / "docs" / "train.md"


def read_walkthrough_code_blocks():
    """Return (language, code) for each fenced block in the training guide's Walkthrough section."""
    section = TRAINING_GUIDE_PATH.read_text("utf-8").split("\n## Walkthrough\n")[1].split("\n## ")[0]
    return re.findall(r"^```(\w+)\n(.*?)^```", section, re.DOTALL | re.MULTILINE)


def test_walkthrough_runs_as_written(tmp_path, monkeypatch, capsys):
    write_dataset(tmp_path / "dataset", train=4, val=20)
    monkeypatch.chdir(tmp_path)
    for language, code in read_walkthrough_code_blocks():
        if language == "python":
            exec(code, {})
        elif code.startswith("deepfake-loc"):  # in this process, which has imported torch already
            assert main(shlex.split(code.replace("\\\n", ""))[1:]) == 0
        else:
            subprocess.run(["sh", "-e", "-c", code], check=True)
    assert Checkpoint.load("run").calibration["audio"]["threshold"] >= 0.5
    assert json.loads(Path("run/run.json").read_text())["data"][0]["name"] == "dataset"
    assert re.search(r"AP@0.5 +\d", capsys.readouterr().out)
    assert "<image" in Path("map.svg").read_text("utf-8")
