"""The `convert` command."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from deepfake_loc.cli import main
from deepfake_loc.labels import FORMATS, read_labels, write_label_sets
from deepfake_loc.timeline import Analysis, Media
from tests.labels.test_writers import CLIP, GENUINE


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_convert_imports_neither_torch_nor_av(tmp_path):
    (tmp_path / "clip.mp4.txt").write_text("1,5\t2,5\tfake\n")
    script = (
        "import sys; from deepfake_loc.cli import main; sys.exit(main() or bool({'torch', 'av'} & set(sys.modules)))"
    )
    subprocess.run(
        [sys.executable, "-c", script, "convert", tmp_path / "clip.mp4.txt", tmp_path / "a.json"], check=True
    )
    saved = json.loads((tmp_path / "a.json").read_bytes())
    assert (saved["format_version"], saved["media"]["name"], saved["segments"][0]["end"]) == (1, "clip.mp4", 2.5)


def test_convert_selects_one_clip_and_changes_nothing_on_error(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_label_sets([CLIP, GENUINE], "all.csv")
    assert main(["convert", "all.csv", "one.eaf", "--clip", CLIP.name]) == 0
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for arguments, message in [
        (["one.eaf"], "Write to one.eaf.zip"),
        (["one.eaf", "--clip", "other.mp4"], "no clip named other.mp4"),
        (["one.docx"], "end the name in .json"),
        (["one.json", "--to", "coco"], "label-studio"),
        (["all.csv"], "both IN and OUT"),
    ]:
        assert main(["convert", "all.csv", *arguments]) == 1
        assert message in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(read_labels("one.eaf").segments) == 4


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("1\t2\tfake\n")
    return Path("in.txt")


def test_convert_applies_label_map(source, capsys):
    source.write_text("1\t2\tok\n3\t4\ta=b\n")
    assert main(["convert", "in.txt", "out.csv", "--label-map", "ok=real"]) == 1
    assert "--label-map a=b=real" in capsys.readouterr().err
    assert not Path("out.csv").exists()
    assert main(["convert", "in.txt", "out.csv", "--label-map", "ok=real", "--label-map", "a=b=Fake"]) == 0
    assert [segment.start for segment in read_labels("out.csv").segments] == [3]


@pytest.mark.parametrize("options", ["--label-map=ok", "--label-map=ok=good", "--label-map=a=real --label-map=a=fake"])
def test_convert_rejects_an_invalid_label_map(source, capsys, options):
    with pytest.raises(SystemExit):
        main(["convert", "in.txt", "out.csv", *options.split()])
    assert "argument --label-map" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["notes.txt", "budget.csv", "result.json"])
def test_convert_replaces_an_unrelated_file_only_with_force(source, tmp_path, capsys, name):
    Path("notes.txt").write_text("Call the source on Monday.\n")
    Path("budget.csv").write_text("item,cost\ntrain,40\n")
    Analysis(Media("a.wav", "", 3), "no_signs_found", [], [], {}).save("result.json")
    before = read_directory(tmp_path)
    assert main(["convert", "in.txt", name]) == 1
    assert "--force" in capsys.readouterr().err
    assert read_directory(tmp_path) == before
    assert main(["convert", "in.txt", name, "--force"]) == 0
    assert len(read_labels(name).segments) == 1


@pytest.mark.parametrize("suffix", [*dict.fromkeys(format.suffix for format in FORMATS.values()), ".eaf.zip"])
def test_convert_backs_up_previous_labels_only_if_they_differ(source, tmp_path, suffix):
    target = Path(f"out{suffix}")
    for _ in range(2):
        assert main(["convert", "in.txt", target.name]) == 0
    assert not list(tmp_path.glob("*~"))
    previous = target.read_bytes()
    source.write_text("5\t6\tfake\n")
    assert main(["convert", "in.txt", target.name]) == 0
    assert (read_labels(target).segments[0].start, Path(f"{target}.~1~").read_bytes()) == (5, previous)


@pytest.mark.parametrize(
    ("verdict", "exit_status"), [("unrelated", 1), ("inconclusive", 1), ("no_differences_found", 0)]
)
def test_convert_never_exports_a_failed_comparison_as_bonafide(source, verdict, exit_status):
    media = {"name": "a.wav", "sha256": "", "duration": 3}
    comparison = {"format_version": 1, "media": media, "original": media, "verdict": verdict, "segments": []}
    Path("a.json").write_text(json.dumps(comparison))
    assert main(["convert", "a.json", "a.rttm"]) == exit_status
    assert Path("a.rttm").exists() == (exit_status == 0)
