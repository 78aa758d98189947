"""`clip.json`: a copy of a clip's database rows in the clip's directory, from which a lost database is rebuilt."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from deepfake_loc.store.database import Database
from deepfake_loc.store.filesystem import read_json, write_json

MANIFEST_FILE_NAME = "clip.json"
_FORMAT = "deepfake-loc clip"
# The rows that no job can compute again, in the order in which foreign keys let them be inserted.
_CONDITION_BY_TABLE = {
    "clips": "id = ?",
    "edits": "clip = ?",
    "assignments": "clip = ?",
    "results": "clip = ? AND kind = 'limits'",
}

Manifest = dict[str, list[dict[str, Any]]]  # rows by table name

_logger = logging.getLogger(__name__)


def read_manifest(clip_directory: Path) -> Manifest | None:
    """Return the rows in a directory's manifest, or None unless it is a valid manifest of that very directory."""
    try:
        document = read_json(clip_directory / MANIFEST_FILE_NAME)
        if document["format"] == _FORMAT and document["clips"][0]["id"] == clip_directory.name:
            return {table: document[table] for table in _CONDITION_BY_TABLE}
    except OSError, ValueError, LookupError, TypeError:
        pass
    return None


class ManifestWriter:
    def __init__(self, database: Database, clips_directory: Path) -> None:
        self._database = database
        self._clips_directory = clips_directory

    def write(self, clip_id: str) -> None:
        """Write the clip's manifest from its current rows. Does nothing if the clip or its directory is gone."""
        rows_by_table = {
            table: [dict(row) for row in self._database.execute(f"SELECT * FROM {table} WHERE {condition}", clip_id)]
            for table, condition in _CONDITION_BY_TABLE.items()
        }
        clip_directory = self._clips_directory / clip_id
        if rows_by_table["clips"] and clip_directory.is_dir():
            write_json(clip_directory / MANIFEST_FILE_NAME, {"format": _FORMAT, **rows_by_table})

    def write_after_commit(self, clip_id: str) -> None:
        """Schedule `write` for when the current transaction has committed."""
        self._database.call_after_commit(clip_id, partial(self._write_or_warn, clip_id))

    def _write_or_warn(self, clip_id: str) -> None:
        """Call `write`, and only log a failure: the change is already safe in the database."""
        try:
            self.write(clip_id)
        except OSError as error:
            _logger.warning("The manifest of clip %s could not be updated: %s", clip_id, error)
