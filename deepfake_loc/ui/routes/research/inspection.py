"""The checkpoints' outputs on a clip: their layout, arrays, decoded spans and figures."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Response
from pydantic import BaseModel

from deepfake_loc.analysis.inside import (
    EMPTY_ROWS,
    Decoding,
    Inside,
)
from deepfake_loc.figures import inside as figures
from deepfake_loc.figures.map_stages import map_stages
from deepfake_loc.figures.overlay import plot_overlay
from deepfake_loc.jobs.inspection import INSPECTION_JOB_KIND
from deepfake_loc.store.research import ResearchFiles
from deepfake_loc.timeline import Segment, to_json_values
from deepfake_loc.ui.dependencies import OwnClip, Services
from deepfake_loc.ui.routes.media import ArrayLayout, ArrayView, ColumnCount, Seconds
from deepfake_loc.ui.routes.research.systems import (
    LinkedEntry,
    Rows,
    SystemLane,
    build_system_lanes,
    collect_systems,
    find_truth,
)
from deepfake_loc.ui.transfers import (
    build_download,
    build_figure_response,
)

router = APIRouter()


class DecodedSpans(BaseModel):
    hbmnet: Rows
    tracer: dict[str, Rows]  # by the title of each stage
    systems: list[SystemLane]


class BranchLayout(BaseModel):
    name: str
    title: str
    lanes: list[figures.Lane]


class CheckpointLayout(BaseModel):
    name: str
    key: str
    calibrated: bool
    duration: float
    arrays: dict[str, ArrayLayout]
    first_branch: str | None
    branches: list[BranchLayout]
    branch_lanes: list[figures.Lane]
    tracer_lanes: list[figures.Lane]
    unexamined_reasons: dict[str, str]  # by track


class ResearchState(BaseModel):
    checkpoints: list[CheckpointLayout]
    truth: list[Segment] | None
    decoding: Decoding  # the sliders' defaults


@dataclass(frozen=True)
class ViewQuery:
    """The query that describes the page's view: its time range, HBMNet's branch, and the sliders' values."""

    start: Seconds
    end: Seconds
    branch: str | None = None
    threshold: float = Decoding.threshold
    sigma: float = Decoding.sigma
    above: float = Decoding.above

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.threshold, self.sigma, self.above)


def _validate_checkpoint_key(key: str, clip: OwnClip) -> str:
    """Return `key`, or raise 404 unless that checkpoint has run on `clip`."""
    if key not in ResearchFiles(clip).get_checkpoints().values():
        raise HTTPException(404, "That checkpoint has not run on this clip. Reload the page.")
    return key


View = Annotated[ViewQuery, Depends()]
CheckpointKey = Annotated[str, Depends(_validate_checkpoint_key)]


@router.post("")
def start_inspection(clip: OwnClip, services: Services) -> None:
    """Queue the job that runs each checkpoint that has not run on the clip."""
    services.jobs.submit_job(clip, INSPECTION_JOB_KIND)


@router.get("")
def get_research_state(clip: OwnClip, entry: LinkedEntry, services: Services) -> ResearchState:
    """Return the clip's ground truth, and the arrays and lanes of each checkpoint that has run on it."""
    research_files = ResearchFiles(clip)
    checkpoints = [
        _build_checkpoint_layout(research_files, name, key) for name, key in research_files.get_checkpoints().items()
    ]
    return ResearchState(checkpoints=checkpoints, truth=find_truth(services, clip, entry), decoding=Decoding())


@router.get("/checkpoints/{key}/arrays/{name}")
@router.get("/arrays/{key}/{name}")  # one base path, for a lane that plots two checkpoints
def get_array_range(
    name: str, start: Seconds, end: Seconds, columns: ColumnCount, key: CheckpointKey, clip: OwnClip
) -> Response:
    return ArrayView(ResearchFiles(clip).get_arrays(key)).build_range_response(name, start, end, columns)


