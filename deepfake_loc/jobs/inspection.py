"""The Research page's job: runs each checkpoint on a clip, and stores the models' intermediate outputs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from deepfake_loc.errors import InputError
from deepfake_loc.files import compute_sha256
from deepfake_loc.jobs.worker import ProgressCallback, Task
from deepfake_loc.store import Clip, Store
from deepfake_loc.store.research import ResearchFiles

if TYPE_CHECKING:
    from deepfake_loc.analysis.inspector import Inspector

INSPECTION_JOB_KIND = "inside"
_CHECKPOINT_KEY_LENGTH = 16  # hexadecimal digits of the SHA-256
_MAX_LOADED_CHECKPOINTS = 4


def load_inspection(checkpoints: Mapping[str, Path | None], device: str | None, store: Store) -> Task:
    """Return a task that runs `checkpoints` (weights by display name) on `device`. Torch loads at its first clip."""
    return partial(_inspect_clip, checkpoints, device)


def _inspect_clip(
    checkpoints: Mapping[str, Path | None], device: str | None, clip: Clip, on_progress: ProgressCallback
) -> None:
    """Run each of `checkpoints` that has not run on `clip`. The errors of any that fail are raised together, last."""
    from deepfake_loc.models.checkpoint import resolve_weights_path

    research_files = ResearchFiles(clip)
    keys_by_name, error_messages = {}, []
    for name, weights in checkpoints.items():
        weights_path = resolve_weights_path(weights)
        try:
            if not weights_path.is_file():
                raise InputError(f"The weights of {name} are not there.")
            key = compute_sha256(weights_path)[:_CHECKPOINT_KEY_LENGTH]
            if not research_files.get_archive_path(key).exists():
                inside = _load_inspector(weights_path, key, device)(clip.media_path, on_progress)
                research_files.save(key, replace(inside, about=inside.about | {"name": clip.name}))
            keys_by_name[name] = key
            research_files.set_checkpoints(research_files.get_checkpoints() | keys_by_name)
        except InputError as error:
            error_messages.append(str(error).replace(str(weights_path), name))
    research_files.set_checkpoints(keys_by_name)
    research_files.remove_unlisted_checkpoints()
    if error_messages:
        raise InputError(" ".join(dict.fromkeys(error_messages)))


@lru_cache(_MAX_LOADED_CHECKPOINTS)
def _load_inspector(weights_path: Path, key: str, device: str | None) -> Inspector:
    """Load the weights onto `device`. `key` is only part of the cache key, so that a changed file is loaded again."""
    from deepfake_loc.analysis.inspector import Inspector

    return Inspector(weights_path, device)
