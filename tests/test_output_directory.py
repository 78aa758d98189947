"""Writing results, comparisons, reports and summaries never destroys another file."""

import json
import random
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from deepfake_loc import files
from deepfake_loc.cli import main
from deepfake_loc.errors import InputError
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.files import compute_sha256, write_atomically
from deepfake_loc.labels import LabelSet, write_labels
from deepfake_loc.output_directory import prepare_output_path, write_summary
from deepfake_loc.timeline import Analysis, Curve, Media, Segment

EXAMPLE_PATHS = {example.path.name: example.path for example in EXAMPLES}
FINDING = Segment(1.0, 2.0, 0.9, id="m1")


def make_analysis(sha256="0" * 64):
    curves = {sha256: Curve(50, np.zeros(100, np.float32))}
    scores = {"audio": curves[sha256], "visual": None}
    return Analysis(Media("a.flac", sha256, 7.0, True), "signs_found", [FINDING], [FINDING], scores, curves=curves)


def save_result(analysis, path):
    kept_path = prepare_output_path(path, "result", analysis.media.sha256)
    analysis.save(path)
    return kept_path


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def save_edited_result(path, **changes):
    path.write_text(json.dumps(make_analysis().to_dict() | changes))


USER_FILE_WRITERS = {
    "our label format": lambda path: write_labels(LabelSet([FINDING], make_analysis().media), path),
    "a result with a moved segment": lambda path: save_edited_result(path, segments=[vars(replace(FINDING, end=3))]),
    "a result with an added key": lambda path: save_edited_result(path, checked_by="desk"),
    "other JSON": lambda path: path.write_text("[[0.9, 1, 2]]"),
    "text": lambda path: path.write_text("1 to 2 s is fake"),
    "a directory": Path.mkdir,
    "a broken link": lambda path: path.symlink_to("unmounted/labels.json"),
    "features": lambda path: np.savez(path.with_suffix(".npz"), features=np.ones(3)),
}


@pytest.mark.parametrize("description", USER_FILE_WRITERS)
def test_prepare_output_path_refuses_a_file_of_the_user(tmp_path, description):
    USER_FILE_WRITERS[description](tmp_path / "a.flac.json")
    before = read_tree(tmp_path)
    with pytest.raises(InputError, match="not replaced"):
        save_result(make_analysis(), tmp_path / "a.flac.json")
    assert read_tree(tmp_path) == before


@pytest.mark.parametrize("name", ["a.flac.json", "\u00e9" * 125 + ".json"], ids=["short", "255 bytes"])
def test_prepare_output_path_keeps_one_result_for_each_content(tmp_path, name):
    rng, saved_hashes = random.Random(0), set()
    for _ in range(20):
        sha256 = rng.choice("abc") * 64
        saved_hashes.add(sha256)
        save_result(make_analysis(sha256), tmp_path / name)
        assert Analysis.load(tmp_path / name).media.sha256 == sha256
        results = [Analysis.load(path) for path in tmp_path.glob("*.json")]
        assert {result.media.sha256 for result in results} == saved_hashes and len(results) <= 4
        assert all(list(result.curves) == [result.media.sha256] for result in results)


def test_prepare_output_path_does_not_replace_a_kept_result_that_was_edited(tmp_path):
    path = tmp_path / "a.flac.json"
    save_result(make_analysis(), path)
    edited_path = save_result(make_analysis("1" * 64), path)
    edited_path.write_text("My notes")
    save_result(make_analysis(), path)
    assert save_result(make_analysis("1" * 64), path) != edited_path
    assert edited_path.read_text() == "My notes"


def test_prepare_output_path_keeps_a_result_that_no_longer_parses(tmp_path):
    path = tmp_path / "a.flac.json"
    save_result(make_analysis(), path)
    path.write_text(content := path.read_text().replace("2.0", "2,5"))
    assert save_result(make_analysis(), path).read_text() == content
    assert list(tmp_path.glob("*.json")) == [path]


