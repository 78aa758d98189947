"""A round trip through Label Studio 1.23.2.

`tasks.json` was imported, user 1 changed the first clip's label to "fake both" in the editor, and Label Studio wrote
the three exports.
"""

from dataclasses import replace
from pathlib import Path

import pytest

from deepfake_loc.labels import read_label_sets, write_label_sets
from deepfake_loc.labels.reading import read_json

SAMPLES = Path(__file__).parent / "samples" / "label-studio"


def test_write_label_sets_reproduces_the_tasks_that_label_studio_played(tmp_path):
    write_label_sets(read_label_sets(SAMPLES / "tasks.json"), tmp_path / "tasks.json", "label-studio")
    assert read_json(tmp_path / "tasks.json") == read_json(SAMPLES / "tasks.json")


@pytest.mark.parametrize("name", ["export.json", "export-min.json", "export.csv"])
def test_read_label_sets_returns_the_edit_and_keeps_untouched_reviews(name):
    label_sets = read_label_sets(SAMPLES / name)
    assert [
        (clip.name, clip.status, clip.annotator, [(s.start, s.end, s.track) for s in clip.segments])
        for clip in label_sets
    ] == [
        ("reading-voice.flac", "has_fakes", "1", [(2.3, 3.5, "both")]),
        ("take 2 #1.flac", "has_fakes", "ann", [(1, 2, "audio")]),
        ("untouched.flac", "unsure", "bo", [(4, 5, "audio")]),
        ("statement-both.mp4", "not_reviewed", "", []),
        ("reading.flac", "no_fake", "bo", []),
    ]
    tasks = read_label_sets(SAMPLES / "tasks.json")
    assert [(clip.media, clip.note) for clip in label_sets] == [(task.media, task.note) for task in tasks]
    if name == "export.json":
        assert label_sets[0].segments == [replace(tasks[0].segments[0], track="both")]
