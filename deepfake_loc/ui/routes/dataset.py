"""The data set that the app was started with: its clips, and the systems' scores on it. Only leads see it."""

import json
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import BaseModel

from deepfake_loc.evaluation import summary, tables
from deepfake_loc.evaluation.datasets import has_media
from deepfake_loc.evaluation.predictions import Prediction
from deepfake_loc.evaluation.scoring import DEFAULT_THRESHOLD, infer_duration
from deepfake_loc.evaluation.study import Study
from deepfake_loc.figures.scores import det, precision_recall
from deepfake_loc.store.research import DatasetLink, ResearchFiles
from deepfake_loc.timeline import Segment
from deepfake_loc.ui.dependencies import CurrentOwner, Services, require_lead, require_private_mode
from deepfake_loc.ui.routes.research.systems import SystemLane, build_system_lanes, find_dataset_entry
from deepfake_loc.ui.transfers import MAX_CLIP_NAME_LENGTH, build_download, build_figure_response

router = APIRouter(prefix="/research/dataset", dependencies=[Depends(require_private_mode), Depends(require_lead)])

_MAX_LISTED_CLIPS = 12
_CSV_ENCODING = "utf-8-sig"  # Excel needs the byte-order mark to read UTF-8


async def _get_study(services: Services) -> Study:
    if services.study is None:
        raise HTTPException(404, "The app was started without a data set.")
    return services.study


CurrentStudy = Annotated[Study, Depends(_get_study)]
Threshold = Annotated[float, Query(allow_inf_nan=False)]


class DatasetClip(BaseModel):
    name: str
    fakes: int


class DatasetListing(BaseModel):
    count: int
    matches: int
    clips: list[DatasetClip]
    systems: list[str]


class SystemScores(BaseModel):
    name: str
    counts: str
    overall: list[tuple[str, ...]]  # the rows of a table
    groups: list[list[tuple[str, ...]]]  # a table for each way of grouping clips
    worst: list[dict[str, Any]]
    notes: list[str]


class ErrorPosition(BaseModel):
    """A clip's position among the `count` clips on which `system` errs, worst first."""

    system: str
    count: int
    rank: int | None = None  # from 1; None if the system has no wrong frame in the clip
    missed_seconds: float = 0
    false_seconds: float = 0
    previous: str | None = None  # clip names
    next: str | None = None


class OpenedClip(BaseModel):
    id: str


class ClipWithoutMedia(BaseModel):
    id: None = None
    duration: float
    truth: list[Segment]
    systems: list[SystemLane]


@router.get("")
def list_clips(study: CurrentStudy, find: str = "") -> DatasetListing:
    """Return the first clips whose name contains `find`, ignoring case."""
    clips = study.dataset.clips
    matches = [clip for clip in clips if find.lower() in clip.name.lower()]
    listed_clips = [DatasetClip(name=clip.name, fakes=len(clip.spans)) for clip in matches[:_MAX_LISTED_CLIPS]]
    return DatasetListing(count=len(clips), matches=len(matches), clips=listed_clips, systems=list(study.systems))


@router.get("/scores")
def get_scores(
    study: CurrentStudy, official: bool = False, threshold: Threshold = DEFAULT_THRESHOLD
) -> list[SystemScores]:
    """Return each system's metrics as formatted tables. `official` selects the challenge's rules."""
    return [
        SystemScores(
            name=name,
            counts=summary.format_counts(metrics),
            overall=list(summary.build_overall_rows(metrics)),
            groups=[summary.build_group_rows(heading, groups) for heading, groups in metrics["groups"].items()],
            worst=metrics["worst"],
            notes=metrics["notes"],
        )
        for name, metrics in study.outcomes(official, threshold).items()
    ]


@router.get("/scores.{suffix}")
def export_scores(
    suffix: Literal["json", "csv", "tex"],
    study: CurrentStudy,
    official: bool = False,
    threshold: Threshold = DEFAULT_THRESHOLD,
) -> Response:
    """Return, as an attachment, what `deepfake-loc evaluate` prints with `--json`, `--csv` or `--latex`."""
    summaries = study.outcomes(official, threshold)
    match suffix:
        case "json":
            content = json.dumps(summaries, indent=1).encode()
        case "csv":
            content = tables.format_metrics_csv(summaries).encode(_CSV_ENCODING, "replace")
        case "tex":
            content = tables.format_metrics_latex(summaries).encode(errors="replace")
    return build_download(content, f"scores.{suffix}")


@router.get("/spans.csv")
def export_spans(study: CurrentStudy, threshold: Threshold = DEFAULT_THRESHOLD) -> Response:
    """Return, as an attachment, each system's findings and the true spans, each with its IoU."""
    text = tables.format_spans_csv(study.dataset.clips, study.systems, threshold)
    return build_download(text.encode(_CSV_ENCODING, "replace"), "spans.csv")


@router.get("/errors")
def get_error_position(
    name: str, system: str, study: CurrentStudy, official: bool = False, threshold: Threshold = DEFAULT_THRESHOLD
) -> ErrorPosition:
    """Return the rank of the clip `name` among all errors of `system`, and its neighbours.

    After a clip without errors comes the worst one.
    """
    if system not in study.systems:
        raise HTTPException(404, "The app was started without predictions of that name.")
    errors = study.scorers(official, threshold)[system].find_worst_clips(None)
    names = [error.pop("name") for error in errors]
    if name not in names:
        return ErrorPosition(system=system, count=len(names), next=next(iter(names), None))
    index = names.index(name)
    previous_name, _, next_name = [None, *names, None][index : index + 3]
    return ErrorPosition(
        system=system, count=len(names), rank=index + 1, previous=previous_name, next=next_name, **errors[index]
    )


@router.get("/figures/{name}.{suffix}")
def get_figure(
    name: Literal["precision-recall", "det"],
    suffix: Literal["json", "svg"],
    study: CurrentStudy,
    official: bool = False,
    threshold: Threshold = DEFAULT_THRESHOLD,
    dark: bool = False,
) -> Response:
    """Return all systems' precision-recall or DET curves, as Plotly's JSON or as an SVG attachment."""
    plot_curves = det if name == "det" else precision_recall
    return build_figure_response(plot_curves(study.scorers(official, threshold), dark), suffix, name)


@router.post("/open")
def open_clip(
    name: str, study: CurrentStudy, owner: CurrentOwner, services: Services, threshold: Threshold = DEFAULT_THRESHOLD
) -> OpenedClip | ClipWithoutMedia:
    """Copy the data set's clip `name` to the visitor's own clips or, if its media is missing, return just its lanes.

    `threshold` is the score from which a proposal is a finding, for systems that give only proposals.
    """
    link = DatasetLink(name, threshold)
    entry = find_dataset_entry(study, link)
    if entry is None:
        raise HTTPException(404, "The data set has no clip of that name.")
    labelled_clip = entry.clip
    if not has_media(labelled_clip):
        predictions = (Prediction(), *entry.predictions.values())
        duration = labelled_clip.duration or max(infer_duration(labelled_clip.spans, one) for one in predictions)
        lanes = build_system_lanes(entry.predictions, threshold, 0, duration)
        return ClipWithoutMedia(duration=duration or 1, truth=labelled_clip.segments, systems=lanes)
    clip = services.store.add_clip(owner, labelled_clip.path, name[-MAX_CLIP_NAME_LENGTH:])
    ResearchFiles(clip).set_dataset_link(link)
    services.jobs.submit_initial_jobs(clip)
    return OpenedClip(id=clip.id)
