"""Opening a project: one that release 0.3.0 wrote, one whose database is gone, and a directory that is no project."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from deepfake_loc.annotation.exchange import collect_final_labels
from deepfake_loc.annotation.team import Team
from deepfake_loc.cli import main
from deepfake_loc.errors import InputError
from deepfake_loc.store import DECISION, PROJECT_OWNER, Store, User
from deepfake_loc.store.attachments import Attachments, Notes
from deepfake_loc.store.recovery import lock_project, open_and_recover
from deepfake_loc.store.research import ResearchFiles
from deepfake_loc.timeline import Segment
from tests.store.helpers import add_text_clip, read_tree

# Written by release 0.3.0, with synthetic audio. The user annotator-3 was assigned a clip and then removed.
RELEASED_PROJECT_ARCHIVE = Path(__file__).with_name("project-0.3.0.zip")
RELEASED_FINAL_LABELS = {
    "day1/agreed.flac": ([(0.5, 1)], "annotator-1, annotator-2", "café"),
    "day1/decided.flac": ([(0.2, 0.6)], "lead", "decided"),
    "day2/waiting.flac": ([], "annotator-1", ""),
}
LOCK_HOLDER = """
import sys, time
from pathlib import Path
from deepfake_loc.store.recovery import lock_project

with lock_project(Path(sys.argv[1])):
    print("locked", flush=True)
    time.sleep(600)
