"""The figure of one result: each track's scores and findings, and the curves and map that they come from."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from deepfake_loc.figures.boundary_map import build_map_trace
from deepfake_loc.figures.panels import Panel, build_figure, build_line_trace, get_colour, get_heatmap_colours
from deepfake_loc.store.arrays import max_pool_range
from deepfake_loc.timeline import VIDEO_FRAME_RATE, Analysis, Curve

_TRACK_TITLES = {"audio": "Audio", "visual": "Video"}
_CURVE_COLOURS = {"start": "line-a", "end": "line-b", "content": "line-c"}
_MAX_CURVE_POINTS = 2000
_MAX_MAP_COLUMNS = 800
_MAP_HEIGHT_PX = 110
_UNEXAMINED_HEIGHT_PX = 22


def plot_result(analysis: Analysis) -> go.Figure:
    """Plot `analysis` over its passage or its whole clip. Long curves are max-pooled, so no peak is lost."""
    passage = analysis.passage
    time_range = (passage.start, passage.end) if passage else (0, analysis.media.duration)
    panels = [panel for track in _TRACK_TITLES for panel in _build_track_panels(analysis, track, time_range)]
    return build_figure(panels, {"range": list(time_range), "title": "Time (s)"})


def _build_track_panels(analysis: Analysis, track: str, time_range: tuple[float, float]) -> list[Panel]:
    """Return the panels of `track` for `time_range` in seconds. An unexamined track has one, with the reason."""
    title, scores = _TRACK_TITLES[track], analysis.scores.get(track)
    if scores is None:
        reason = analysis.tracks[track].reason if track in analysis.tracks else ""
        placeholder = build_line_trace("", [None], [None], get_colour("muted"))  # Plotly omits axes without a trace
        blank_axis = {"range": [0, 1], "tickvals": []}
        return [Panel(f"{title}: not examined. {reason}", [placeholder], blank_axis, height_px=_UNEXAMINED_HEIGHT_PX)]

    traces = [_build_curve_trace("frame score", scores, "score", time_range)]
    if findings := [segment for segment in analysis.segments if segment.track in (track, "both")]:
        x = np.ravel([(finding.start, finding.end, np.nan) for finding in findings])
        y = np.repeat([finding.score or 0 for finding in findings], 3)
        traces.append(build_line_trace("finding, at its score", x, y, get_colour("finding"), width_px=5))
    panels = [Panel(f"{title}: probability of a fake", traces)]

    branch = f"hbmnet.{track}"
    if curve_traces := [
        _build_curve_trace(name, analysis.curves[f"{branch}.{name}"], colour, time_range)
        for name, colour in _CURVE_COLOURS.items()
        if f"{branch}.{name}" in analysis.curves
    ]:
        panels.append(Panel(f"{title}: start, end and content curves", curve_traces))
    if branch in analysis.maps:
        pooled = max_pool_range(analysis.maps[branch], *time_range, _MAX_MAP_COLUMNS)
        style = {"colorscale": get_heatmap_colours(dark=False), "showscale": False}
        heatmap = build_map_trace(pooled.values, pooled.start, 1 / pooled.rate, **style)
        y_axis = {"range": [0, len(pooled.values) / VIDEO_FRAME_RATE], "title": "Length (s)"}
        panels.append(Panel(f"{title}: boundary map", [heatmap], y_axis, height_px=_MAP_HEIGHT_PX))
    return panels


def _build_curve_trace(name: str, curve: Curve, colour_name: str, time_range: tuple[float, float]) -> dict[str, Any]:
    pooled = max_pool_range(curve, *time_range, _MAX_CURVE_POINTS)
    frame_centres = pooled.start + (np.arange(len(pooled.values)) + 0.5) / pooled.rate
    return build_line_trace(name, frame_centres, pooled.values, get_colour(colour_name))
