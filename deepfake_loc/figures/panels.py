"""The panel layout and the colours that all figures share. `svg` can render everything that this module builds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

import plotly.graph_objects as go

from deepfake_loc.timeline import Segment

FONT = {"size": 12, "family": "IBM Plex Sans, system-ui, sans-serif"}
TRANSPARENT = "rgba(0,0,0,0)"
SERIES_COLOURS = "line-a", "line-b", "line-c", "finding", "score"

# For a light and a dark page, under the names that the pages' style sheet gives them.
_COLOURS = {
    "muted": ("#525c6b", "#a5afbd"),
    "sunken": ("#f3f5f8", "#1d242f"),
    "score": ("#414d60", "#c3cddc"),
    "finding": ("#c2480f", "#f59e42"),
    "truth": ("#8a4aa8", "#cf9fe8"),
    "line-a": ("#0072b2", "#56b4e9"),
    "line-b": ("#a86f00", "#e6c04a"),
    "line-c": ("#00845f", "#3fc9a0"),
}
# Lightness alone carries the value, so the scales read the same with any colour vision.
_HEATMAP_COLOURS = (
    ["#f3f5f8", "#fbd9a8", "#f29a45", "#c2480f", "#5f1d08"],
    ["#1b212b", "#5b3420", "#b4551a", "#f59e42", "#fff1d0"],
)
_FIGURE_WIDTH_PX = 960
_PANEL_TITLE_HEIGHT_PX = 26
_PANEL_GAP_FRACTION = 0.05  # of the figure's width, between panels that are side by side
_LEGEND_ROW_HEIGHT_PX = 24
_LEGEND_ENTRIES_PER_ROW = 6


@dataclass(frozen=True)
class Panel:
    """One pair of axes of a figure. `traces` and `y_axis` are in Plotly's dictionary form."""

    title: str
    traces: list[dict[str, Any]]
    y_axis: dict[str, Any] = field(default_factory=lambda: build_score_axis(1))
    truth: Sequence[Segment] = ()  # drawn as shaded bands
    height_px: int = 72


def get_colour(name: str, dark: bool = False) -> str:
    """Return the hex code of the named colour, for a light or a `dark` page."""
    return _COLOURS[name][dark]


def get_heatmap_colours(dark: bool) -> list[str]:
    """Return the hex codes of the heat map scale from low to high, for a light or a `dark` page."""
    return _HEATMAP_COLOURS[dark]


def build_axis_style(dark: bool) -> dict[str, Any]:
    """Return the Plotly settings that every axis has: outside ticks and no grid."""
    tick_colour = get_colour("muted", dark)
    return {"showgrid": False, "zeroline": False, "ticks": "outside", "ticklen": 3, "tickcolor": tick_colour}


def build_score_axis(max_value: float) -> dict[str, Any]:
    """Return a Plotly y axis from 0 to `max_value`, with a tick at each end and a little padding."""
    return {"range": [-0.03 * max_value, 1.05 * max_value], "tickvals": [0, max_value]}


def build_line_trace(
    name: str, x: Any, y: Any, hex_colour: str, dashed: bool = False, width_px: float = 1.5
) -> dict[str, Any]:
    """Return a Plotly line through `x` and `y`, broken at NaN. An empty `name` keeps it out of the legend."""
    style = {"color": hex_colour, "width": width_px, "dash": "dot" if dashed else "solid"}
    return {"type": "scatter", "mode": "lines", "name": _escape_markup(name), "x": x, "y": y, "line": style}


