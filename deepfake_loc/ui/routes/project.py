"""The annotation project as a whole: its queue, settings, guidelines, clips and assignments."""

import re
import time
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Annotated

from fastapi import APIRouter, Body, Depends, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from deepfake_loc.annotation.team import Outcome
from deepfake_loc.errors import InputError
from deepfake_loc.files import compute_sha256, replace_invalid_unicode
from deepfake_loc.labels import FORMATS
from deepfake_loc.media.container import MAX_FILE_BYTES, MEDIA_SUFFIXES, DirectoryScan
from deepfake_loc.store import PROJECT_OWNER, Clip
from deepfake_loc.store.edits import Status
from deepfake_loc.store.queue import JobState
from deepfake_loc.ui.dependencies import (
    AppServices,
    CurrentAnnotator,
    CurrentVisitor,
    Services,
    require_annotator,
    require_lead,
)
from deepfake_loc.ui.errors import ApiError, SavedRevision, report_conflict
from deepfake_loc.ui.routes import project_labels, project_users
from deepfake_loc.ui.routes.edits import VALID_UNICODE, format_blind_name
from deepfake_loc.ui.transfers import (
    receive_upload,
)

router = APIRouter(prefix="/project")
router.include_router(project_labels.router)
router.include_router(project_users.router)

_LEADS_ONLY = [Depends(require_lead)]
_BATCH_SECONDS = 2  # spent on one request to add a directory
_MAX_PRIORITIZED_CLIPS = 8
_MAX_GUIDELINES_LENGTH = 50_000

RelativePath = Annotated[str, Query(min_length=1, max_length=1024)]
ClipIds = Annotated[list[str], Body(embed=True)]


class Preferences(BaseModel):
    revision: int | None = None
    blind: bool = False
    threshold: float | None = Field(None, ge=0.01, le=1)  # None proposes the findings


class Rules(BaseModel):
    revision: int | None = None
    blind: bool = False
    iou: float = Field(0.5, ge=0.05, le=1)


class Guidelines(BaseModel):
    revision: int
    text: Annotated[str, Field(max_length=_MAX_GUIDELINES_LENGTH), VALID_UNICODE]


class Reviewer(BaseModel):
    name: str
    clips: int
    removable: bool


class Overview(BaseModel):
    name: str
    lead: bool
    blind: bool
    kept_blind: bool
    logged_in: bool
    threshold: float | None
    preferences: Preferences
    rules: Rules
    formats: dict[str, str]  # titles by name
    suffixes: list[str]
    guidelines: str
    folder: str | None  # for leads only, like `users`, `leads` and `reviewers`
    users: list[str]
    leads: list[str]
    reviewers: list[Reviewer]


class QueueRow(BaseModel):
    id: str
    name: str
    duration: float | None
    score: float | None
    uncertainty: float | None
    job: JobState | None  # of the analysis
    status: Status  # of the visitor's own review


class LeadQueueRow(QueueRow):
    outcome: Outcome
    final: Status | None
    decided: bool
    assigned: list[str]
    reviews: dict[str, Status]
    authors: list[str]  # of saved work, drafts included
    save_count: int


class AddedClip(BaseModel):
    id: str
    added: bool  # false if the project already had this content


class SkippedEntry(BaseModel):
    name: str
    reason: str


class DirectoryProgress(BaseModel):
    """`done` and `total` count media files over all batches. The other fields describe this batch alone."""

    done: int
    total: int
    added: int = 0
    existing: int = 0
    unread: list[str] = []
    skipped: list[SkippedEntry] = []


class PairAgreement(BaseModel):
    pair: tuple[str, str]
    clips: int
    f1: float | None
    kappa: float | None


class RemovedClips(BaseModel):
    removed: list[str] = []
    kept: list[str] = []  # because their work differs from what the request expected


class RemovedReviews(BaseModel):
    clips: int


@router.get("")
def get_overview(annotator: CurrentAnnotator, visitor: CurrentVisitor, services: Services) -> Overview:
    """Return who the visitor is, their preferences, the project's rules and, for a lead, its people."""
    team = services.team
    preferences = Preferences(**team.get_settings(annotator.name))
    active_names = team.get_active_names()
    clip_counts = team.count_clips_by_reviewer() if annotator.lead else {}
    users = services.store.users.list_all() if annotator.lead else []
    return Overview(
        **asdict(annotator),
        logged_in=visitor.is_login_required,
        threshold=preferences.threshold,
        preferences=preferences,
        rules=Rules(**team.get_settings()),
        formats={name: label_format.title for name, label_format in FORMATS.items()},
        suffixes=sorted(MEDIA_SUFFIXES),
        folder=str(services.store.directory) if annotator.lead else None,
        guidelines=team.get_guidelines()[0],
        users=[user.name for user in users],
        leads=[user.name for user in users if user.lead],
        reviewers=[
            Reviewer(name=name, clips=clip_count, removable=name not in active_names)
            for name, clip_count in clip_counts.items()
        ],
    )


