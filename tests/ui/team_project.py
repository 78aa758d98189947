"""Seeds and resets the annotation project that a module's tests share."""

from deepfake_loc.annotation.team import Team
from deepfake_loc.store import PROJECT_OWNER
from deepfake_loc.timeline import Segment
from tests.ui.in_process import PASSWORD

LEAD, FIRST, SECOND = "lead-1", "annotator-1", "annotator-2"
FAKE = Segment(0.5, 1.0, id="a", origin="human")


def reduce_hashing_cost(monkeypatch):
    """Make this process hash passwords quickly, for a test that adds its own users."""
    monkeypatch.setattr("deepfake_loc.store.users._SCRYPT_COST", 2)


def reset_project(store):
    """Delete all clips, users and settings of `store`."""
    for clip in store.list_all_clips():
        store.delete_clip(clip)
    for table in "users", "settings":
        store.database.execute(f"DELETE FROM {table}")


def add_users(store, *names):
    """Add a user for each of `names`, with PASSWORD. Only LEAD is a lead."""
    for name in names:
        store.users.add(name, PASSWORD, lead=name == LEAD)


def add_placeholder_clips(store, names, owner=PROJECT_OWNER):
    """Add a clip of 2 s for each of `names`, whose file is not media, and return the clips."""
    clips = []
    with store.create_temporary_directory() as directory:
        for name in names:
            (directory / "clip").write_text(name)
            clips.append(store.add_clip(owner, directory / "clip", name))
            store.save_result(clips[-1], "preview", {"duration": 2, "has_audio": True, "has_video": False})
    return clips


def save_work(store, clip, author, status, note="", saved_by=""):
    """Save the next revision of the work of `author` on `clip`, with one segment unless `status` is "no_fake"."""
    revision = store.edits.read(clip.id, author).revision
    Team(store).save_review(clip.id, author, revision, [] if status == "no_fake" else [FAKE], status, note, saved_by)
