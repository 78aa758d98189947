"""Opens a project for the app: takes its lock, and repairs what a crash or a lost database left behind.

A directory under `clips/` is deleted only if it holds the marker of a requested deletion. Any other that the database
does not list is restored if it is provably a clip, and otherwise left untouched.
"""

import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from filelock import FileLock, Timeout

from deepfake_loc.errors import InputError
from deepfake_loc.files import TEMPORARY_FILE_PATTERN, compute_sha256
from deepfake_loc.store.database import get_primary_result_code
from deepfake_loc.store.filesystem import remove_path
from deepfake_loc.store.manifest import MANIFEST_FILE_NAME, Manifest, read_manifest
from deepfake_loc.store.project import (
    CLIPS_DIRECTORY_NAME,
    DATABASE_FILE_NAME,
    DELETION_MARKER_NAME,
    PROJECT_OWNER,
    TEMPORARY_DIRECTORY_PREFIX,
    Clip,
    Store,
)
from deepfake_loc.timeline import Analysis

_LOCK_FILE_NAME = ".deepfake-loc.lock"
_ABANDONED_AFTER_SECONDS = 600  # since the last write to a temporary file
_SALVAGED_TABLES = ("users", "settings", "clips", "edits", "assignments")  # a referenced table before its referrers


@dataclass(frozen=True)
class RecoveryReport:
    restored_clips: list[Clip]
    damaged_database_path: Path | None  # where a damaged database was moved to
    updated_clip_ids: list[str]  # of the clips whose manifests held newer edits than the database


@contextmanager
def lock_project(directory: Path) -> Iterator[None]:
    """Hold the exclusive lock of the project in `directory`, or raise InputError if another app holds it.

    The operating system releases the lock when the process ends, even if it is killed.
    """
    directory.mkdir(0o700, parents=True, exist_ok=True)
    try:
        held_lock = FileLock(directory / _LOCK_FILE_NAME).acquire(blocking=False)
    except Timeout as error:
        raise InputError(
            f"Another deepfake-loc app is using the project {directory}. Stop it, or choose another with --project."
        ) from error
    with held_lock:
        yield


def open_and_recover(directory: Path) -> tuple[Store, RecoveryReport]:
    """Open the project in `directory`, rebuilding a lost or damaged database. The caller must hold its lock."""
    manifests = _read_clip_directories(directory / CLIPS_DIRECTORY_NAME)
    damaged_path = _move_damaged_database(directory / DATABASE_FILE_NAME) if manifests else None
    store = Store(directory)
    with store.transaction():
        if damaged_path:  # first the clips' rows, which give the owners of release 0.3.0's directories
            _salvage_rows(store, damaged_path, ("clips",))
        known_ids = set() if damaged_path else {clip.id for clip in store.list_all_clips()}
        restored_clips = [
            clip
            for path, manifest in manifests.items()
            if path.name not in known_ids and (clip := _restore_clip(store, path, manifest))
        ]
        if damaged_path:
            _salvage_rows(store, damaged_path, _SALVAGED_TABLES)
            if store.users.list_all():  # release 0.3.0 kept the assignments of removed users
                store.database.execute("DELETE FROM assignments WHERE annotator NOT IN (SELECT name FROM users)")
        updated_clip_ids = [
            path.name
            for path, manifest in manifests.items()
            if path.name in known_ids and manifest and _restore_newer_edits(store, path.name, manifest)
        ]
        if restored_clips:
            store.users.require_login_if_users_were_lost()
    _finish_deletions(store)
    _remove_abandoned_files(store)
    with store.transaction():
        for clip in store.list_all_clips():
            if not (clip.directory / MANIFEST_FILE_NAME).exists():  # added by release 0.3.0
                store.manifests.write_after_commit(clip.id)
    return store, RecoveryReport(
        restored_clips, damaged_path if damaged_path and damaged_path.exists() else None, updated_clip_ids
    )


def _read_clip_directories(clips_directory: Path) -> dict[Path, Manifest | None]:
    """Return the manifest, if any, of each subdirectory that this program provably wrote and is not deleting.

    The proof is a manifest. Release 0.3.0 wrote none: its directories hold a media file named after the directory and
    the output of a job, or, if no job has run yet, that file alone, with a UUID4 name, beside such a directory.
    """
    manifests: dict[Path, Manifest | None] = {}
    processed, unprocessed = [], []
    for path in sorted(clips_directory.glob("*/")):
        if not re.fullmatch("[0-9a-f]{32}", path.name) or (path / DELETION_MARKER_NAME).exists():
            continue
        if not _find_media_file(path):
            continue
        if manifest := read_manifest(path):
            manifests[path] = manifest
        elif any(path.glob("arrays/preview.*")) or any(path.glob("arrays/scores.*")):
            processed.append(path)
        elif UUID(path.name).version == 4 and len(list(path.iterdir())) == 1:
            unprocessed.append(path)
    return manifests | dict.fromkeys(processed + (unprocessed if processed else []))


def _find_media_file(clip_directory: Path) -> Path | None:
    """Return the file in `clip_directory` whose stem is the directory's name, or None."""
    candidates = clip_directory.glob(f"{clip_directory.name}*")
    return next((path for path in candidates if path.stem == clip_directory.name and path.is_file()), None)


