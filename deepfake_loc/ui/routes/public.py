"""Public mode: the limits on what a visitor may ask of the server, and the expiry of their clips."""

import shutil
import time
from dataclasses import dataclass

from fastapi import HTTPException

from deepfake_loc.media.container import MAX_FILE_BYTES
from deepfake_loc.store import Clip
from deepfake_loc.ui.dependencies import AppServices

_MIN_FREE_DISK_BYTES = 2 * 10**9  # reserved for what is derived from the clips that are already stored


@dataclass(frozen=True)
class Limits:
    bytes: int = 200 * 10**6  # of one file
    seconds: int = 300  # of one file
    kept_seconds: int = 3600  # until a clip is deleted
    clips_each: int = 10  # that one visitor may keep
    queued_each: int = 2  # one visitor's clips with a job queued or running
    queued: int = 20  # all visitors' together


LIMITS = Limits()


def get_max_upload_bytes(services: AppServices) -> int:
    return LIMITS.bytes if services.is_public else MAX_FILE_BYTES


def check_capacity(services: AppServices, owner: str, clip: Clip | None = None) -> None:
    """In public mode, raise 429 if there is no capacity for a job on `clip` or, if that is None, for a new clip."""
    if not services.is_public:
        return
    store = services.store
    if clip is None and len(store.list_clips(owner)) >= LIMITS.clips_each:
        raise HTTPException(429, f"You can keep {LIMITS.clips_each} clips here at a time. Delete one first.")
    if shutil.disk_usage(store.directory).free < _MIN_FREE_DISK_BYTES:
        raise HTTPException(429, "This server is full. Try again later.")
    active_clips = [other for other in store.list_all_clips() if store.queue.has_active_job(other.id)]
    if clip in active_clips:
        return
    if sum(other.owner == owner for other in active_clips) >= LIMITS.queued_each:
        raise HTTPException(429, f"You have {LIMITS.queued_each} clips in the queue. Wait for one, or cancel it.")
    if len(active_clips) >= LIMITS.queued:
        raise HTTPException(429, "This server's queue is full. Try again in a few minutes.")


def apply_limits(services: AppServices, clip: Clip, is_new: bool) -> None:
    """In public mode, give an uploaded `clip` its duration limit and a fresh expiry time.

    A clip that the project held before public mode gets neither, even if it is uploaded again, so it never expires.
    """
    if services.is_public and (is_new or "limits" in services.store.get_results(clip)):
        limits = {"seconds": LIMITS.seconds, "expires": time.time() + LIMITS.kept_seconds}
        services.store.save_result(clip, "limits", limits)


def delete_expired_clips(services: AppServices) -> None:
    """In public mode, delete the clips whose expiry time has passed."""
    if not services.is_public:
        return
    for clip in services.store.list_all_clips():
        limits = services.store.get_results(clip).get("limits")
        if limits and limits["expires"] < time.time():
            services.jobs.delete_clip(clip)
