"""Figures of the models' curves and proposals on one clip, over its ground truth.

Each figure covers the seconds from `start` to `end`, by default the whole clip. The Research page draws the same
`Lane` definitions on its timeline.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from string import digits
from typing import Any

import numpy as np
import plotly.graph_objects as go

from deepfake_loc.analysis.inside import (
    EMPTY_ROWS,
    Decoding,
    Inside,
    select_branch_truth,
    select_rows_in_range,
    select_top_rows,
)
from deepfake_loc.errors import InputError
from deepfake_loc.figures.panels import (
    SERIES_COLOURS,
    Panel,
    build_figure,
    build_line_trace,
    build_score_axis,
    get_colour,
)
from deepfake_loc.store.arrays import max_pool_range
from deepfake_loc.timeline import Segment, segments_to_rows

_MAX_CURVE_POINTS = 2000
_MAX_DRAWN_PROPOSALS = 2000
_MAX_AUDIO_VISUAL_DISTANCE = 4  # the sum over two passes of a distance between unit vectors
_BRANCH_TITLES = {"audio": "Audio branch", "visual": "Video branch", "fused": "Main stem"}
_SPAN_HOVER_TEMPLATE = "%{customdata[1]:.2f} to %{customdata[2]:.2f} s<br>Score %{customdata[0]:.3f}<extra></extra>"


@dataclass(frozen=True)
class Line:
    """How one curve is drawn."""

    name: str  # a key of `Inside.curves`
    text: str  # in the legend
    colour: str  # a name that `get_colour` knows
    dash: bool = False


@dataclass(frozen=True)
class Lane:
    """Curves that share a y axis, in a figure and on the Research page."""

    label: str
    branch: str  # selects the true segments that are drawn with it
    lines: list[Line]
    top: float = 1  # the y axis's maximum


def directions(
    inside: Inside,
    branch: str | None = None,
    truth: Sequence[Segment] = (),
    decoding: Decoding | None = None,
    start: float = 0,
    end: float | None = None,
) -> go.Figure:
    """Plot the forward, backward and fused curves (eq. 8) of one HBMNet `branch`, and the spans decoded from them.

    `branch` defaults to the main stem. `truth` is shaded, and `start` and `end` are in seconds.
    """
    branch = inside.resolve_branch(branch)
    x_axis = build_time_axis(inside.duration, start, end)
    proposals = inside.hbmnet_proposals(branch, decoding, *x_axis["range"])
    title = f"{format_branch_title(branch)}: spans after eq. 9 and Soft-NMS"
    proposal_panel = _build_proposal_panel(title, proposals, select_branch_truth(branch, truth))
    curve_panels = _build_curve_panels(inside, build_direction_lanes(branch), truth, *x_axis["range"])
    return build_figure([proposal_panel, *curve_panels], x_axis)


def branches(inside: Inside, truth: Sequence[Segment] = (), start: float = 0, end: float | None = None) -> go.Figure:
    """Plot the frame and content scores of each HBMNet branch, and the audio-visual distance (eq. 3).

    `truth` is shaded, and `start` and `end` are in seconds. Raises InputError if HBMNet did not run.
    """
    inside.resolve_branch()
    x_axis = build_time_axis(inside.duration, start, end)
    return build_figure(_build_curve_panels(inside, build_branch_lanes(inside), truth, *x_axis["range"]), x_axis)


def tracer(
    inside: Inside,
    truth: Sequence[Segment] = (),
    decoding: Decoding | None = None,
    start: float = 0,
    end: float | None = None,
) -> go.Figure:
    """Plot T3-Tracer's frame scores, its boundary scores at each scale, and its proposals at each stage.

    `truth` is shaded, and `start` and `end` are in seconds. Raises InputError if T3-Tracer did not run.
    """
    lanes = build_tracer_lanes(inside)
    if not lanes:
        raise InputError("T3-Tracer did not run on this clip.")
    x_axis = build_time_axis(inside.duration, start, end)
    panels = _build_curve_panels(inside, lanes, truth, *x_axis["range"])
    for title, proposals in build_tracer_stages(inside, decoding or Decoding(), *x_axis["range"]).items():
        panels.append(_build_proposal_panel(title, proposals, select_branch_truth("audio", truth)))
    return build_figure(panels, x_axis)


def systems(
    found: Mapping[str, np.ndarray],
    duration: float,
    truth: Sequence[Segment] | None = None,
    start: float = 0,
    end: float | None = None,
) -> go.Figure:
    """Plot a lane of spans for each system, under a lane of the `truth` if it is known, as in HBMNet's Fig. 2.

    `found` maps each system's name to its rows of (score, start, end). All times, and `duration`, are in seconds.
    """
    x_axis = build_time_axis(duration, start, end)

    def build_panel(title: str, rows: np.ndarray, colour_name: str, shaded: Sequence[Segment]) -> Panel:
        rows = select_rows_in_range(rows, *x_axis["range"])
        trace = _build_span_trace("", rows, np.full(len(rows), 0.5), colour_name, width_px=14)
        return Panel(title, [trace], {"range": [0, 1], "tickvals": []}, shaded, height_px=22)

    panels = [] if truth is None else [build_panel("Truth", segments_to_rows(truth), "truth", ())]
    panels += [build_panel(name, rows, "finding", truth or ()) for name, rows in found.items()]
    if not panels:
        raise InputError("There is no truth and no system to draw.")
    return build_figure(panels, x_axis)


def format_branch_title(branch: str) -> str:
    """Return the title of an HBMNet `branch`: "Video branch" for visual, or "Main stem 2" for fused2."""
    kind = branch.rstrip(digits)
    return f"{_BRANCH_TITLES[kind]} {branch.removeprefix(kind)}".strip()


def build_direction_lanes(branch: str) -> list[Lane]:
    """Return a lane for each of an HBMNet `branch`'s four curves, with its fused, forward and backward values."""
    lanes = []
    for part in "start", "end", "content", "frame":
        name = f"hbmnet.{branch}.{part}"
        lines = [
            Line(name, "fused", "score"),
            Line(f"{name}.forward", "forward", "line-a", dash=True),
            Line(f"{name}.backward", "backward", "line-b", dash=True),
        ]
        lanes.append(Lane(part.capitalize(), branch, lines))
    return lanes