def _move_damaged_database(path: Path) -> Path | None:
    """Rename the database at `path` and its logs if it is corrupt, or missing beside a log; return the new path."""
    log_paths = [path.with_name(path.name + suffix) for suffix in ("-wal", "-shm")]
    is_damaged = _is_corrupt(path) if path.exists() else log_paths[0].exists()
    if not is_damaged:
        return None
    new_path = path.with_name(f"{path.name}.damaged-{time.time_ns()}")
    for old_path in (*log_paths, path):
        with suppress(FileNotFoundError):
            old_path.rename(old_path.with_name(old_path.name.replace(path.name, new_path.name)))
    return new_path


def _is_corrupt(database_path: Path) -> bool:
    """Return whether SQLite finds the file corrupt. One that is merely locked or unreadable is not."""
    try:
        with closing(sqlite3.connect(database_path)) as connection:
            return connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]
    except sqlite3.DatabaseError as error:
        return get_primary_result_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _salvage_rows(store: Store, damaged_path: Path, tables: tuple[str, ...]) -> None:
    """Copy into `store` the rows of `tables` that can still be read from the database at `damaged_path`."""
    if not damaged_path.exists():
        return
    with closing(sqlite3.connect(f"{damaged_path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        for table in tables:
            with suppress(sqlite3.DatabaseError):  # the rows before the first corrupt page are kept
                connection.execute("PRAGMA writable_schema = ON")  # lets SQLite read a truncated file
                for row in connection.execute(f"SELECT * FROM {table}"):
                    with suppress(sqlite3.IntegrityError):  # the row's clip is lost
                        store.database.insert_if_absent(table, dict(row))


def _restore_clip(store: Store, clip_directory: Path, manifest: Manifest | None) -> Clip | None:
    """Insert the rows of `manifest`, or those inferred from `clip_directory`, and queue the clip's missing jobs.

    Returns None if its owner has since added the same content again; the directory is then left as it is.
    """
    analysis = None
    with suppress(InputError, OSError):
        analysis = Analysis.load(clip_directory / "analysis.json", arrays=False)
    manifest = manifest or _infer_manifest(clip_directory, analysis)
    store.database.insert_if_absent("clips", manifest.pop("clips")[0])
    clip = store.get_clip(clip_directory.name)
    if clip is None:
        return None
    for table, rows in manifest.items():
        for row in rows:
            store.database.insert_if_absent(table, row)
    store.queue.enqueue_job(clip.id, "preview", background=True)
    store.queue.enqueue_job(clip.id, "analysis", background=True)
    if analysis:
        store.save_analysis_summary(clip, analysis)
        store.queue.end_job(clip.id, "analysis", "done")
    return clip


def _restore_newer_edits(store: Store, clip_id: str, manifest: Manifest) -> bool:
    """Copy each edit from the `manifest` of a known clip that the database lacks or has at an earlier revision.

    That happens when an older copy of the database is put back. Returns whether any edit was copied.
    """
    stored_rows = store.database.execute("SELECT author, revision FROM edits WHERE clip = ?", clip_id)
    revisions = {row["author"]: row["revision"] for row in stored_rows}
    newer_rows = [row for row in manifest["edits"] if row["revision"] > revisions.get(row["author"], 0)]
    for row in newer_rows:
        store.database.execute("DELETE FROM edits WHERE clip = ? AND author = ?", clip_id, row["author"])
        store.database.insert_if_absent("edits", row)
    return bool(newer_rows)


def _infer_manifest(clip_directory: Path, analysis: Analysis | None) -> Manifest:
    """Describe a directory of release 0.3.0. Its owner is unknown, so the clip joins the annotation project.

    It may be someone's private clip from the Check page. It has no assignment, so only leads can open it.
    """
    media_path = _find_media_file(clip_directory)
    assert media_path
    name = analysis.media.name if analysis else media_path.name
    file_status = media_path.stat()
    row = {
        "id": clip_directory.name,
        "owner": PROJECT_OWNER,
        "sha256": compute_sha256(media_path),
        "name": name if name.endswith(media_path.suffix) else name + media_path.suffix,
        "size": file_status.st_size,
        "added": file_status.st_mtime,
    }
    return {"clips": [row]}


def _finish_deletions(store: Store) -> None:
    """Delete the clips whose deletion was requested and then interrupted."""
    for marker_path in list(store.clips_directory.glob(f"*/{DELETION_MARKER_NAME}")):
        if clip := store.get_clip(marker_path.parent.name):
            store.delete_clip(clip)
        else:
            store.remove_clip_directory(marker_path.parent)


def _remove_abandoned_files(store: Store) -> None:
    """Remove our own unfinished uploads, and the partly written files in the directories of known clips."""

    def is_abandoned(path: Path) -> bool:
        return time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS

    for directory in store.temporary_root.glob(f"{TEMPORARY_DIRECTORY_PREFIX}{'[a-z0-9_]' * 8}/"):
        if all(is_abandoned(path) for path in (directory, *directory.iterdir())):
            remove_path(directory)
    for clip in store.list_all_clips():
        for path in filter(is_abandoned, clip.directory.rglob(TEMPORARY_FILE_PATTERN)):
            remove_path(path)
