"""The messages between a batch and its worker processes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class BatchJob:
    """One clip to analyse, and the path for its result's JSON."""

    clip_path: Path
    result_path: Path
    start: float | None = None  # of the passage to analyse, in seconds; by default the whole clip
    end: float | None = None


@dataclass(frozen=True)
class Outcome:
    """What a worker reports about one job."""

    message: str  # one line: the verdict and the findings, or the error
    failed: bool = False
    reused: bool = False
    summary_row: dict[str, Any] = field(default_factory=dict)  # empty if the job failed
    kept_path: Path | None = None  # the new path of an earlier output that occupied the result's path
