"""The original that a clip is compared with, and the comparison."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from pydantic import BaseModel

from deepfake_loc.reporting.comparison_summary import ComparisonSummary, summarize_comparison
from deepfake_loc.store import Clip
from deepfake_loc.store.attachments import Attachments
from deepfake_loc.ui.dependencies import AppServices, OwnClip, Services
from deepfake_loc.ui.routes.public import check_capacity, get_max_upload_bytes
from deepfake_loc.ui.transfers import MAX_CLIP_NAME_LENGTH, FileName, receive_upload

router = APIRouter(prefix="/clips/{clip_id}/original")


class OriginalState(BaseModel):
    name: str
    comparison: dict[str, Any] | None  # as `Comparison.to_dict` gives it
    answer: ComparisonSummary | None
    playable: bool
    replacement: str | None  # the name of a newer upload that is being compared


@router.get("")
def get_original_state(clip: OwnClip, services: Services) -> OriginalState | None:
    """Return the clip's original, or None without one. `comparison`, then `playable`, fill in as the job proceeds."""
    attachments = Attachments(clip)
    reference = attachments.get_reference()
    if reference is None:
        return None
    comparison = attachments.read_comparison()
    replacement = attachments.get_replacement() if services.store.queue.has_active_job(clip.id, "compare") else None
    return OriginalState(
        name=reference.clip.name,
        comparison=comparison,
        answer=summarize_comparison(comparison) if comparison else None,
        playable=reference.get_playable_path() is not None,
        replacement=replacement.clip.name if replacement else None,
    )


@router.post("")
async def upload_original(request: Request, name: FileName, clip: OwnClip, services: Services) -> None:
    """Queue a comparison with the file in the body. It replaces an earlier original only if that succeeds."""
    await run_in_threadpool(_check_original_unused, services, clip)  # before the upload, and again after it
    async with receive_upload(request, services.store, name, get_max_upload_bytes(services)) as upload:
        await run_in_threadpool(start_comparison, services, clip, upload.path, name[-MAX_CLIP_NAME_LENGTH:])


@router.delete("")
def delete_original(clip: OwnClip, services: Services) -> None:
    _check_original_unused(services, clip)
    Attachments(clip).remove_reference()


@router.get("/media")
def get_playable_original(clip: OwnClip) -> Response:
    """Serve the original's playable file, or raise 404 until there is one."""
    reference = Attachments(clip).get_reference()
    path = reference.get_playable_path() if reference else None
    if path is None:
        raise HTTPException(404, "There is no original to play.")
    return FileResponse(path, media_type="video/mp4")


def start_comparison(services: AppServices, clip: Clip, upload_path: Path, name: str) -> None:
    """Move the file at `upload_path` into the clip's directory as `name`, and queue its comparison with `clip`."""
    _check_original_unused(services, clip)
    check_capacity(services, clip.owner, clip)
    Attachments(clip).add_reference(upload_path, name)
    services.jobs.submit_job(clip, "compare")


def _check_original_unused(services: AppServices, clip: Clip) -> None:
    """Raise 409 while a job that reads the clip's original is queued or running."""
    if services.store.queue.has_active_job(clip.id, "compare", "report"):
        raise HTTPException(409, "The original is in use by a comparison or a report. Wait for it, or cancel it.")