@router.get("/queue")
def get_queue(annotator: CurrentAnnotator, services: Services) -> list[LeadQueueRow | QueueRow]:
    """Return the clips that the annotator may open. If blind, they are ordered by their random ids, not by age."""
    row_type = LeadQueueRow if annotator.lead else QueueRow
    queue = []
    for row in services.team.list_queue():
        if annotator.lead or annotator.name in row["assigned"]:
            row["status"] = row["reviews"].get(annotator.name, "not_reviewed")
            if annotator.blind:
                row.update(name=format_blind_name(row["id"]), score=None, uncertainty=None)
            queue.append(row_type.model_validate(row))
    return sorted(queue, key=lambda row: row.id) if annotator.blind else queue


@router.patch("/preferences")
def update_preferences(changes: Preferences, annotator: CurrentAnnotator, services: Services) -> SavedRevision:
    """Apply the fields that the request sets to the annotator's preferences; 409 if its `revision` is stale."""
    team = services.team
    with report_conflict("preferences", lambda: Preferences(**team.get_settings(annotator.name))):
        return SavedRevision(revision=team.update_settings(annotator.name, **changes.model_dump(exclude_unset=True)))


@router.patch("/rules", dependencies=_LEADS_ONLY)
def update_rules(changes: Rules, services: Services) -> SavedRevision:
    """Apply the fields that the request sets to the project's rules; 409 if its `revision` is stale."""
    team = services.team
    with report_conflict("rules", lambda: Rules(**team.get_settings())):
        return SavedRevision(revision=team.update_settings(**changes.model_dump(exclude_unset=True)))


@router.get("/guidelines", dependencies=[Depends(require_annotator)])
def get_guidelines(services: Services) -> Guidelines:
    text, revision = services.team.get_guidelines()
    return Guidelines(revision=revision, text=text)


@router.put("/guidelines", dependencies=_LEADS_ONLY)
def save_guidelines(guidelines: Guidelines, services: Services) -> SavedRevision:
    """Replace the project's guidelines; 409 if the request's `revision` is stale."""
    with report_conflict("guidelines", lambda: get_guidelines(services)):
        return SavedRevision(revision=services.team.save_guidelines(guidelines.text, guidelines.revision))


@router.post("/clips", dependencies=_LEADS_ONLY)
async def upload_clip(request: Request, name: RelativePath, services: Services, media_only: bool = False) -> AddedClip:
    """Add the file in the body as `name`. With `media_only`, raise 415 for a file that a directory scan would skip."""
    suffix = PurePosixPath(name).suffix if re.search(r"\.[A-Za-z0-9]{1,5}\Z", name) else ""
    async with receive_upload(request, services.store, name, MAX_FILE_BYTES, suffix) as upload:
        if media_only:
            scan = await run_in_threadpool(services.scanner.scan, upload.path.parent)
            if scan.skipped:
                reason = scan.skipped[0].reason
                raise ApiError(415, "not_media", f"{name} was skipped: {reason}.", reason=reason)
        return await run_in_threadpool(_add_clip, services, upload.path, name, upload.sha256, move=True)


@router.post("/folder", dependencies=_LEADS_ONLY)
def add_directory(
    path: Annotated[str, Body()], services: Services, done: Annotated[int, Body(ge=0)] = 0
) -> DirectoryProgress:
    """Copy in one batch of the media files under the server's directory `path`, starting after the first `done`.

    The page repeats the request until `done` reaches `total`. Files that are not media are listed in the first batch.
    """
    directory = Path(path).expanduser() if path.startswith("~/") else Path(path)
    if not path or not directory.is_dir():
        raise InputError(f"There is no folder {path} on the machine that runs the app.")
    directory = directory.resolve()
    scan = services.scans_in_progress.pop(directory, None)
    if scan is None or done == 0:
        scan = _scan_outside_project(services, directory)
    if not scan.media_files:
        reasons = ", ".join(dict.fromkeys(entry.reason for entry in scan.skipped))
        raise InputError(f"{path} holds no audio or video files." + (f" Skipped: {reasons}." if reasons else ""))

    def get_relative_name(file_path: Path) -> str:
        return replace_invalid_unicode(file_path.relative_to(directory).as_posix())

    progress = DirectoryProgress(done=done, total=len(scan.media_files))
    if done == 0:
        progress.skipped = [SkippedEntry(name=get_relative_name(one.path), reason=one.reason) for one in scan.skipped]
    deadline = time.monotonic() + _BATCH_SECONDS
    for file_path in scan.media_files[done:]:
        name = get_relative_name(file_path)
        try:
            sha256 = compute_sha256(file_path)
        except OSError as error:
            progress.unread.append(name)
            progress.skipped.append(SkippedEntry(name=name, reason=f"unreadable ({error.strerror})"))
        else:
            is_new = _add_clip(services, file_path, name, sha256).added
            progress.added += is_new
            progress.existing += not is_new
        progress.done += 1
        if time.monotonic() > deadline:
            break
    if progress.done < progress.total:
        services.scans_in_progress[directory] = scan
    return progress


