"""The loader of each kind of job. A loader runs in its worker, so the server neither decodes nor imports torch."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from deepfake_loc.jobs.analysis import load_analysis, load_passage_analysis
from deepfake_loc.jobs.follow_ups import compare_clip, transcribe_clip
from deepfake_loc.jobs.preview import preview_clip
from deepfake_loc.jobs.reports import write_clip_report
from deepfake_loc.jobs.runner import TaskLoader
from deepfake_loc.jobs.worker import ProgressCallback, Task
from deepfake_loc.store import Clip, Store

_LOW_PRIORITY_NICENESS = 5


def build_task_loaders(weights: Path | None, device: str | None = None) -> dict[str, TaskLoader]:
    """Return the loaders of the Check and Annotate pages' jobs, by kind. None selects the default weights or device."""
    return {
        "preview": load_preview,
        "analysis": partial(load_analysis, weights=weights, device=device),
        "passage": partial(load_passage_analysis, weights=weights, device=device),
        "transcript": partial(_load_low_priority_task, transcribe_clip),
        "compare": partial(_load_low_priority_task, compare_clip),
        "report": partial(_load_low_priority_task, write_clip_report),
    }


def load_preview(store: Store) -> Task:
    return partial(preview_clip, store)


def _load_low_priority_task(job: Callable[[Store, Clip, ProgressCallback], None], store: Store) -> Task:
    """Lower this process's CPU priority, so that analyses of other clips go first, and bind `job` to `store`."""
    if hasattr(os, "nice"):
        os.nice(_LOW_PRIORITY_NICENESS)
    return partial(job, store)
