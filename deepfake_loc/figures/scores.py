"""Precision-recall and DET curves of several systems on one data set."""

from collections.abc import Mapping
from itertools import cycle, product
from typing import Any

import numpy as np
import plotly.graph_objects as go
from scipy.special import ndtr, ndtri

from deepfake_loc.evaluation.frames import RESOLUTIONS_MS
from deepfake_loc.evaluation.ranking import ErrorCurve
from deepfake_loc.evaluation.scoring import Scorer
from deepfake_loc.figures.panels import SERIES_COLOURS, Panel, build_figure, build_line_trace, get_colour

_IOU_THRESHOLDS = 0.5, 0.75, 0.9
_DET_RATE_RANGE = 0.0005, 0.98
_DET_TICK_PERCENTS = 0.1, 1, 5, 20, 50, 80, 95
_DET_EDGE_PADDING = 0.03  # in standard deviations; keeps a clipped curve visible beside the axis
_DET_HOVER_TEMPLATE = "False alarms %{customdata[0]:.2%}<br>Missed %{customdata[1]:.2%}"
_CURVE_RESOLUTION = 1000  # steps along each axis; points within one step of the previous one are dropped
_PANEL_HEIGHT_PX = 250


def precision_recall(scorers: Mapping[str, Scorer], dark: bool = False) -> go.Figure:
    """Plot the precision-recall curve of each named system in `scorers` at three IoU thresholds.

    The area under a curve is that system's AP, and a system with only clip scores has no curve. `dark` selects the
    colours of a dark page.
    """
    y_axis = {"range": [-0.01, 1.02], "title": "Precision"}
    panels = []
    for iou_threshold in _IOU_THRESHOLDS:
        step_curves = {}
        for name, scorer in scorers.items():
            if not scorer.localizes:  # an empty curve, so that each system keeps its colour in every figure
                step_curves[name] = np.zeros(0), np.zeros(0)
                continue
            ((precision, recall),) = scorer.matching.precision_recall([iou_threshold])
            step_curves[name] = np.r_[0, recall.repeat(2)], np.r_[precision.repeat(2), 0]
        traces = _build_system_traces(step_curves, axis_length=1, dark=dark)
        for trace in traces:
            trace["hovertemplate"] = "Recall %{x:.3f}<br>Precision %{y:.3f}"
        panels.append(Panel(f"IoU {iou_threshold}", traces, y_axis, height_px=_PANEL_HEIGHT_PX))
    return build_figure(panels, {"range": [-0.01, 1.01], "title": "Recall"}, side_by_side=True, dark=dark)


def det(scorers: Mapping[str, Scorer], dark: bool = False) -> go.Figure:
    """Plot the DET curve of each named system in `scorers`, for frames at two resolutions and for whole clips.

    The axes are normal deviates, and a curve crosses the diagonal at its equal error rate. `dark` selects the colours
    of a dark page.
    """
    limits = ndtri(_DET_RATE_RANGE)
    tick_values = ndtri(np.array(_DET_TICK_PERCENTS) / 100)
    axis = {"range": limits.tolist(), "tickvals": tick_values, "ticktext": _DET_TICK_PERCENTS}
    rankings_by_title = {
        f"Frames of {resolution_ms} ms": {
            name: scorer.frames.rankings[resolution_ms] for name, scorer in scorers.items()
        }
        for resolution_ms in RESOLUTIONS_MS[::3]
    }
    rankings_by_title["Clips"] = {name: scorer.clip_ranking for name, scorer in scorers.items()}
    diagonal = build_line_trace("", limits, limits, get_colour("muted", dark), dashed=True, width_px=0.5)
    diagonal["hoverinfo"] = "skip"
    panels = []
    for title, rankings in rankings_by_title.items():
        curves = {name: _to_normal_deviates(ranking.curve()) for name, ranking in rankings.items()}
        traces = _build_system_traces(curves, axis_length=np.ptp(limits), dark=dark)
        for trace in traces:
            trace["customdata"] = ndtr(np.c_[trace["x"], trace["y"]])
            trace["hovertemplate"] = _DET_HOVER_TEMPLATE
            for coordinate in "x", "y":  # a rate below the axis's range is drawn on its edge
                trace[coordinate] = trace[coordinate].clip(limits[0] + _DET_EDGE_PADDING)
        if not any(len(trace["x"]) for trace in traces):
            title += ": needs genuine and fake"
        panels.append(Panel(title, [diagonal, *traces], axis | {"title": "Missed (%)"}, height_px=_PANEL_HEIGHT_PX))
    return build_figure(panels, axis | {"title": "False alarms (%)"}, side_by_side=True, dark=dark)


def _to_normal_deviates(curve: ErrorCurve) -> tuple[np.ndarray, np.ndarray]:
    """Return the false-positive and false-negative rates of `curve` as normal deviates; empty if they are undefined.

    Tied scores give a straight line between two rates, which is curved on these axes, so points are interpolated.
    """
    rate_differences = curve.false_positives - curve.false_negatives  # increases along the curve
    if np.isnan(rate_differences).any():
        return np.zeros(0), np.zeros(0)
    positions = np.union1d(rate_differences, np.linspace(-1, 1, _CURVE_RESOLUTION))

    def to_deviates(rates: np.ndarray) -> np.ndarray:
        return ndtri(np.interp(positions, rate_differences, rates).clip(1e-6, 1 - 1e-6))

    return to_deviates(curve.false_positives), to_deviates(curve.false_negatives)


def _build_system_traces(
    curves: Mapping[str, tuple[np.ndarray, np.ndarray]], axis_length: float, dark: bool
) -> list[dict[str, Any]]:
    """Return a distinctly styled line for each named (x, y) curve, decimated for axes that span `axis_length`."""
    styles = cycle(product((False, True), SERIES_COLOURS))
    traces = []
    for (name, (x, y)), (dashed, colour_name) in zip(curves.items(), styles, strict=False):
        grid_points = np.round(np.c_[x, y] * _CURVE_RESOLUTION / axis_length)
        is_kept = np.diff(grid_points, axis=0, prepend=np.inf).any(1)
        traces.append(build_line_trace(name, x[is_kept], y[is_kept], get_colour(colour_name, dark), dashed, width_px=2))
    return traces