@router.get("/checkpoints/{key}/spans")
def decode_spans(view: View, key: CheckpointKey, clip: OwnClip, entry: LinkedEntry = None) -> DecodedSpans:
    """Decode the stored arrays in `view` with its slider values. No network runs."""
    inside = _load_intermediates(ResearchFiles(clip), key)
    time_range = view.start, view.end
    hbmnet_rows = inside.hbmnet_proposals(view.branch, view.decoding, *time_range) if inside.branches else EMPTY_ROWS
    has_tracer = bool(figures.build_tracer_lanes(inside))
    tracer_stages = figures.build_tracer_stages(inside, view.decoding, *time_range) if has_tracer else {}
    return DecodedSpans(
        hbmnet=to_json_values(hbmnet_rows),
        tracer={title: to_json_values(rows) for title, rows in tracer_stages.items()},
        systems=build_system_lanes(collect_systems(clip, entry), view.threshold, *time_range),
    )


@router.get("/checkpoints/{key}/figures/{name}.{suffix}")
def get_figure(
    name: Literal["maps", "directions", "branches", "tracer", "systems", "overlay"],
    suffix: Literal["json", "svg"],
    view: View,
    key: CheckpointKey,
    clip: OwnClip,
    entry: LinkedEntry,
    services: Services,
    dark: bool = False,
    compare: str = "",
) -> Response:
    """Return the figure `name` of the range in `view`, at its slider values, as Plotly's JSON or an SVG attachment.

    `compare` is the key of the second checkpoint of the figure "overlay".
    """
    inside = _load_intermediates(ResearchFiles(clip), key)
    truth = find_truth(services, clip, entry)
    time_range = view.start, view.end
    match name:
        case "maps":
            figure = map_stages(inside, view.branch, truth, *time_range, dark=dark)
        case "directions":
            figure = figures.directions(inside, view.branch, truth or (), view.decoding, *time_range)
        case "branches":
            figure = figures.branches(inside, truth or (), *time_range)
        case "tracer":
            figure = figures.tracer(inside, truth or (), view.decoding, *time_range)
        case "overlay":
            research_files = ResearchFiles(clip)
            names_by_key = {value: label for label, value in research_files.get_checkpoints().items()}
            other = _load_intermediates(research_files, _validate_checkpoint_key(compare, clip))
            outputs = {names_by_key[key]: inside, names_by_key[compare]: other}
            figure = plot_overlay(outputs, view.branch, truth or (), *time_range)
        case "systems":
            rows_by_title: dict[str, np.ndarray] = {}
            for lane in build_system_lanes(collect_systems(clip, entry), view.threshold, *time_range):
                proposals_title = f"{lane.name}: proposals from {view.threshold:g}"
                rows_by_title[lane.name] = np.array(lane.findings).reshape(-1, 3)
                rows_by_title[proposals_title] = np.array(lane.proposals).reshape(-1, 3)
            figure = figures.systems(rows_by_title, inside.duration, truth, *time_range)
    return build_figure_response(figure, suffix, f"{clip.name}.{name}")


@router.get("/checkpoints/{key}/inside.npz")
def download_arrays(key: CheckpointKey, clip: OwnClip) -> Response:
    return build_download(ResearchFiles(clip).get_archive_path(key), f"{clip.name}.inside.npz")


def _load_intermediates(research_files: ResearchFiles, key: str) -> Inside:
    """Return the outputs of the checkpoint `key`, with its curves and maps memory-mapped instead of loaded."""
    arrays = research_files.get_arrays(key).read_all()
    maps = {name: curve for name, curve in arrays.items() if curve.values.ndim == 2}
    curves = {name: curve for name, curve in arrays.items() if name not in maps}
    return replace(Inside.load(research_files.get_archive_path(key), arrays=False), curves=curves, maps=maps)


def _build_checkpoint_layout(research_files: ResearchFiles, name: str, key: str) -> CheckpointLayout:
    """Describe the arrays and lanes of the checkpoint with this display `name` and `key`."""
    inside = _load_intermediates(research_files, key)
    return CheckpointLayout(
        name=name,
        key=key,
        calibrated="findings" in inside.spans,
        duration=inside.duration,
        arrays=ArrayView(research_files.get_arrays(key)).list_layouts(),
        first_branch=inside.resolve_branch() if inside.branches else None,
        branches=[
            BranchLayout(
                name=branch, title=figures.format_branch_title(branch), lanes=figures.build_direction_lanes(branch)
            )
            for branch in inside.branches
        ],
        branch_lanes=figures.build_branch_lanes(inside),
        tracer_lanes=figures.build_tracer_lanes(inside),
        unexamined_reasons=inside.about.get("unexamined_reasons", {}),
    )
