"""People's segments, statuses and notes. No analysis ever writes here."""

import json
import sqlite3
import time
from dataclasses import dataclass, field
from typing import Literal

from deepfake_loc.store.database import Database, StaleRevisionError
from deepfake_loc.store.manifest import ManifestWriter
from deepfake_loc.timeline import Segment

DECISION = "(decision)"  # the author under which a lead's decision is stored; no user can have this name

Status = Literal["not_reviewed", "has_fakes", "no_fake", "unsure"]


@dataclass(frozen=True)
class Edit:
    """One author's work on one clip. Before the first save, `revision` is 0 and `segments` is None."""

    revision: int = 0
    segments: list[Segment] | None = None
    status: Status = "not_reviewed"
    note: str = ""
    changed: dict[str, float] = field(default_factory=dict, compare=False)  # Unix time of last change, by segment id
    saved_by: str = field(default="", compare=False)  # the lead behind a decision; release 0.3.0 did not record it

    @property
    def deciding_lead(self) -> str:
        """The name under which a decision is exported."""
        return self.saved_by or "lead"


def is_status_consistent(status: str, segments: list[Segment]) -> bool:
    """Return whether `status` is a known status that can be true of a clip with these fake `segments`."""
    return status in ("not_reviewed", "unsure", "has_fakes" if segments else "no_fake")


class EditStore:
    def __init__(self, database: Database, manifests: ManifestWriter) -> None:
        self._database = database
        self._manifests = manifests

    def read(self, clip_id: str, author: str) -> Edit:
        """Return the work of `author` on the clip, or an empty Edit if there is none."""
        rows = self._database.execute("SELECT * FROM edits WHERE clip = ? AND author = ?", clip_id, author)
        return _parse_edit(rows[0]) if rows else Edit()

    def read_all(self, clip_id: str) -> dict[str, Edit]:
        """Return the clip's edits, drafts included, by author in alphabetical order."""
        rows = self._database.execute("SELECT * FROM edits WHERE clip = ? ORDER BY author", clip_id)
        return {row["author"]: _parse_edit(row) for row in rows}

    def read_reviews(self, clip_id: str) -> dict[str, Edit]:
        """Return those of `read_all` that have a status other than `not_reviewed`."""
        return {author: edit for author, edit in self.read_all(clip_id).items() if edit.status != "not_reviewed"}

    def count_saves(self, clip_id: str) -> int:
        """Return the sum of the revisions of the clip's edits, which grows with each save by any author."""
        return sum(edit.revision for edit in self.read_all(clip_id).values())

    def save(
        self,
        clip_id: str,
        author: str,
        revision: int,
        segments: list[Segment],
        status: Status = "not_reviewed",
        note: str = "",
        saved_by: str = "",
    ) -> int:
        """Save work that is based on `revision`, and return the new revision.

        Raises StaleRevisionError if `revision` is not the stored one, unless the content equals what is stored, so
        a client may repeat a request whose response it lost.
        """
        with self._database.transaction():
            current = self.read(clip_id, author)
            if (current.segments, current.status, current.note) == (segments, status, note):
                return current.revision
            if current.revision != revision:
                raise StaleRevisionError
            now = time.time()
            previous_segments = set(current.segments or ())
            change_times = {
                segment.id: current.changed[segment.id] if segment in previous_segments else now for segment in segments
            }
            segments_json = json.dumps([vars(segment) for segment in segments], allow_nan=False)
            self._database.execute(
                "REPLACE INTO edits (clip, author, revision, status, saved, note, segments, changed, saved_by) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(clip_id, author, revision + 1, status, now, note, segments_json, json.dumps(change_times), saved_by),
            )
            self._manifests.write_after_commit(clip_id)
        return revision + 1


def _parse_edit(row: sqlite3.Row) -> Edit:
    """Convert a row of the `edits` table to an Edit."""
    segments = [Segment(**fields) for fields in json.loads(row["segments"])]
    return Edit(row["revision"], segments, row["status"], row["note"], json.loads(row["changed"]), row["saved_by"])
