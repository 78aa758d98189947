"""The Check page's table: a ranked row and a thumbnail for every file that the visitor has added."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from fastapi import APIRouter, HTTPException, Response

from deepfake_loc.jobs.reports import is_reportable
from deepfake_loc.media.stills import draw_waveform, encode_jpeg
from deepfake_loc.reporting.formatting import format_sentence
from deepfake_loc.reporting.metadata_rows import get_declarations
from deepfake_loc.reporting.triage import Assessment, assess_result, compute_rank
from deepfake_loc.store import Clip, Store
from deepfake_loc.store.attachments import Attachments
from deepfake_loc.store.passages import PassageStore
from deepfake_loc.store.queue import Job
from deepfake_loc.ui.dependencies import AppServices, CurrentOwner, OwnClip, Services

router = APIRouter()

_MAX_OTHER_NAMES = 1000
_WAVEFORM_SIZE = 160, 90  # pixels


@dataclass(frozen=True)
class TriageRow:
    id: str
    name: str
    size: int
    added: float
    example: bool
    other_names: list[str]  # under which the same content was added too
    assessment: Assessment
    declarations: list[str]
    has_thumbnail: bool
    is_reportable: bool
    is_active: bool  # a job is queued or running


@router.get("/triage")
def list_triage_rows(owner: CurrentOwner, services: Services) -> list[TriageRow]:
    """Return a row for each of the visitor's files. The one that needs the most attention is first."""
    rows = [_build_row(services, clip) for clip in services.store.list_clips(owner)]
    return sorted(
        rows, key=lambda row: compute_rank(row.assessment.status, row.assessment.odds_ratio, bool(row.declarations))
    )


@router.get("/clips/{clip_id}/thumbnail")
def get_clip_thumbnail(clip: OwnClip) -> Response:
    """Return a JPEG of a still image, of a video's middle frame or of an audio clip's waveform, or raise 404."""
    if frames := clip.arrays.read("preview.thumbnails"):
        image = np.array(frames.values[..., frames.values.shape[-1] // 2])
    elif waveform := clip.arrays.read("preview.waveform"):
        image = draw_waveform(waveform.values, *_WAVEFORM_SIZE)
    else:
        raise HTTPException(404, "This clip has no thumbnail.")
    return Response(encode_jpeg(image), media_type="image/jpeg")


def record_other_name(store: Store, clip: Clip, name: str) -> None:
    """Remember that the content of `clip` was also added as `name`, so that the table accounts for that file."""
    with store.transaction():
        names = _get_other_names(store.get_results(clip))
        if name != clip.name and name not in names and len(names) < _MAX_OTHER_NAMES:
            store.save_result(clip, "other_names", {"names": [*names, name]})


def _get_other_names(results: Mapping[str, Any]) -> list[str]:
    return results.get("other_names", {}).get("names", [])


def _build_row(services: AppServices, clip: Clip) -> TriageRow:
    jobs = services.store.queue.get_jobs(clip.id)  # read first: a job that is done has saved its result
    results = services.store.get_results(clip)
    return TriageRow(
        id=clip.id,
        name=clip.name,
        size=clip.size,
        added=clip.added,
        example=clip.sha256 in services.examples,
        other_names=_get_other_names(results),
        assessment=_assess_clip(clip, results, jobs),
        declarations=get_declarations(results.get("provenance"), results.get("analysis")),
        has_thumbnail="provenance" in results,  # the preview job saves that last
        is_reportable=is_reportable(results),
        is_active=any(job.is_active for job in jobs.values()),
    )


def _assess_clip(clip: Clip, results: Mapping[str, Any], jobs: Mapping[str, Job]) -> Assessment:
    """Return the assessment of the clip's latest result or, if it has none, the reason."""
    if analysis := results.get("analysis"):
        passages = PassageStore(clip).load_all() if "passage" in jobs else []
        return assess_result(analysis, Attachments(clip).read_comparison(), [each.verdict for each in passages])
    if non_media := results.get("non_media"):
        detail = f"{format_sentence(non_media['description'])} {non_media['advice']}".strip()
        return Assessment("skipped", "Not a clip", detail)
    duration, job = results.get("preview", {}).get("duration") or None, jobs.get("analysis")
    if job is None or job.state == "queued":
        return Assessment("pending", "Waiting", "", duration=duration)
    if job.state == "running":
        progress = f" {min(1, job.seconds / job.total):.0%}" if job.total else ""
        return Assessment("pending", f"Analysing{progress}", "", duration=duration)
    if job.state == "failed":
        return Assessment("failed", "Failed", job.message, duration=duration)
    return Assessment("cancelled", "Cancelled", "Open the clip to analyse it.", duration=duration)
