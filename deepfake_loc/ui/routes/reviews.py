"""One clip of the annotation project: what its editor shows, and its reviews. `edits.py` saves and exports them."""

from dataclasses import replace
from functools import partial
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, RootModel

from deepfake_loc.annotation.exchange import ClipNameIndex, prepare_imported_segments
from deepfake_loc.annotation.proposals import find_peak_times, select_proposals
from deepfake_loc.annotation.team import FinalLabels, Outcome
from deepfake_loc.errors import InputError
from deepfake_loc.labels import LabelSet, read_label_sets
from deepfake_loc.labels.exchange import with_default_clip_name
from deepfake_loc.store import DECISION, Clip, Store
from deepfake_loc.store.queue import Job
from deepfake_loc.timeline import Segment
from deepfake_loc.ui.dependencies import CurrentAnnotator, CurrentLead, ProjectClip, Services
from deepfake_loc.ui.routes.edits import EditDocument, build_edit_document, filter_visible_segments, format_blind_name
from deepfake_loc.ui.routes.media import ArrayLayout, ArrayView
from deepfake_loc.ui.transfers import FileName, QueryLabelMap, receive_label_file

router = APIRouter(prefix="/project/clips/{clip_id}")

_BRANCH_BY_TRACK = {"audio": "audio", "visual": "visual", "both": "fused"}


class ProjectClipState(BaseModel):
    id: str
    name: str
    jobs: dict[str, Job]
    results: dict[str, Any]  # each job's own document, by kind
    arrays: dict[str, ArrayLayout]
    proposals: list[Segment]  # from which a review starts
    outcome: Outcome | None  # for leads only, like `final`
    final: FinalLabels | None


class PeakTimes(RootModel[dict[str, dict[str, list[float]]]]):
    """Times in seconds, by track and then by edge."""


class Review(EditDocument):
    author: str


class ImportedLabels(BaseModel):
    segments: list[Segment]
    status: str
    note: str


@router.get("")
def get_clip_state(clip: ProjectClip, annotator: CurrentAnnotator, services: Services) -> ProjectClipState:
    """Return what the editor shows of a clip. A blind annotator gets neither its name nor its analysis."""
    store = services.store
    name = format_blind_name(clip.id) if annotator.blind else clip.name
    visible_kinds = ("preview",) if annotator.blind else ("preview", "analysis")
    jobs = {
        kind: replace(job, message=job.message.replace(clip.name, name))
        for kind, job in store.queue.get_jobs(clip.id).items()
        if kind in visible_kinds
    }
    results = {kind: result for kind, result in store.get_results(clip).items() if kind in visible_kinds}
    proposals = results.get("analysis", {}).get("segments", [])
    threshold = services.team.get_settings(annotator.name)["threshold"]
    if "analysis" in results and threshold is not None and (analysis := store.load_analysis(clip)):
        proposals = select_proposals(analysis, threshold)
    outcome, final = services.team.resolve_labels(clip.id) if annotator.lead else (None, None)
    return ProjectClipState(
        id=clip.id,
        name=name,
        jobs=jobs,
        results=results,
        arrays=ArrayView(clip.arrays, annotator.blind).list_layouts(),
        proposals=proposals,
        outcome=outcome,
        final=replace(final, segments=filter_visible_segments(final.segments, annotator)) if final else None,
    )


@router.get("/peaks")
def get_peak_times(clip: ProjectClip, annotator: CurrentAnnotator) -> PeakTimes:
    """Return the times at which HBMNet's start and end probabilities peak. A blind annotator gets none."""
    peak_times: dict[str, dict[str, list[float]]] = {track: {} for track in _BRANCH_BY_TRACK}
    for track, branch in _BRANCH_BY_TRACK.items():
        for edge in ("start", "end"):
            curve = None if annotator.blind else clip.arrays.read(f"curves.hbmnet.{branch}.{edge}")
            peak_times[track][edge] = find_peak_times(curve, edge) if curve else []
    return PeakTimes(peak_times)


@router.get("/reviews")
def list_reviews(clip: ProjectClip, lead: CurrentLead, services: Services) -> list[Review]:
    """Return the annotators' finished reviews of the clip, without the decision."""
    return [
        Review(**dict(build_edit_document(edit, lead)), author=author)
        for author, edit in services.store.edits.read_reviews(clip.id).items()
        if author != DECISION
    ]


@router.post("/import")
async def read_clip_labels(
    request: Request,
    name: FileName,
    label_map: QueryLabelMap,
    clip: ProjectClip,
    annotator: CurrentAnnotator,
    services: Services,
) -> ImportedLabels:
    """Return this clip's labels from the file in the body. Nothing is saved: the editor applies them as one edit."""
    if annotator.kept_blind:  # whether a file matches would reveal the clip's name
        raise HTTPException(403, "Importing is off while your lead has blind mode on.")
    store = services.store
    label_sets = await receive_label_file(request, store, name, partial(read_label_sets, label_map=label_map))
    labels = await run_in_threadpool(_select_clip_labels, store, clip, label_sets, name)
    if labels.is_untimed_fake:
        raise InputError(f"{name} says that this clip has fakes, but gives no times. Nothing was changed.")
    segments = await run_in_threadpool(prepare_imported_segments, store, clip, labels, annotator.name)
    return ImportedLabels(segments=segments, status=labels.status, note=labels.note)


def _select_clip_labels(store: Store, clip: Clip, label_sets: list[LabelSet], file_name: str) -> LabelSet:
    """Return the one of `label_sets` that describes `clip`, or raise InputError that quotes `file_name`.

    A file's only label set is accepted unless its hash or its name identifies another clip.
    """
    name_index = ClipNameIndex(store)
    if len(label_sets) == 1 and not (label_sets[0].media and label_sets[0].media.sha256):
        try:
            named_clip = name_index.find_clip(with_default_clip_name(label_sets[0], file_name.rpartition(".")[0]))
        except InputError:  # several clips have that name, and the user has chosen this one
            named_clip = clip
        matches = label_sets if named_clip in (None, clip) else []
    else:
        matches = [labels for labels in label_sets if name_index.find_clip(labels) == clip]
    if len(matches) != 1:
        raise InputError(f"{file_name} has {len(matches) or 'no'} sets of labels for this clip, and one is needed.")
    return matches[0]
