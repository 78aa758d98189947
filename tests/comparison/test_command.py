import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.compare_copies import Clip
from deepfake_loc import InputError, compare
from deepfake_loc.analysis.compare import Comparison
from deepfake_loc.cli import main
from deepfake_loc.files import compute_sha256


def test_compare_command_writes_json_without_importing_torch(tmp_path, example_paths):
    suspect, original = example_paths["reading-voice.flac"], example_paths["reading.flac"]
    script = "import sys; from deepfake_loc.cli import main; assert main() == 0 and 'torch' not in sys.modules"
    command = [sys.executable, "-c", script, "compare", suspect, original, "--out", tmp_path]
    assert "audio: replaced" in subprocess.run(command, check=True, capture_output=True, text=True).stdout
    saved = json.loads((tmp_path / "reading-voice.flac.json").read_text())
    assert (saved["format_version"], saved["verdict"]) == (1, "differences_found")
    assert (saved["media"]["sha256"], saved["original"]["sha256"]) == (
        compute_sha256(suspect),
        compute_sha256(original),
    )
    assert {"start", "end", "score", "track", "kind", "original_start", "original_end"} <= set(saved["segments"][0])
    assert Comparison.load(tmp_path / "reading-voice.flac.json") == compare(suspect, original)


def test_compare_command_prints_a_name_outside_the_terminal_encoding(tmp_path, example_paths):
    suspect = shutil.copy(example_paths["reading.flac"], tmp_path / "d\u00eda.flac")
    command = [sys.executable, "-m", "deepfake_loc", "compare", suspect, suspect, "--out", tmp_path]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert printed.startswith(b"d?a.flac: no differences found")


def test_compare_matches_a_file_with_itself_with_monotonic_progress(example_paths):
    fractions = []
    comparison = compare(example_paths["reading.flac"], example_paths["reading.flac"], fractions.append)
    assert (comparison.verdict, comparison.changes, comparison.uncompared) == ("no_differences_found", [], [])
    assert fractions == sorted(fractions) and fractions[-1] == 1 and len(set(fractions)) > 3


def test_compare_is_inconclusive_for_silent_or_very_short_audio(tmp_path, example_paths, reading):
    for clip, reason in (Clip(np.zeros(32_000), []), "has no audio"), (reading[30:33], "less than 0.5 s"):
        comparison = compare(clip.write(tmp_path / "clip.mp4"), example_paths["reading.flac"])
        assert comparison.verdict == "inconclusive" and reason in comparison.reason


def test_compare_command_names_an_undecodable_file(tmp_path, example_paths, capsys):
    (notes := tmp_path / "notes.mp4").write_text("not a clip")
    assert main(["compare", str(example_paths["reading.flac"]), str(notes), "--out", str(tmp_path / "out")]) == 1
    assert "notes.mp4" in capsys.readouterr().err and not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="not a deepfake-loc comparison"):
        Comparison.load(notes)


def test_comparison_load_preserves_a_file_of_release_0_3_0(tmp_path):
    pinned_path = Path(__file__).with_name("comparison-0.3.0.json")
    comparison = Comparison.load(pinned_path)
    assert [(edit.kind, edit.start, edit.original_end) for edit in comparison.segments] == [
        ("removed", 2.0, 3.0),
        ("replaced", 4.92, 7.04),
    ]
    assert comparison.pieces[1].original_time(3) == pytest.approx(4, abs=0.02)
    comparison.save(tmp_path / "saved.json")
    assert_contains(json.loads((tmp_path / "saved.json").read_text()), json.loads(pinned_path.read_text()))


def assert_contains(actual, expected):
    """Assert that two JSON values are equal, except that the objects in `actual` may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected
