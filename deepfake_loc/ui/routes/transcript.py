"""A clip's transcript. The model is downloaded only on a request that consents to it, and never in public mode."""

from pathlib import Path
from typing import Literal

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel

from deepfake_loc.jobs.follow_ups import get_whisper_model
from deepfake_loc.store.attachments import Attachments
from deepfake_loc.store.filesystem import read_json
from deepfake_loc.timeline import Segment
from deepfake_loc.ui.dependencies import AppServices, OwnClip, Services
from deepfake_loc.ui.routes.public import check_capacity

router = APIRouter(prefix="/clips/{clip_id}/transcript")


class Word(BaseModel):
    text: str
    start: float
    end: float
    suspect: bool  # it overlaps a finding


class FinishedTranscript(BaseModel):
    state: Literal["done"] = "done"
    language: str
    words: list[Word]


class ModelAvailability(BaseModel):
    state: Literal["ready", "off"]


class DownloadOffer(BaseModel):
    state: Literal["download"] = "download"
    model: str
    megabytes: int | None  # known for the default model only


@router.get("")
def get_transcript(clip: OwnClip, services: Services) -> FinishedTranscript | ModelAvailability | DownloadOffer:
    """Return the words, marked by the current findings or, until there are any, whether they can be transcribed."""
    from deepfake_loc.analysis.transcript import Transcript, mark_words  # too slow to import at start-up

    document = read_json(Attachments(clip).transcript_path)
    analysis = services.store.get_results(clip).get("analysis")
    if document is None or analysis is None:
        return _get_model_availability(services)
    transcript = Transcript.from_dict(document)
    findings = [Segment(**row) for row in analysis["segments"]]
    words = [Word.model_validate(word, from_attributes=True) for word in mark_words(transcript.words, findings)]
    return FinishedTranscript(language=transcript.language, words=words)


@router.post("")
def start_transcript(clip: OwnClip, services: Services, download: bool = False) -> None:
    """Queue the transcript job. If the model is missing, raise 409 unless `download` consents to fetching it."""
    if "analysis" not in services.store.get_results(clip):
        raise HTTPException(409, "The transcript comes after the analysis.")
    state = _get_model_availability(services).state
    if state == "off":
        raise HTTPException(409, "This app makes no transcripts.")
    if state == "download" and not download:
        raise HTTPException(409, "The transcript model has to be downloaded first.")
    check_capacity(services, clip.owner, clip)
    services.jobs.submit_job(clip, "transcript")


def _get_model_availability(services: AppServices) -> ModelAvailability | DownloadOffer:
    """Return whether the transcript model is on this machine, can be downloaded, or is turned off."""
    from deepfake_loc.analysis.transcript import DEFAULT_MODEL, DEFAULT_MODEL_MEGABYTES, is_downloaded

    model = get_whisper_model()
    if model and (Path(model).is_dir() or is_downloaded(model)):
        return ModelAvailability(state="ready")
    if not model or services.is_public:
        return ModelAvailability(state="off")
    return DownloadOffer(model=model, megabytes=DEFAULT_MODEL_MEGABYTES if model == DEFAULT_MODEL else None)
