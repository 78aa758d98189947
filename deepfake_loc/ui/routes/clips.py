"""The Check page's clips: adding, listing, polling and deleting them."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict

from deepfake_loc.examples import Example
from deepfake_loc.jobs.preview import record_non_media
from deepfake_loc.jobs.runner import INITIAL_JOB_KINDS
from deepfake_loc.media.non_media import LINK
from deepfake_loc.reporting.metadata_rows import (
    PROVENANCE_CAUTION,
    build_model_rows,
    build_provenance_rows,
    get_declarations,
)
from deepfake_loc.reporting.summary import ResultSummary, summarize_result
from deepfake_loc.store.attachments import Attachments
from deepfake_loc.store.queue import Job
from deepfake_loc.timeline import Segment
from deepfake_loc.ui.dependencies import (
    AppServices,
    CurrentOwner,
    CurrentVisitor,
    OwnClip,
    Services,
    may_see_server_paths,
)
from deepfake_loc.ui.routes import triage
from deepfake_loc.ui.routes.media import ArrayLayout, ArrayView
from deepfake_loc.ui.routes.public import LIMITS, Limits, apply_limits, check_capacity, get_max_upload_bytes
from deepfake_loc.ui.transfers import MAX_CLIP_NAME_LENGTH, FileName, receive_upload

router = APIRouter()
router.include_router(triage.router)


class ClipSummary(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    name: str
    sha256: str
    size: int
    added: float


class ListedClip(ClipSummary):
    example: bool
    non_media: bool  # whether the file has turned out to be a link, an image or a document


class ExampleSummary(BaseModel):
    id: str  # the file's SHA-256
    title: str
    credit: str
    fakes: list[Segment]
    thumbnail: str  # a URL on this server


class Home(BaseModel):
    folder: str | None
    limits: Limits | None
    examples: list[ExampleSummary]
    clips: list[ListedClip]
    link_advice: str = LINK.advice  # for a link that is dropped or pasted


class ClipState(ClipSummary):
    jobs: dict[str, Job]
    results: dict[str, Any]  # each job's own document, by kind
    answer: ResultSummary | None
    record: list[tuple[str, str]]  # the headings and values of the file's provenance and of the model
    declarations: list[str]  # tags that declare generated content, which anyone can write
    caution: str
    folder: str | None
    most_bytes: int  # the size limit of an original
    arrays: dict[str, ArrayLayout]
    example: ExampleSummary | None


@router.get("/home")
def get_home(owner: CurrentOwner, visitor: CurrentVisitor, services: Services) -> Home:
    """Return what the first screen shows: the visitor's clips, the examples, and public mode's limits."""
    non_media_ids = services.store.list_clip_ids_with_result(owner, "non_media")
    return Home(
        folder=str(services.store.directory) if may_see_server_paths(visitor, services) else None,
        limits=LIMITS if services.is_public else None,
        examples=[_summarize_example(sha256, example) for sha256, example in services.examples.items()],
        clips=[
            ListedClip(
                **dict(ClipSummary.model_validate(clip)),
                example=clip.sha256 in services.examples,
                non_media=clip.id in non_media_ids,
            )
            for clip in services.store.list_clips(owner)
        ],
    )


@router.post("/clips")
async def upload_clip(request: Request, name: FileName, owner: CurrentOwner, services: Services) -> ClipSummary:
    """Add the file in the body as a clip called `name`, and queue its jobs."""
    await run_in_threadpool(check_capacity, services, owner)  # before the upload, and again after it
    async with receive_upload(request, services.store, name, get_max_upload_bytes(services)) as upload:
        clip_name = name[-MAX_CLIP_NAME_LENGTH:]
        return await run_in_threadpool(add_clip, services, owner, upload.path, clip_name, upload.sha256, move=True)


@router.post("/examples/{sha256}")
def add_example(sha256: str, owner: CurrentOwner, services: Services) -> ClipSummary:
    """Add a copy of the example with this `sha256` to the visitor's clips, and queue its jobs."""
    if sha256 not in services.examples:
        raise HTTPException(404, "There is no such example.")
    path = services.examples[sha256].path
    return add_clip(services, owner, path, path.name, sha256)


@router.get("/clips/{clip_id}")
def get_clip_state(clip: OwnClip, visitor: CurrentVisitor, services: Services) -> ClipState:
    """Return everything that the page shows of a clip. It polls this while a job is queued or running."""
    jobs = services.store.queue.get_jobs(clip.id)  # read first: a job that is done has saved its result
    results = services.store.get_results(clip)
    analysis, provenance = results.get("analysis"), results.get("provenance")
    provenance_rows = build_provenance_rows(provenance) if provenance else [("SHA-256", clip.sha256)]
    example = services.examples.get(clip.sha256)
    return ClipState(
        **dict(ClipSummary.model_validate(clip)),
        jobs=jobs,
        results=results,
        answer=summarize_result(analysis, Attachments(clip).read_comparison()) if analysis else None,
        record=provenance_rows + (build_model_rows(analysis) if analysis else []),
        declarations=get_declarations(provenance, analysis),
        caution=PROVENANCE_CAUTION,
        folder=str(clip.directory) if may_see_server_paths(visitor, services) else None,
        most_bytes=get_max_upload_bytes(services),
        arrays=ArrayView(clip.arrays).list_layouts(),
        example=_summarize_example(clip.sha256, example) if example else None,
    )


@router.post("/clips/{clip_id}/jobs/{kind}")
def rerun_job(kind: str, clip: OwnClip, services: Services) -> ClipSummary:
    """Queue the initial job of this `kind` again, along with any other that the clip still lacks."""
    if kind not in INITIAL_JOB_KINDS:  # the other kinds have routes of their own
        raise HTTPException(404, "There is no such job.")
    check_capacity(services, clip.owner, clip)
    services.jobs.submit_initial_jobs(clip, rerun_kind=kind)
    return ClipSummary.model_validate(clip)


@router.post("/clips/{clip_id}/priority")
def prioritize_clip(clip: OwnClip, services: Services) -> None:
    """Move the clip's queued jobs ahead of the others. In public mode, where those are other visitors', do nothing."""
    if not services.is_public:
        services.store.queue.prioritize_clip(clip.id)


@router.delete("/clips/{clip_id}/jobs")
def cancel_jobs(clip: OwnClip, services: Services) -> None:
    services.jobs.cancel_jobs(clip)


@router.delete("/clips/{clip_id}")
def delete_clip(clip: OwnClip, services: Services) -> None:
    services.jobs.delete_clip(clip)


def add_clip(services: AppServices, owner: str, path: Path, name: str, sha256: str, move: bool = False) -> ClipSummary:
    """Store the file at `path` for `owner` and queue its jobs. A known clip is analysed again: weights may differ."""
    check_capacity(services, owner)
    is_new = services.store.find_clip_by_hash(owner, sha256) is None
    clip = services.store.add_clip(owner, path, name, move, sha256)
    apply_limits(services, clip, is_new)
    record_non_media(services.store, clip)
    triage.record_other_name(services.store, clip, name)
    services.jobs.submit_initial_jobs(clip, rerun_kind="analysis")
    return ClipSummary.model_validate(clip)


def _summarize_example(sha256: str, example: Example) -> ExampleSummary:
    thumbnail = f"/ui/check/thumbnails/{example.path.stem}.jpg"
    return ExampleSummary(
        id=sha256, title=example.title, credit=example.credit, fakes=example.fakes, thumbnail=thumbnail
    )
