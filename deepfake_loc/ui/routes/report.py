"""The user's notes and custody record on a clip, its report, and its evidence bundle."""

from dataclasses import asdict
from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel, Field

from deepfake_loc.jobs.reports import get_records_directory, is_reportable
from deepfake_loc.reporting.bundle import BUNDLE_SUFFIX, BundleFile, list_members, stream_bundle
from deepfake_loc.store.attachments import Attachments
from deepfake_loc.store.custody import Custody, read_custody, save_custody
from deepfake_loc.store.filesystem import read_json
from deepfake_loc.ui.dependencies import OwnClip, Services
from deepfake_loc.ui.errors import SavedRevision, report_conflict
from deepfake_loc.ui.routes.edits import VALID_UNICODE
from deepfake_loc.ui.routes.public import check_capacity
from deepfake_loc.ui.transfers import build_download

router = APIRouter(prefix="/clips/{clip_id}")

_MAX_NOTES_LENGTH = 20_000
_MAX_CUSTODY_FIELD_LENGTH = 2000

_CustodyText = Annotated[str, Field(max_length=_MAX_CUSTODY_FIELD_LENGTH), VALID_UNICODE]


class NotesRequest(BaseModel):
    text: Annotated[str, Field(max_length=_MAX_NOTES_LENGTH), VALID_UNICODE]
    revision: int | None = None  # on which the text is based; without it, the last save stands


class NotesDocument(BaseModel):
    revision: int
    text: str
    limit: int = _MAX_NOTES_LENGTH  # in characters


class CustodyDocument(BaseModel):
    source: _CustodyText = ""
    received: date | Literal[""] = ""
    checker: _CustodyText = ""
    revision: int | None = None  # in a request, as for notes


@router.get("/notes")
def get_notes(clip: OwnClip) -> NotesDocument:
    notes = Attachments(clip).read_notes()
    return NotesDocument(revision=notes.revision, text=notes.text)


@router.put("/notes")
def save_notes(request: NotesRequest, clip: OwnClip, services: Services) -> SavedRevision:
    """Save the notes, or raise 409 with the current ones if the revision that they are based on is stale."""
    with report_conflict("notes", lambda: get_notes(clip)):
        return SavedRevision(revision=Attachments(clip).save_notes(services.store, request.text, request.revision))


@router.get("/custody")
def get_custody(clip: OwnClip) -> CustodyDocument:
    revision, custody = read_custody(clip)
    return CustodyDocument(revision=revision, **asdict(custody))


@router.put("/custody")
def update_custody(request: CustodyDocument, clip: OwnClip, services: Services) -> SavedRevision:
    """Save the source, date and checker, or raise 409 with the current ones if `request.revision` is stale."""
    custody = Custody(request.source, str(request.received), request.checker)
    with report_conflict("evidence details", lambda: get_custody(clip)):
        return SavedRevision(revision=save_custody(services.store, clip, custody, request.revision))


@router.post("/report")
def start_report(clip: OwnClip, services: Services) -> None:
    """Queue the job that writes the report, or raise 409 unless the clip has been analysed or is a still image."""
    if not is_reportable(services.store.get_results(clip)):
        raise HTTPException(409, "There is nothing to report until the clip has been analysed.")
    check_capacity(services, clip.owner, clip)
    services.jobs.submit_job(clip, "report")


@router.get("/report/{name}")
def download_report(
    name: Literal["report.html", "report.zip", "timeline.png", "evidence.zip"], clip: OwnClip, services: Services
) -> Response:
    """Return the latest report, the archive of its files, its timeline image or its bundle, as an attachment."""
    attachments = Attachments(clip)
    archive_path, records_directory = attachments.report_archive_path, get_records_directory(clip)
    path = {"report.zip": archive_path, "evidence.zip": records_directory}.get(
        name, attachments.report_directory / name
    )
    if services.store.queue.has_active_job(clip.id, "report") or not (archive_path.exists() and path.exists()):
        raise HTTPException(404, "The report has not been made yet.")
    if name != "evidence.zip":
        return build_download(path, f"{clip.name}.{name}")
    reference, reference_file = attachments.get_reference(), None
    if reference and (comparison := read_json(records_directory / "comparison.json")):
        reference_file = BundleFile(reference.clip.media_path, reference.clip.name, comparison["original"]["sha256"])
    original = BundleFile(clip.media_path, clip.name, clip.sha256)
    members = list_members(attachments.report_directory, records_directory, original, reference_file)
    return build_download(stream_bundle(members), clip.name + BUNDLE_SUFFIX)