def _scan_outside_project(services: AppServices, directory: Path) -> DirectoryScan:
    """Scan `directory`, leaving out the files of the project's own clips, in case it contains the project."""
    scan = services.scanner.scan(directory)
    clip_directories = {clip.directory for clip in services.store.list_all_clips()}

    def is_outside(path: Path) -> bool:
        return clip_directories.isdisjoint(path.parents)

    media_files = [path for path in scan.media_files if is_outside(path)]
    return DirectoryScan(media_files, [entry for entry in scan.skipped if is_outside(entry.path)])


def _add_clip(services: AppServices, path: Path, name: str, sha256: str, move: bool = False) -> AddedClip:
    """Store the file at `path` in the project as `name`, and queue its missing jobs in the background."""
    is_new = services.store.find_clip_by_hash(PROJECT_OWNER, sha256) is None
    clip = services.store.add_clip(PROJECT_OWNER, path, name, move, sha256)
    services.jobs.submit_initial_jobs(clip, background=True)
    return AddedClip(id=clip.id, added=is_new)


def _find_project_clips(services: AppServices, clip_ids: Iterable[str]) -> list[Clip]:
    """Return the project's clips among `clip_ids`, ignoring ids that are unknown or another owner's."""
    clips = (services.store.get_clip(clip_id) for clip_id in clip_ids)
    return [clip for clip in clips if clip and clip.owner == PROJECT_OWNER]


@router.post("/hurry", dependencies=[Depends(require_annotator)])
def prioritize_clips(
    clips: Annotated[list[str], Body(embed=True, max_length=_MAX_PRIORITIZED_CLIPS)], services: Services
) -> None:
    """Move the queued jobs of `clips`, which someone is about to review, to the front, in that order."""
    for clip in reversed(_find_project_clips(services, clips)):
        services.store.queue.prioritize_clip(clip.id)


@router.post("/analyse", dependencies=_LEADS_ONLY)
def reanalyze_clips(clips: ClipIds, services: Services) -> None:
    for clip in _find_project_clips(services, clips):
        services.jobs.submit_initial_jobs(clip, rerun_kind="analysis", background=True)


@router.post("/remove", dependencies=_LEADS_ONLY)
def delete_clips(
    clips: ClipIds, services: Services, save_counts: Annotated[dict[str, int] | None, Body()] = None
) -> RemovedClips:
    """Delete `clips` with all work on them.

    `save_counts` has the queue's `save_count` by clip id, as the lead saw it, with 0 for an absent id. If it is
    given, a clip that has been saved since is kept.
    """
    outcome = RemovedClips()
    for clip in _find_project_clips(services, clips):
        if save_counts is None or services.store.edits.count_saves(clip.id) == save_counts.get(clip.id, 0):
            services.jobs.delete_clip(clip)
            outcome.removed.append(clip.id)
        else:
            outcome.kept.append(clip.id)
    return outcome


@router.post("/assign", dependencies=_LEADS_ONLY)
def assign_clips(clips: ClipIds, names: list[str], overlap: Annotated[int, Body()], services: Services) -> None:
    """Assign each of `clips` to `overlap` of the users in `names`."""
    if unknown_names := set(names) - {user.name for user in services.store.users.list_all()}:
        raise InputError(f"There is no user named {min(unknown_names)}.")
    services.team.assign_clips(clips, names, overlap)


@router.post("/unassign", dependencies=_LEADS_ONLY)
def unassign_clips(clips: ClipIds, names: list[str], services: Services) -> None:
    services.team.unassign(clips, names)


@router.post("/reviewers/remove", dependencies=_LEADS_ONLY)
def remove_reviewer(name: Annotated[str, Body(embed=True)], services: Services) -> RemovedReviews:
    """Delete all work under `name`, which must not be a user or this machine's annotator."""
    return RemovedReviews(clips=services.team.remove_reviewer(name))


@router.get("/agreement", dependencies=_LEADS_ONLY)
def get_agreement(services: Services) -> list[PairAgreement]:
    return [
        PairAgreement(pair=pair, clips=counts.clip_count, f1=counts.f1, kappa=counts.kappa)
        for pair, counts in services.team.compute_agreement().items()
    ]
