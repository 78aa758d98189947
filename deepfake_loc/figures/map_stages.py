"""HBMNet's boundary-matching map before and after eq. 9, beside its training target."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from deepfake_loc.analysis.inside import Inside, select_branch_truth
from deepfake_loc.figures.boundary_map import DURATION_AXIS_TITLE, START_AXIS_TITLE, build_map_trace
from deepfake_loc.figures.inside import build_time_axis, format_branch_title
from deepfake_loc.figures.panels import Panel, build_figure, get_colour, get_heatmap_colours
from deepfake_loc.intervals import compute_iou_map
from deepfake_loc.models.hbmnet.decode import compute_cell_factors
from deepfake_loc.timeline import Curve, Segment, segments_to_rows

_MAX_COLUMNS = 256  # no more than a panel has pixels, or a peak could fall between two
_PANEL_HEIGHT_PX = 260
_HOVER_TEMPLATE = (
    "<b>From %{customdata[0]:.2f} s, for %{y:.2f} s</b><br>Confidence %{customdata[1]:.3f}"
    "<br>× start %{customdata[2]:.3f}<br>× end %{customdata[3]:.3f}<br>× mean content %{customdata[4]:.3f}"  # noqa: RUF001
    "<br>= score %{customdata[5]:.3g}"
)
_TARGET_HOVER_TEMPLATE = "<br>Target %{customdata[6]:.3f}"


def map_stages(
    inside: Inside,
    branch: str | None = None,
    truth: Sequence[Segment] | None = None,
    start: float = 0,
    end: float | None = None,
    dark: bool = False,
) -> go.Figure:
    """Plot one branch's map before and after eq. 9. Hovering over a cell shows the four factors of its score.

    Where a column covers several starts, each of its cells is the maximum over them.

    Args:
        inside: The intermediate outputs for one clip.
        branch: One of `inside.branches`; by default the main stem.
        truth: The true fake segments, which add a panel of the IoU target. An empty list means a genuine clip.
        start: The start of the plotted range, in seconds.
        end: Its end; by default the clip's.
        dark: Whether to use the colours of a dark page.
    """
    branch = inside.resolve_branch(branch)
    x_axis = build_time_axis(inside.duration, start, end, START_AXIS_TITLE)
    name = f"hbmnet.{branch}"
    confidence = inside.maps[name].between(*x_axis["range"])
    duration_count, frame_count = confidence.values.shape
    rate = confidence.rate
    max_duration = duration_count / rate
    curve_range = confidence.start, confidence.end + max_duration
    curves = np.array(
        [inside.curves[f"{name}.{part}"].between(*curve_range).values for part in ("start", "end", "content")]
    )
    true_spans = segments_to_rows(select_branch_truth(branch, truth or ()))[:, 1:]

    maps = {
        f"{format_branch_title(branch)}, before eq. 9": confidence.values,
        "After eq. 9": inside.maps[f"{name}.scored"].between(*x_axis["range"]).values,
    }
    target = None
    if truth is not None:
        target = compute_iou_map((true_spans - confidence.start) * rate, duration_count, frame_count)
        maps["Target: IoU with the truth"] = target
    y_axis = {"range": [0.5 / rate, max_duration + 0.5 / rate], "title": DURATION_AXIS_TITLE}
    markers = _build_truth_markers(true_spans, max_duration, dark)
    panels = []
    for index, (title, values) in enumerate(maps.items()):
        heatmap = _build_pooled_heatmap(values, confidence, curves, target, dark) | {"showscale": index == 0}
        panels.append(Panel(title, [heatmap, *markers], y_axis, height_px=_PANEL_HEIGHT_PX))
    return build_figure(panels, x_axis, side_by_side=True, dark=dark)


def _build_pooled_heatmap(
    values: np.ndarray, confidence: Curve, curves: np.ndarray, target: np.ndarray | None, dark: bool
) -> dict[str, Any]:
    """Return a heat map of (durations, starts) `values`, max-pooled over starts, with hover data for each cell.

    The hover data is eq. 9's factors, from the `confidence` map and the (3, frames) start, end and content `curves`,
    and the `target` map if there is one.
    """
    pool_size = math.ceil(values.shape[1] / _MAX_COLUMNS)
    rows = np.arange(len(values))[:, None]
    columns = _find_pooled_argmax(values, pool_size)
    cell_confidence = confidence.values[rows, columns].astype(np.float32)
    factors = [cell_confidence, *compute_cell_factors(curves, columns, columns + rows)]
    hover_data = [confidence.start + columns / confidence.rate, *factors, np.prod(factors, 0)]
    hover_template = _HOVER_TEMPLATE
    if target is not None:
        hover_data.append(target[rows, columns])
        hover_template += _TARGET_HOVER_TEMPLATE
    colours = get_heatmap_colours(dark)
    return build_map_trace(
        np.where(np.isnan(cell_confidence), np.nan, values[rows, columns]),
        first_start=confidence.start + (pool_size - 1) / 2 / confidence.rate,
        start_step=pool_size / confidence.rate,
        customdata=np.stack(hover_data, -1).astype(np.float32),
        # A product of four probabilities is small, so the low end gets most of the colours.
        colorscale=[((index / (len(colours) - 1)) ** 2, colour) for index, colour in enumerate(colours)],
        colorbar={"thickness": 8, "outlinewidth": 0, "tickvals": [0, 1], "x": 1, "ypad": 0},
        hovertemplate=f"{hover_template}<extra></extra>",
    )


def _find_pooled_argmax(values: np.ndarray, pool_size: int) -> np.ndarray:
    """Return, for each row of `values` and each group of `pool_size` columns, the column of its maximum."""
    argmaxes = [
        first + np.nan_to_num(values[:, first : first + pool_size], nan=-1).argmax(1)
        for first in range(0, values.shape[1], pool_size)
    ]
    return np.stack(argmaxes, 1)


def _build_truth_markers(spans: np.ndarray, max_duration: float, dark: bool) -> list[dict[str, Any]]:
    """Return a trace that circles the cell of each (start, end) in `spans`, or no trace if there are none.

    A span longer than `max_duration` seconds is circled on the map's top edge.
    """
    if not len(spans):
        return []
    marker = {"symbol": "circle-open", "size": 17, "color": get_colour("truth", dark), "line": {"width": 2}}
    trace = {"type": "scatter", "mode": "markers", "name": "true span", "marker": marker, "hoverinfo": "skip"}
    return [trace | {"x": spans[:, 0], "y": (spans[:, 1] - spans[:, 0]).clip(max=max_duration)}]
