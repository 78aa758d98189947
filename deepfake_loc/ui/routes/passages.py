"""Analysing one passage of a clip by itself. The whole clip's result and the user's edits are never changed."""

from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel

from deepfake_loc.analysis.passage import resolve_passage
from deepfake_loc.output_directory import format_passage_suffix
from deepfake_loc.reporting.summary import ResultSummary, summarize_result
from deepfake_loc.store import Clip
from deepfake_loc.store.filesystem import read_json
from deepfake_loc.store.passages import PassageStore, format_passage_key
from deepfake_loc.timeline import Passage, Segment
from deepfake_loc.ui.dependencies import AppServices, OwnClip, Services
from deepfake_loc.ui.routes.public import check_capacity
from deepfake_loc.ui.transfers import build_download

router = APIRouter(prefix="/clips/{clip_id}/passages")

_MAX_PASSAGES_PER_CLIP = 20


class PassageRequest(BaseModel):
    start: float  # in seconds of the whole clip
    end: float


class KeyedPassage(PassageRequest):
    key: str


class PassageResult(KeyedPassage):
    segments: list[Segment]
    answer: ResultSummary


@router.get("")
def list_passages(clip: OwnClip) -> list[PassageResult]:
    """Return the results of the clip's analysed passages, in time order."""
    documents = {key: read_json(path) for key, path in PassageStore(clip).list_result_paths().items()}
    return [
        PassageResult(key=key, **result["passage"], segments=result["segments"], answer=summarize_result(result))
        for key, result in documents.items()
        if result  # None while it is being replaced
    ]


@router.post("")
def analyze_passage(request: PassageRequest, clip: OwnClip, services: Services) -> KeyedPassage:
    """Queue the clip's "passage" job, and return the passage as it is aligned to frames. 409 while one is active."""
    media = services.store.get_media(clip)
    if media is None or not media.duration:
        raise HTTPException(409, "The clip's length is not known yet. Wait until it can be played.")
    passage = resolve_passage(request.start, request.end, clip.name, media.duration)
    check_capacity(services, clip.owner, clip)
    with services.store.transaction():  # so that two requests cannot both find no active job
        _save_request(services, clip, passage)
        services.store.queue.enqueue_job(clip.id, "passage")
    services.jobs.notify_worker("passage")
    return KeyedPassage(key=format_passage_key(passage), start=passage.start, end=passage.end)


@router.get("/{key}.json")
def download_passage_result(key: str, clip: OwnClip) -> Response:
    """Return one passage's result, in the format that `deepfake-loc analyze` writes."""
    path = PassageStore(clip).list_result_paths().get(key)
    if path is None:
        raise HTTPException(404, "There is no such passage.")
    start, end = (int(milliseconds) / 1000 for milliseconds in key.split("-"))
    return build_download(path, f"{clip.name}{format_passage_suffix(start, end)}.json")


@router.delete("/{key}")
def delete_passage(key: str, clip: OwnClip) -> None:
    PassageStore(clip).delete_result(key)


def _save_request(services: AppServices, clip: Clip, passage: Passage) -> None:
    """Record `passage` for the clip's next job, or raise 409 if a job is active or the clip has too many passages."""
    if services.store.queue.has_active_job(clip.id, "passage"):
        raise HTTPException(409, "Another passage of this clip is being analysed. Wait for it, or cancel it.")
    passages = PassageStore(clip)
    if len(passages.list_result_paths().keys() - {format_passage_key(passage)}) >= _MAX_PASSAGES_PER_CLIP:
        raise HTTPException(409, f"A clip can keep {_MAX_PASSAGES_PER_CLIP} passages. Remove one first.")
    passages.save_request(passage)
