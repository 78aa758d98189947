import hashlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from deepfake_loc.errors import InputError
from deepfake_loc.store import Edit, StaleRevisionError, Store
from deepfake_loc.store.project import compute_score_and_uncertainty
from deepfake_loc.timeline import Analysis, Curve, Media, Segment
from tests.store.helpers import add_text_clip, read_tree

SEGMENTS = [Segment(1, 2, id="a", origin="human", note='he said "no"; \'--')]


@pytest.fixture
def source_path(tmp_path):
    (tmp_path / "informant.mp4").write_bytes(b"the recording")
    return tmp_path / "informant.mp4"


@pytest.fixture
def clip(store, source_path):
    return store.add_clip("owner", source_path)


def make_analysis(clip, finding_start, **arrays):
    scores = {"audio": Curve(50, np.zeros(150, np.float32)), "visual": None}
    findings = [Segment(finding_start, 3, 0.9)]
    return Analysis(Media(clip.name, clip.sha256, 3), "signs_found", findings, [], scores, **arrays)


def concatenate_files(store):
    """Return the path and the content of every file in the project, as one byte string."""
    return b"".join(bytes(path) + content for path, content in read_tree(store.directory).items())


def test_add_identifies_clip_by_content_and_owner(store, source_path, clip):
    assert clip.sha256 == hashlib.sha256(b"the recording").hexdigest()
    assert store.add_clip("owner", source_path, "renamed.mov") == clip
    other_clip = store.add_clip("other", source_path)
    assert (store.list_clips("owner"), store.list_clips("other")) == ([clip], [other_clip])
    store.delete_clip(clip)
    assert other_clip.media_path.read_bytes() == source_path.read_bytes()


@pytest.mark.parametrize("name", ["../../out.mp4", "a./../b", "<b>#1?.mp4\n", "."])
def test_add_never_uses_name_as_path(store, source_path, name):
    clip = store.add_clip("owner", source_path, name)
    assert (clip.name, set(clip.directory.iterdir())) == (name, {clip.media_path, clip.directory / "clip.json"})
    assert clip.media_path.stem == clip.id


def test_save_analysis_replaces_earlier_result_and_keeps_edits(store, clip):
    store.save_analysis(clip, make_analysis(clip, 0, curves={"face.7": Curve(25, np.ones(9, np.float32))}))
    store.edits.save(clip.id, "owner", 0, SEGMENTS)
    store.save_analysis(clip, make_analysis(clip, 2))
    reopened = Store(store.directory)
    assert reopened.edits.read(clip.id, "owner") == Edit(1, SEGMENTS)
    assert reopened.edits.read(clip.id, "other") == Edit(0, None)
    assert (
        reopened.get_results(clip)["analysis"]["segments"][0]["start"]
        == reopened.load_analysis(clip).segments[0].start
        == 2
    )
    assert list(clip.arrays.read_all()) == ["scores.audio"]


def test_save_edit_rejects_stale_revision_but_accepts_repeat(store, clip):
    assert store.edits.save(clip.id, "owner", 0, SEGMENTS) == store.edits.save(clip.id, "owner", 0, SEGMENTS) == 1
    with pytest.raises(StaleRevisionError):
        store.edits.save(clip.id, "owner", 0, [])
    assert store.edits.save(clip.id, "owner", 1, []) == 2
    assert store.edits.read(clip.id, "owner") == Edit(2, [])


def test_save_edit_lets_exactly_one_concurrent_writer_win(store, clip):
    with ThreadPoolExecutor(8) as executor:
        saves = [
            executor.submit(Store(store.directory).edits.save, clip.id, "owner", 0, [Segment(0, index)])
            for index in range(8)
        ]
    (winner,) = (index for index, save in enumerate(saves) if not isinstance(save.exception(), StaleRevisionError))
    assert store.edits.read(clip.id, "owner") == Edit(1, [Segment(0, winner)])


def test_save_edit_keeps_change_time_of_untouched_segment(store, clip):
    untouched = Segment(1, 2, id="a")
    store.edits.save(clip.id, "owner", 0, [untouched, Segment(1, 2, id="b")])
    before = store.edits.read(clip.id, "owner").changed
    store.edits.save(clip.id, "owner", 1, [untouched, Segment(1, 3, id="b")])
    after = store.edits.read(clip.id, "owner").changed
    assert after["a"] == before["a"] and after["b"] > before["b"]


def test_delete_leaves_no_trace(store, clip):
    store.save_analysis(clip, make_analysis(clip, 0))
    store.edits.save(clip.id, "owner", 0, SEGMENTS)
    store.queue.enqueue_job(clip.id, "analysis")
    traces = [b"informant", b"the recording", b"he said", clip.sha256.encode(), clip.id.encode()]
    assert all(trace in concatenate_files(store) for trace in traces)
    store.delete_clip(clip)
    assert not any(trace in concatenate_files(store) for trace in traces)


def test_claim_next_orders_prioritized_then_foreground_then_background(store):
    clip_ids = [add_text_clip(store, f"{index}.wav").id for index in range(4)]
    for clip_id in clip_ids:
        store.queue.enqueue_job(clip_id, "work", background=clip_id != clip_ids[3])
    store.queue.prioritize_clip(clip_ids[1])
    assert [clip_ids.index(store.queue.claim_next("work")) for _ in clip_ids] == [1, 3, 0, 2]


@pytest.mark.parametrize(("score", "expected"), [(0.125, 0.25), (0.5, 1), (0.875, 0.25)])
def test_compute_score_and_uncertainty_peaks_at_threshold(score, expected):
    analysis = Analysis(Media("", "", 4), "no_signs_found", [], [Segment(0, 1, score)], {})
    assert compute_score_and_uncertainty(analysis) == (score, expected)


def test_store_refuses_newer_or_unreadable_database(store, tmp_path):
    with closing(sqlite3.connect(store.directory / "project.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer release"):
        Store(store.directory)
    (tmp_path / "project.sqlite").write_text("Not a database. " * 99)
    with pytest.raises(InputError, match="cannot be opened"):
        Store(tmp_path)


@pytest.mark.parametrize("user_version", [0, 1])
def test_store_leaves_another_programs_database_unchanged(tmp_path, user_version):
    with closing(sqlite3.connect(tmp_path / "project.sqlite")) as database:
        database.executescript(f"CREATE TABLE invoices (id); PRAGMA user_version = {user_version}")
    expected_files = read_tree(tmp_path)
    with pytest.raises(InputError, match="another program's database"):
        Store(tmp_path)
    assert read_tree(tmp_path) == expected_files
