"""HBMNet's boundary-matching map as a heat map, with both axes in seconds."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from deepfake_loc.figures.panels import FONT, TRANSPARENT, build_axis_style, get_colour, get_heatmap_colours
from deepfake_loc.timeline import VIDEO_FRAME_RATE, Curve

START_AXIS_TITLE = "Start of span (s)"
DURATION_AXIS_TITLE = "Length of span (s)"


def build_map_trace(scores: np.ndarray, first_start: float, start_step: float, **style: Any) -> dict[str, Any]:
    """Return a Plotly heat map of (durations, starts) `scores` from 0 to 1, with `style` added to its properties.

    Row d lasts d + 1 video frames. Column i starts at `first_start` + i * `start_step` seconds.
    """
    return {
        "type": "heatmap",
        "z": scores.astype(np.float32),
        "x0": first_start,
        "dx": start_step,
        "y0": 1 / VIDEO_FRAME_RATE,
        "dy": 1 / VIDEO_FRAME_RATE,
        "zmin": 0,
        "zmax": 1,
        "hoverongaps": False,
        **style,
    }


def plot_boundary_map(confidence: Curve, dark: bool = False) -> go.Figure:
    """Plot a (durations, starts) `confidence` map, whose starts may be pooled, for a light or a `dark` page."""
    trace = build_map_trace(
        confidence.values,
        confidence.start,
        1 / confidence.rate,
        colorscale=get_heatmap_colours(dark),
        colorbar={"thickness": 8, "outlinewidth": 0, "tickvals": [0, 0.5, 1], "xpad": 4, "ypad": 0},
        hovertemplate="Starts at %{x:.2f} s<br>Lasts %{y:.2f} s<br>Confidence %{z:.2f}<extra></extra>",
    )
    axis = build_axis_style(dark) | {"fixedrange": True}
    layout = go.Layout(
        template="none",
        xaxis=axis | {"title": {"text": START_AXIS_TITLE, "standoff": 6}},
        yaxis=axis | {"title": {"text": DURATION_AXIS_TITLE, "standoff": 6}},
        margin={"l": 44, "r": 0, "t": 8, "b": 42},
        font=FONT | {"color": get_colour("muted", dark)},
        paper_bgcolor=TRANSPARENT,
        plot_bgcolor=TRANSPARENT,
        dragmode=False,
    )
    return go.Figure([trace], layout)