"""


@pytest.fixture
def released_project(tmp_path):
    shutil.unpack_archive(RELEASED_PROJECT_ARCHIVE, tmp_path / "released")
    return tmp_path / "released"


def summarize_final_labels(store):
    return {
        labels.name: ([(segment.start, segment.end) for segment in labels.segments], labels.annotator, labels.note)
        for labels in collect_final_labels(store)[0].values()
    }


def damage_database(directory, damage):
    """Remove the project's database, overwrite it with text, or zero the root page of its table of results."""
    path = directory / "project.sqlite"
    if damage == "missing":
        path.unlink()
    elif damage == "overwritten":
        path.write_text("Not a database. " * 999)
    else:
        with closing(sqlite3.connect(path)) as database:
            (page_bytes,) = database.execute("PRAGMA page_size").fetchone()
            (page_number,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'results'").fetchone()
        with path.open("r+b") as file:
            file.seek((page_number - 1) * page_bytes)
            file.write(bytes(page_bytes))


def test_released_project_opens_whole(released_project):
    released_files = read_tree(released_project / "clips")
    store, recovery = open_and_recover(released_project)
    team = Team(store)
    team.refresh_outcomes()
    assert not recovery.restored_clips and released_files.items() <= read_tree(released_project / "clips").items()
    assert store.users.list_all() == [User("annotator-1"), User("annotator-2"), User("lead-1", lead=True)]
    assert store.users.log_in("lead-1", "correct horse")
    assert (team.get_settings()["iou"], team.get_settings("annotator-1")["threshold"]) == (0.6, 0.3)
    assert summarize_final_labels(store) == RELEASED_FINAL_LABELS
    agreed, decided, waiting, queued = team.list_queue()
    assert [row["outcome"] for row in (agreed, decided, waiting, queued)] == ["final"] * 3 + ["not_reviewed"]
    assert (decided["reviews"], queued["job"]) == ({"annotator-1": "has_fakes", "annotator-2": "no_fake"}, "queued")
    assert store.edits.read(decided["id"], DECISION).segments[0].author == "lead-1"

    (clip,) = store.list_clips("user lead-1")
    assert store.edits.read(clip.id, clip.owner).segments == [Segment(1, 1.5, id="b", origin="human")]
    assert store.load_analysis(clip).segments[0].score == 0.9 and clip.arrays.read("preview.waveform").end >= 2
    assert Attachments(clip).read_notes() == Notes(1, "From a caller.\nCafé.")
    assert Attachments(clip).save_notes(store, "More.", 1) == 2
    assert Attachments(clip).get_reference().clip.media_path.is_file()
    assert ResearchFiles(clip).get_truth() == [Segment(1, 1.4, origin="import")]
    assert ResearchFiles(clip).read_systems()["prediction.json"][1].tolist() == [[0.8, 1, 1.5]]


@pytest.mark.parametrize("damage", ["missing", "overwritten", "one page"])
def test_open_and_recover_restores_clips_and_reviews_from_manifests(released_project, damage):
    store, _ = open_and_recover(released_project)
    new_clip = add_text_clip(store, "new.wav")
    Team(store).assign_clips([new_clip.id], ["annotator-1", "annotator-2"], 2)
    Team(store).save_review(new_clip.id, "annotator-1", 0, [], "no_fake", "latest")
    Team(store).refresh_outcomes()
    expected_clips = set(store.list_all_clips())
    store.database.close()
    damage_database(released_project, damage)

    store, recovery = open_and_recover(released_project)
    assert set(recovery.restored_clips) == set(store.list_all_clips()) == expected_clips
    assert summarize_final_labels(store) == RELEASED_FINAL_LABELS
    assert (Team(store).compute_outcome(new_clip.id)[0], Team(store).list_queue()[-1]["outcome"]) == (
        "waiting",
        "waiting",
    )
    assert store.edits.read(new_clip.id, "annotator-1").note == "latest"
    assert store.users.is_login_required()
    assert damage == "missing" or recovery.damaged_database_path.is_file()


def test_open_and_recover_keeps_edits_that_are_newer_than_a_restored_backup(tmp_path):
    store, _ = open_and_recover(tmp_path)
    clip, untouched_clip = add_text_clip(store, "a.wav"), add_text_clip(store, "b.wav")
    for each in clip, untouched_clip:
        Team(store).save_review(each.id, "annotator-1", 0, [], "no_fake", "older")
    store.database.close()
    backup = (tmp_path / "project.sqlite").read_bytes()
    store, _ = open_and_recover(tmp_path)
    Team(store).save_review(clip.id, "annotator-1", 1, [], "unsure", "newer")
    Team(store).save_review(clip.id, "annotator-2", 0, [], "no_fake", "added")
    store.database.close()
    (tmp_path / "project.sqlite").write_bytes(backup)

    store, recovery = open_and_recover(tmp_path)
    assert recovery.updated_clip_ids == [clip.id]
    assert [store.edits.read(clip.id, name).note for name in ("annotator-1", "annotator-2")] == ["newer", "added"]
    assert store.edits.read(untouched_clip.id, "annotator-1").note == "older"


def test_open_and_recover_names_no_kept_database_if_only_its_log_was_left(released_project):
    damage_database(released_project, "missing")
    (released_project / "project.sqlite-wal").touch()
    _, recovery = open_and_recover(released_project)
    assert recovery.restored_clips and recovery.damaged_database_path is None


@pytest.mark.parametrize("damage", ["missing", "overwritten"])
def test_open_and_recover_restores_clips_of_released_project(released_project, damage):
    released_files = read_tree(released_project / "clips")
    damage_database(released_project, damage)
    store, _ = open_and_recover(released_project)
    assert released_files.items() <= read_tree(released_project / "clips").items()
    clips = {clip.name: clip for clip in store.list_clips(PROJECT_OWNER)}
    assert len(clips) == 5 and clips.keys() > {*RELEASED_FINAL_LABELS, "checked.flac"}
    assert all(clip.media_path.is_file() for clip in clips.values())
    assert store.get_results(clips["checked.flac"])["analysis"]["media"]["sha256"] == clips["checked.flac"].sha256


def test_open_and_recover_salvages_readable_tables_of_released_project(released_project):
    damage_database(released_project, "one page")
    store, recovery = open_and_recover(released_project)
    assert recovery.damaged_database_path and store.users.log_in("lead-1", "correct horse")
    assert summarize_final_labels(store) == RELEASED_FINAL_LABELS
    assert [clip.name for clip in store.list_clips("user lead-1")] == ["checked.flac"]


def test_manifest_omits_changes_that_were_rolled_back(store):
    clip = add_text_clip(store, "a.wav")
    with pytest.raises(InputError), store.transaction():
        store.edits.save(clip.id, "annotator", 0, [], note="rolled back")
        raise InputError("A later entry is invalid.")
    store.queue.enqueue_job(clip.id, "analysis")
    assert b"rolled back" not in b"".join(read_tree(clip.directory).values())


def test_open_and_recover_touches_no_other_content(tmp_path):
    name = uuid.uuid4().hex
    for relative_path in (f"clips/{name}/{name}.mp4", f"clips/{'0' * 32}/.{name}.mp4", "scratch/tmp_work/notes.txt"):
        path = tmp_path / relative_path
        path.parent.mkdir(parents=True)
        path.write_text("A user's own file.")
        for aged_path in (path, path.parent):
            os.utime(aged_path, (0, 0))
    expected_files = read_tree(tmp_path)
    own_clip = add_text_clip(open_and_recover(tmp_path)[0], "a.wav")
    store, _ = open_and_recover(tmp_path)
    assert store.list_all_clips() == [own_clip]
    store.delete_clip(own_clip)
    assert read_tree(tmp_path / "clips") | read_tree(tmp_path / "scratch") == expected_files


def test_open_and_recover_removes_only_abandoned_uploads(store):
    with (
        store.create_temporary_directory() as abandoned_directory,
        store.create_temporary_directory() as active_directory,
    ):
        for directory in (abandoned_directory, active_directory):
            (directory / "upload").write_text("partial")
            os.utime(directory, (0, 0))
        os.utime(abandoned_directory / "upload", (0, 0))
        open_and_recover(store.directory)
        assert (abandoned_directory.exists(), active_directory.exists()) == (False, True)


def test_lock_project_refuses_second_app_until_first_is_killed(tmp_path, capsys):
    with subprocess.Popen([sys.executable, "-c", LOCK_HOLDER, tmp_path], stdout=subprocess.PIPE) as first_app:
        try:
            assert first_app.stdout.readline() == b"locked\n"
            assert main(["app", "--project", str(tmp_path), "--annotator", "second", "--port", "0"]) == 1
        finally:
            first_app.send_signal(signal.SIGKILL)
    assert "Another deepfake-loc app" in capsys.readouterr().err
    with lock_project(tmp_path):
        assert Team(Store(tmp_path)).get_settings()["annotator"] == "annotator"