def test_compare_keeps_a_result_and_report_names_the_wrong_kind(tmp_path, capsys):
    suspect, original = (str(EXAMPLE_PATHS[name]) for name in ("reading-voice.flac", "reading.flac"))
    path = tmp_path / "reading-voice.flac.json"
    analysis = make_analysis(compute_sha256(Path(suspect)))
    analysis.save(path)
    assert main(["compare", suspect, original, "--out", str(tmp_path)]) == 0
    (kept_path,) = tmp_path.glob("*.result-*.json")
    assert kept_path.name in capsys.readouterr().out
    assert Analysis.load(kept_path).curves.keys() == analysis.curves.keys()

    assert main(["report", suspect, "--result", str(path), "--out", str(tmp_path)]) == 1
    assert "is a comparison, not a deepfake-loc result" in capsys.readouterr().err

    comparison = path.read_bytes()
    assert save_result(analysis, path).read_bytes() == comparison

    write_labels(LabelSet([FINDING]), path)
    before = read_tree(tmp_path)
    assert main(["compare", suspect, original, "--out", str(tmp_path)]) == 1
    assert main(["report", suspect, "--result", str(path), "--out", str(tmp_path)]) == 1
    assert "Error" not in capsys.readouterr().err and read_tree(tmp_path) == before


def test_report_keeps_the_report_on_other_content_with_the_same_name(tmp_path):
    clip, result_path, output_directory = tmp_path / "a.flac", tmp_path / "a.json", tmp_path / "out"
    for name in ("reading.flac", "reading-voice.flac", "reading-voice.flac"):
        shutil.copyfile(EXAMPLE_PATHS[name], clip)
        replace(make_analysis(compute_sha256(clip)), verdict="no_signs_found", segments=[]).save(result_path)
        options = ["--result", str(result_path), "--no-transcript", "--notes", f"Notes on {name}"]
        assert main(["report", str(clip), "--out", str(output_directory), *options]) == 0
    (kept_page,) = output_directory.glob("a.flac.*.report/report.html")
    assert "Notes on reading.flac" in kept_page.read_text("utf-8")
    assert "Notes on reading-voice.flac" in (output_directory / "a.flac.report/report.html").read_text("utf-8")


def test_prepare_output_path_refuses_a_report_directory_of_the_user(tmp_path):
    directory = tmp_path / "a.flac.report"
    directory.mkdir()
    (directory / "report.html").write_text("My own report")
    with pytest.raises(InputError, match="not replaced"):
        prepare_output_path(directory, "report", "0" * 64)


def test_write_summary_keeps_rows_that_the_new_summary_lacks(tmp_path):
    path, first, second = tmp_path / "summary.csv", {"file": "a.wav"}, {"file": "b.wav"}
    assert write_summary(path, [first]) is write_summary(path, [second, first]) is None
    earlier = path.read_bytes()
    assert write_summary(path, [second]).read_bytes() == earlier
    path.write_text("file,my verdict\n")
    with pytest.raises(InputError, match="not replaced"):
        write_summary(path, [first])


@pytest.mark.parametrize(
    ("name", "existing_name"), [("a.json", "a.npz"), ("a.npz", "b.npz"), ("result.second", "result.npz")]
)
def test_analysis_save_does_not_replace_unrelated_arrays(tmp_path, name, existing_name):
    make_analysis().save(tmp_path / "result.first")
    if existing_name != "result.npz":
        np.savez(tmp_path / existing_name, features=np.ones(3))
    before = read_tree(tmp_path)
    with pytest.raises(InputError, match=r"\.npz"):
        make_analysis("1" * 64).save(tmp_path / name)
    assert read_tree(tmp_path) == before


def test_analysis_repr_is_one_short_line():
    analysis = replace(make_analysis(), segments=[FINDING] * 50)
    expected_spans = "1.00-2.00 s audio, " * 3
    assert repr(analysis) == f"<Analysis of 'a.flac' (7.0 s), signs_found: {expected_spans}47 more>"


@pytest.mark.parametrize(("failure_count", "expected"), [(2, "new"), (100, "old")])
def test_write_atomically_retries_while_windows_reports_the_file_in_use(tmp_path, monkeypatch, failure_count, expected):
    path, real_replace, failures = tmp_path / "a.txt", Path.replace, iter(range(failure_count))
    path.write_text("old")

    def replace_unless_in_use(source, target):
        if next(failures, None) is None:
            return real_replace(source, target)
        error = PermissionError("The file is being used by another process")
        error.winerror = 32
        raise error

    monkeypatch.setattr(Path, "replace", replace_unless_in_use)
    monkeypatch.setattr(files, "_RETRY_DELAYS_SECONDS", (0, 0, 0))
    expectation = nullcontext() if expected == "new" else pytest.raises(PermissionError)
    with expectation, write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
    assert read_tree(tmp_path) == {path: expected.encode()}
