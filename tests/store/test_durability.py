"""A full disk, a kill in the middle of a write, and files that Windows holds open."""

import errno
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from deepfake_loc.files import TEMPORARY_FILE_PATTERN
from deepfake_loc.labels import LabelSet, write_labels
from deepfake_loc.store.recovery import open_and_recover
from deepfake_loc.timeline import Analysis, Curve, Media, Segment
from tests.store.helpers import add_text_clip, read_tree

# Saves an edit and a result, and kills itself just before it opens or renames a file for the Nth time.
INTERRUPTED_WRITER = """
import os, sys
from pathlib import Path
from deepfake_loc.store import Store
from tests.store.test_durability import make_analysis

store, countdown = Store(Path(sys.argv[1])), iter(range(int(sys.argv[2]), -1, -1))
(clip,) = store.list_clips("owner")
sys.addaudithook(lambda event, _: event in ("open", "os.rename") and not next(countdown) and os.kill(os.getpid(), 9))
with store.transaction():
    store.edits.save(clip.id, "owner", 0, [])
    store.save_analysis(clip, make_analysis(0.75))
"""


@contextmanager
def limit_file_size(max_bytes):
    """Make the operating system refuse writes past offset `max_bytes` of any file, as a full disk would."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def make_analysis(score):
    """Return an analysis whose arrays take 40 kB each, its `.npz` twice that, and its JSON more still."""
    curve = Curve(50, np.full(10_000, score, np.float32))
    scores = {"audio": curve, "visual": curve}
    media = Media("a.wav", "ab", 200)
    return Analysis(media, "signs_found", [Segment(1, 2, score)], [], scores, curves={"a": curve, "b": curve})


def make_sharing_violation():
    """Return the error that Windows raises for a file that another handle has open."""
    error = PermissionError(errno.EACCES, "The file is being used by another process")
    error.winerror = 32
    return error


@pytest.fixture
def clip(store):
    clip = add_text_clip(store, "a.wav", "owner")
    store.save_analysis(clip, make_analysis(0.25))
    return clip


@pytest.mark.parametrize("max_bytes", [0, 20_000, 60_000, 100_000])
def test_save_analysis_on_full_disk_keeps_earlier_result(store, clip, max_bytes):
    expected = read_tree(clip.directory), store.get_results(clip)
    with pytest.raises(OSError), limit_file_size(max_bytes):
        store.save_analysis(clip, make_analysis(0.75))
    assert (read_tree(clip.directory), store.get_results(clip)) == expected


def test_save_on_full_disk_keeps_earlier_edit_and_label_file(store, clip, tmp_path):
    first, second = [Segment(1, 2, id="a")], [Segment(3, 4, id="b")]
    store.edits.save(clip.id, "owner", 0, first)
    write_labels(LabelSet(first), tmp_path / "out/a.csv")
    expected_files = read_tree(tmp_path / "out")
    with pytest.raises(OSError), limit_file_size(0):
        store.edits.save(clip.id, "owner", 1, second)
    with pytest.raises(OSError), limit_file_size(10):
        write_labels(LabelSet(second), tmp_path / "out/a.csv")
    assert (store.edits.read(clip.id, "owner").segments, read_tree(tmp_path / "out")) == (first, expected_files)
    assert store.edits.save(clip.id, "owner", 1, second) == 2


def test_delete_on_full_disk_frees_files_first(store, clip):
    with limit_file_size(0), pytest.raises(OSError):
        store.delete_clip(clip)
    assert not clip.directory.exists()  # a real disk has free space from here on
    store.delete_clip(clip)
    assert store.list_clips("owner") == []


@pytest.mark.parametrize("operation_count", [2, 5, 9])
def test_kill_during_save_leaves_whole_files_and_removable_temporaries(store, clip, operation_count):
    process = subprocess.run([sys.executable, "-c", INTERRUPTED_WRITER, store.directory, str(operation_count)])
    assert process.returncode == -signal.SIGKILL
    temporary_paths = list(clip.directory.rglob(TEMPORARY_FILE_PATTERN))
    for path in temporary_paths:
        os.utime(path, (0, 0))
    reopened, _ = open_and_recover(store.directory)
    assert temporary_paths and not any(path.exists() for path in temporary_paths)
    assert reopened.edits.read(clip.id, "owner").revision == 0
    assert reopened.get_results(clip)["analysis"]["segments"][0]["score"] == 0.25
    assert len(clip.arrays.read_all()) == 4
    analysis = reopened.load_analysis(
        clip
    )  # None after a kill between its two files' renames, until the job is resumed
    for curve in [*(analysis.curves.values() if analysis else ()), *clip.arrays.read_all().values()]:
        assert curve.values.tolist() in ([0.25] * 10_000, [0.75] * 10_000)


def test_save_analysis_retries_while_array_is_mapped(store, clip, monkeypatch):
    real_replace, errors = Path.replace, [make_sharing_violation(), make_sharing_violation()]

    def replace_unless_mapped(path, target):
        if target.name == "scores.audio" and errors:
            raise errors.pop()
        return real_replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_unless_mapped)
    store.save_analysis(clip, make_analysis(0.75))
    assert not errors and clip.arrays.read("scores.audio").values[0] == 0.75


@pytest.mark.parametrize("restart", [False, True])
def test_delete_of_streaming_clip_finishes_once_file_is_closed(store, clip, monkeypatch, restart):
    real_unlink = os.unlink

    def unlink_unless_streaming(path, **options):
        if Path(path).name == clip.media_path.name:
            raise make_sharing_violation()
        real_unlink(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", unlink_unless_streaming)
        store.delete_clip(clip)
    assert clip.media_path.exists() and store.get_clip(clip.id) is None
    if restart:
        open_and_recover(store.directory)
    else:
        store.retry_deletions()
    assert not clip.directory.exists() and store.get_clip(clip.id) is None
