"""The state of each job on each clip. It is in the database, so queued work survives a restart."""

import time
from dataclasses import dataclass
from typing import Literal

from deepfake_loc.store.database import Database

JobState = Literal["queued", "running", "done", "failed", "cancelled"]

# Values of the `urgency` column. A prioritized job has the Unix time of the request.
_FOREGROUND_PRIORITY = 0
_BACKGROUND_PRIORITY = -1


@dataclass(frozen=True)
class Job:
    state: JobState
    seconds: float  # of the clip, processed so far
    total: float | None  # the clip's duration in seconds, if it is known
    message: str  # why the job failed

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")


class JobQueue:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    def get_jobs(self, clip_id: str) -> dict[str, Job]:
        """Return the clip's jobs by kind."""
        rows = self._execute("SELECT kind, state, seconds, total, message FROM jobs WHERE clip = ?", clip_id)
        return {kind: Job(*fields) for kind, *fields in rows}

    def has_active_job(self, clip_id: str, *kinds: str) -> bool:
        """Return whether a job of the clip is queued or running: one of `kinds`, or any if none is given."""
        return any(job.is_active for kind, job in self.get_jobs(clip_id).items() if not kinds or kind in kinds)

    def enqueue_job(self, clip_id: str, kind: str, background: bool = False) -> None:
        """Queue a job, unless it is already queued or running. A `background` job runs after all others."""
        self._execute(
            "INSERT INTO jobs (clip, kind, state, queued, urgency) VALUES (?, ?, 'queued', ?, ?) ON CONFLICT DO UPDATE "
            "SET state = 'queued', queued = excluded.queued, urgency = excluded.urgency, seconds = 0, total = NULL, "
            "message = '' WHERE state NOT IN ('queued', 'running')",
            *(clip_id, kind, time.time(), _BACKGROUND_PRIORITY if background else _FOREGROUND_PRIORITY),
        )

    def prioritize_clip(self, clip_id: str) -> None:
        """Move the clip's queued jobs ahead of all others."""
        self._execute("UPDATE jobs SET urgency = ? WHERE clip = ? AND state = 'queued'", time.time(), clip_id)

    def claim_next(self, kind: str) -> str | None:
        """Mark the oldest queued job of `kind` with the highest priority as running, and return its clip's id."""
        rows = self._execute(
            "UPDATE jobs SET state = 'running' WHERE rowid = (SELECT rowid FROM jobs "
            "WHERE kind = ? AND state = 'queued' ORDER BY urgency DESC, queued LIMIT 1) RETURNING clip",
            kind,
        )
        return rows[0]["clip"] if rows else None

    def update_progress(self, clip_id: str, kind: str, seconds: float, total: float | None) -> None:
        """Record that a job has processed `seconds` of the clip's `total` seconds."""
        self._execute(
            "UPDATE jobs SET seconds = ?, total = ? WHERE clip = ? AND kind = ?", seconds, total, clip_id, kind
        )

    def end_job(self, clip_id: str, kind: str, state: JobState, message: str = "") -> None:
        """Give a queued or running job its final `state`. A job that has already ended is unchanged."""
        self._execute(
            "UPDATE jobs SET state = ?, message = ? WHERE clip = ? AND kind = ? AND state IN ('queued', 'running')",
            *(state, message, clip_id, kind),
        )

    def requeue_interrupted(self) -> None:
        """Queue again the jobs that were running when the app stopped."""
        self._execute("UPDATE jobs SET state = 'queued', seconds = 0 WHERE state = 'running'")