def build_branch_lanes(inside: Inside) -> list[Lane]:
    """Return a lane for each HBMNet branch that ran, and one for each main stem's audio-visual distance."""
    lanes = []
    for branch in inside.branches:
        name = f"hbmnet.{branch}"
        lines = [Line(f"{name}.frame", "frame", "score"), Line(f"{name}.content", "content", "line-c", dash=True)]
        lanes.append(Lane(format_branch_title(branch), branch, lines))
        if f"{name}.distance" in inside.curves:
            label = f"Audio-visual distance {branch.removeprefix('fused')}".strip()
            line = Line(f"{name}.distance", f"eq. 3, from 0 to {_MAX_AUDIO_VISUAL_DISTANCE}", "line-a")
            lanes.append(Lane(label, branch, [line], top=_MAX_AUDIO_VISUAL_DISTANCE))
    return lanes


def build_tracer_lanes(inside: Inside) -> list[Lane]:
    """Return lanes for T3-Tracer's frame and boundary scores and the frame-rate artifact; [] if it did not run."""
    prefix = "t3tracer.boundary."
    scales = sorted(int(name.removeprefix(prefix)) for name in inside.curves if name.startswith(prefix))
    if not scales:
        return []
    scale_lines = [
        Line(f"{prefix}{scale}", f"scale {scale}", colour, dash=True)
        for scale, colour in zip(scales, cycle(SERIES_COLOURS))
    ]
    lanes = [
        Lane("Fake frames", "audio", [Line("t3tracer.frame", "frame", "score")]),
        Lane("Boundaries", "audio", [Line("t3tracer.boundary", "all", "score"), *scale_lines]),
    ]
    if "grid" in inside.curves:
        lanes.append(Lane("Frame-rate artifact", "audio", [Line("grid", "not learned", "score")]))
    return lanes


def build_tracer_stages(inside: Inside, decoding: Decoding, start: float, end: float) -> dict[str, np.ndarray]:
    """Return, by title, T3-Tracer's rows of (score, start, end) before the PRN, after it, and after Soft-NMS.

    Only rows that overlap the seconds from `start` to `end` are included. Only the last stage uses `decoding`.
    """
    stages = {}
    for title, name in ("Before the PRN", "t3tracer.coarse"), ("After the PRN", "t3tracer.refined"):
        rows = select_rows_in_range(inside.spans.get(name, EMPTY_ROWS), start, end)
        stages[title] = select_top_rows(rows, _MAX_DRAWN_PROPOSALS)
    stages["After Soft-NMS"] = inside.tracer_proposals(decoding, start, end)
    return stages


def build_time_axis(duration: float, start: float, end: float | None, title: str = "Time (s)") -> dict[str, Any]:
    """Return a Plotly x axis from `start` to `end` seconds, or to `duration` if `end` is None or later.

    Raises InputError if that range is empty or starts below 0.
    """
    end = duration if end is None else min(end, duration)
    if not 0 <= start < end:
        raise InputError(f"The range to draw, {start:g} to {end:g} s, must lie within the clip's {duration:.2f} s.")
    return {"range": [start, end], "title": title}


def _build_curve_panels(
    inside: Inside, lanes: list[Lane], truth: Sequence[Segment], start: float, end: float
) -> list[Panel]:
    """Return a panel for each of `lanes`, with its curves from `start` to `end` seconds, max-pooled if long."""
    panels = []
    for lane in lanes:
        traces = []
        for line in lane.lines:
            curve = max_pool_range(inside.curves[line.name], start, end, _MAX_CURVE_POINTS)
            frame_centres = curve.start + (np.arange(len(curve.values)) + 0.5) / curve.rate
            traces.append(build_line_trace(line.text, frame_centres, curve.values, get_colour(line.colour), line.dash))
        panels.append(Panel(lane.label, traces, build_score_axis(lane.top), select_branch_truth(lane.branch, truth)))
    return panels


def _build_proposal_panel(title: str, rows: np.ndarray, truth: Sequence[Segment]) -> Panel:
    """Return a panel with each row of (score, start, end) as a horizontal bar at the height of its score."""
    trace = _build_span_trace("a span, at its score", rows, rows[:, 0], "finding", width_px=2.5)
    return Panel(title, [trace], truth=truth)


def _build_span_trace(
    name: str, rows: np.ndarray, heights: np.ndarray, colour_name: str, width_px: float
) -> dict[str, Any]:
    """Return one line trace that draws each row of (score, start, end) as a bar at its value in `heights`."""
    separators = np.full(len(rows), np.nan)
    x = np.c_[rows[:, 1:], separators].ravel()
    y = np.c_[heights, heights, separators].ravel()
    trace = build_line_trace(name, x, y, get_colour(colour_name), width_px=width_px)
    return trace | {"customdata": rows.repeat(3, 0), "hovertemplate": _SPAN_HOVER_TEMPLATE}