def build_figure(
    panels: Sequence[Panel], x_axis: dict[str, Any], side_by_side: bool = False, dark: bool = False
) -> go.Figure:
    """Lay out `panels` in a column, or in a row if `side_by_side`, with a shared `x_axis` and one legend.

    `x_axis` and each panel's `y_axis` must have a "range".
    """
    domains, plot_height_px = _compute_domains(panels, side_by_side)
    axis_style = build_axis_style(dark)
    layout: dict[str, Any] = {"annotations": [], "shapes": []}
    traces = []
    legend_names: set[str] = set()
    for index, (panel, (x_domain, y_domain)) in enumerate(zip(panels, domains, strict=True)):
        suffix = str(index + 1) if index else ""
        x_position = {"domain": x_domain, "anchor": f"y{suffix}", "matches": "x" if index else None}
        layout[f"xaxis{suffix}"] = axis_style | x_axis | x_position
        layout[f"yaxis{suffix}"] = axis_style | panel.y_axis | {"domain": y_domain, "anchor": f"x{suffix}"}
        if side_by_side and index:
            layout[f"yaxis{suffix}"]["title"] = ""
        if not side_by_side and index < len(panels) - 1:
            layout[f"xaxis{suffix}"] |= {"title": "", "showticklabels": False}
        layout["annotations"].append(_build_panel_title(panel.title, x_domain[0], y_domain[1]))
        layout["shapes"] += _build_truth_bands(panel.truth, x_axis["range"], suffix, dark)
        for trace in panel.traces:
            name = trace.get("name", "")
            legend = {"legendgroup": name, "showlegend": bool(name) and name not in legend_names}
            traces.append(trace | legend | {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"})
            legend_names.add(name)
    if layout["shapes"]:  # an empty trace gives the bands their legend entry
        truth_entry = build_line_trace("truth", [None], [None], get_colour("truth", dark), width_px=10)
        traces.append(truth_entry | {"opacity": 0.3})

    spare_entry_count = 4  # for the truth's entry, and for long names
    legend_row_count = math.ceil((len(legend_names - {""}) + spare_entry_count) / _LEGEND_ENTRIES_PER_ROW)
    margin = {"l": 56, "r": 56 if side_by_side else 16, "t": 28 + _LEGEND_ROW_HEIGHT_PX * legend_row_count, "b": 50}
    layout |= {
        "template": "none",
        "width": _FIGURE_WIDTH_PX,
        "height": plot_height_px + margin["t"] + margin["b"],
        "margin": margin,
        "font": FONT | {"color": get_colour("muted", dark)},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yref": "container", "yanchor": "top", "tracegroupgap": 0},
        "showlegend": True,
        "paper_bgcolor": TRANSPARENT,
        "plot_bgcolor": get_colour("sunken", dark),
    }
    return go.Figure(traces, layout)


def _compute_domains(panels: Sequence[Panel], side_by_side: bool) -> tuple[list[tuple[list[float], list[float]]], int]:
    """Return each panel's x and y domain, as fractions of the plot area, and that area's height in pixels."""
    domains: list[tuple[list[float], list[float]]] = []
    if side_by_side:
        stride = (1 + _PANEL_GAP_FRACTION) / len(panels)
        for index in range(len(panels)):
            domains.append(([index * stride, min(1, (index + 1) * stride - _PANEL_GAP_FRACTION)], [0, 1]))
        return domains, panels[0].height_px
    height_px = sum(panel.height_px for panel in panels) + _PANEL_TITLE_HEIGHT_PX * (len(panels) - 1)
    top = 1.0
    for panel in panels:
        domains.append(([0, 1], [max(0, top - panel.height_px / height_px), top]))
        top -= (panel.height_px + _PANEL_TITLE_HEIGHT_PX) / height_px
    return domains, height_px


def _build_panel_title(title: str, left: float, top: float) -> dict[str, Any]:
    """Return a Plotly annotation above the point (`left`, `top`), given in fractions of the plot area."""
    position = {"xref": "paper", "yref": "paper", "x": left, "y": top, "xanchor": "left", "yanchor": "bottom"}
    return position | {"text": _escape_markup(title), "showarrow": False}


def _build_truth_bands(
    truth: Sequence[Segment], x_range: Sequence[float], axis_suffix: str, dark: bool
) -> list[dict[str, Any]]:
    """Return a full-height Plotly rectangle, on the axes named by `axis_suffix`, for each fake within `x_range`."""
    colour = get_colour("truth", dark)
    band = {"type": "rect", "xref": f"x{axis_suffix}", "yref": f"y{axis_suffix} domain", "y0": 0, "y1": 1}
    style = {"opacity": 0.2, "fillcolor": colour, "line": {"color": colour, "width": 1}}
    visible = [fake for fake in truth if fake.end >= x_range[0] and fake.start <= x_range[1]]
    return [band | style | {"x0": fake.start, "x1": fake.end} for fake in visible]


def _escape_markup(text: str) -> str:
    """Escape `text`, which may come from a user, since Plotly interprets HTML tags in names and titles."""
    return escape(text, quote=False)
