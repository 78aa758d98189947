"""The project's SQLite file and its schema."""

import errno
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deepfake_loc.errors import InputError

# Entry n takes the schema from version n to n + 1. Add entries; a released one never changes.
MIGRATIONS = [
    """
    CREATE TABLE clips (
        id TEXT PRIMARY KEY, owner TEXT NOT NULL, sha256 TEXT NOT NULL, name TEXT NOT NULL,
        size INTEGER NOT NULL, added REAL NOT NULL, duration REAL, tracks INTEGER, score REAL, uncertainty REAL,
        outcome TEXT NOT NULL DEFAULT 'not_reviewed', final TEXT, UNIQUE (owner, sha256)
    );
    CREATE TABLE results (
        clip TEXT REFERENCES clips ON DELETE CASCADE, kind TEXT, document TEXT NOT NULL, PRIMARY KEY (clip, kind)
    );
    CREATE TABLE edits (
        clip TEXT REFERENCES clips ON DELETE CASCADE, author TEXT, revision INTEGER NOT NULL, status TEXT NOT NULL,
        saved REAL NOT NULL, note TEXT NOT NULL, segments TEXT NOT NULL, changed TEXT NOT NULL,
        PRIMARY KEY (clip, author)
    );
    CREATE TABLE jobs (
        clip TEXT REFERENCES clips ON DELETE CASCADE, kind TEXT, state TEXT NOT NULL, queued REAL NOT NULL,
        seconds REAL NOT NULL DEFAULT 0, total REAL, message TEXT NOT NULL DEFAULT '',
        urgency REAL NOT NULL DEFAULT 0, PRIMARY KEY (clip, kind)
    );
    CREATE INDEX waiting_jobs ON jobs (kind, state, urgency DESC, queued);
    CREATE TABLE users (name TEXT PRIMARY KEY, lead INTEGER NOT NULL, salt BLOB NOT NULL, hash BLOB NOT NULL);
    CREATE TABLE logins (token TEXT PRIMARY KEY, name TEXT REFERENCES users ON DELETE CASCADE, began REAL NOT NULL);
    CREATE TABLE assignments (
        clip TEXT REFERENCES clips ON DELETE CASCADE, annotator TEXT, PRIMARY KEY (clip, annotator)
    );
    CREATE TABLE settings (person TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (person, key))
    """,
    """
    ALTER TABLE edits ADD COLUMN saved_by TEXT NOT NULL DEFAULT '';
    DELETE FROM assignments WHERE annotator NOT IN (SELECT name FROM users)
    """,
]

_BUSY_TIMEOUT_SECONDS = 30
_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON")
_ERRNO_BY_RESULT_CODE = {sqlite3.SQLITE_FULL: errno.ENOSPC, sqlite3.SQLITE_IOERR: errno.EIO}


class StaleRevisionError(Exception):
    """A write was based on a revision that another write has since replaced."""


def get_primary_result_code(error: sqlite3.Error) -> int:
    """Return the SQLite result code of `error` without its extended bits, such as `sqlite3.SQLITE_IOERR`."""
    return error.sqlite_errorcode & 0xFF


@contextmanager
def _translate_disk_errors() -> Iterator[None]:
    """Raise SQLite's disk-full and I/O errors as OSError, as every other file operation does."""
    try:
        yield
    except sqlite3.OperationalError as error:
        if error_number := _ERRNO_BY_RESULT_CODE.get(get_primary_result_code(error)):
            raise OSError(error_number, os.strerror(error_number)) from error
        raise


class Database:
    """One connection, shared by the threads of a process. Opening it creates or migrates the schema."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.RLock()
        self._commit_callbacks: dict[str, Callable[[], None]] = {}
        try:
            self._connection = sqlite3.connect(
                path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._connection.row_factory = sqlite3.Row
            self._check_schema(path)
            for pragma in _PRAGMAS:
                self.execute(f"PRAGMA {pragma}")
            self._migrate()
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} cannot be opened as a project: {error}.") from error

    def execute(self, statement: str, *parameters: Any) -> list[sqlite3.Row]:
        """Run one SQL `statement` with its `?` placeholders bound to `parameters`, and return all rows."""
        with self._lock, _translate_disk_errors():
            return self._connection.execute(statement, parameters).fetchall()

    def insert_if_absent(self, table: str, row: Mapping[str, Any]) -> None:
        """Insert `row` into `table` unless it conflicts with a stored row. Keys that name no column are ignored."""
        table_info = self.execute("SELECT name FROM pragma_table_info(?)", table)
        columns = [column for (column,) in table_info if column in row]
        placeholders = ", ".join("?" * len(columns))
        statement = f"INSERT OR IGNORE INTO {table} ({', '.join(columns)}) VALUES ({placeholders})"
        self.execute(statement, *(row[column] for column in columns))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run the `with` block atomically, holding the write lock. A nested transaction joins the outer one."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            callbacks: dict[str, Callable[[], None]] = {}
            self._commit_callbacks = callbacks
            with _translate_disk_errors(), self._connection:
                self.execute("BEGIN IMMEDIATE")
                yield
            for callback in callbacks.values():
                callback()

    def call_after_commit(self, key: str, callback: Callable[[], None]) -> None:
        """Run `callback` once the current transaction has committed. Of those with one `key`, only the last runs."""
        self._commit_callbacks[key] = callback

    def truncate_log(self) -> None:
        """Empty the write-ahead log, which still holds the text of deleted rows."""
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._connection.close()

    def _check_schema(self, path: Path) -> None:
        """Raise InputError, before anything is written, if another program or a newer release wrote the file."""
        ((version, table_count, own_table_count),) = self.execute(
            "SELECT (SELECT user_version FROM pragma_user_version), COUNT(*), "
            "TOTAL(name IN ('clips', 'results', 'edits', 'jobs')) FROM sqlite_master WHERE type = 'table'"
        )
        is_new = version == table_count == 0
        is_project = version > 0 and own_table_count == 4
        if version > len(MIGRATIONS) and is_project:
            raise InputError(f"{path} was written by a newer release of deepfake-loc.")
        if not (is_new or is_project):
            raise InputError(f"{path} is another program's database. Choose another project directory.")

    def _migrate(self) -> None:
        """Apply the entries of MIGRATIONS that the file lacks."""
        with self.transaction():
            ((current_version,),) = self.execute("PRAGMA user_version")
            for version, migration in enumerate(MIGRATIONS[current_version:], current_version + 1):
                for statement in migration.split(";"):
                    self.execute(statement)
                self.execute(f"PRAGMA user_version = {version}")
