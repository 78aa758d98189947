"""SVG export of this package's figures. Plotly's own export, through Kaleido, needs Chrome to be installed.

This renders what `panels.build_figure` lays out and no more: lines, open circles, heat maps and bands on linear axes.
"""

import base64
import re
from collections.abc import Iterator
from html import unescape
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import cv2
import numpy as np
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb

from deepfake_loc.files import write_atomically
from deepfake_loc.intervals import find_runs

_INVALID_XML_CHARACTERS = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_TARGET_TICK_COUNT = 6
_TICK_LENGTH_PX = 3
_TEXT_BASELINE_OFFSET_PX = 4  # centres a line of text vertically on a point
_CHARACTER_WIDTH_PX = 6.4  # an estimate, for wrapping the legend
_LEGEND_SYMBOL_WIDTH_PX = 28
_LEGEND_ENTRY_GAP_PX = 18
_LEGEND_ROW_HEIGHT_PX = 18
_COLOUR_BAR_STEPS = 64
_HEATMAP_UPSAMPLE_FACTOR = 4  # keeps cell edges sharp in viewers that ignore `image-rendering`


def write_svg(figure: go.Figure, path: str | Path) -> None:
    """Write one of this package's figures to `path` as SVG, without a browser. See `render_svg`."""
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_bytes(render_svg(figure))


def render_svg(figure: go.Figure) -> bytes:
    """Return `figure` as UTF-8 SVG, with text as text, curves as paths and heat maps as embedded PNGs."""
    layout = figure.layout
    size = {"width": layout.width, "height": layout.height, "viewBox": f"0 0 {layout.width} {layout.height}"}
    font = {"font-family": layout.font.family, "font-size": layout.font.size, "fill": layout.font.color}
    svg = Element("svg", {key: str(value) for key, value in (size | font).items()}, xmlns="http://www.w3.org/2000/svg")
    for x_axis in figure.select_xaxes():
        suffix = x_axis.anchor.removeprefix("y")
        panel = _PanelRenderer(svg, layout, x_axis, layout[f"yaxis{suffix}"])
        for trace in figure.data:
            if (trace.xaxis or "x") == f"x{suffix}":
                (panel.draw_heatmap if trace.type == "heatmap" else panel.draw_scatter)(trace)
        for shape in figure.select_shapes({"xref": f"x{suffix}"}):
            panel.draw_band(shape)
    for annotation in layout.annotations:
        left, top = _paper_to_pixels(layout, annotation.x, annotation.y)
        _add_text(svg, annotation.text, left, top - 6, "start")
    _draw_legend(svg, figure)
    return tostring(svg, "utf-8")


class _PanelRenderer:
    """Draws one pair of Plotly axes into `svg` when it is constructed, and then data that is clipped to them."""

    def __init__(self, svg: Element, layout: go.Layout, x_axis: Any, y_axis: Any) -> None:
        self._svg = svg
        self._layout = layout
        self._x_range = x_axis.range
        self._y_range = y_axis.range
        left, bottom = _paper_to_pixels(layout, x_axis.domain[0], y_axis.domain[0])
        right, top = _paper_to_pixels(layout, x_axis.domain[1], y_axis.domain[1])
        self._width = right - left
        self._height = bottom - top
        self._viewport = _add_element(svg, "svg", x=left, y=top, width=self._width, height=self._height)
        _add_element(self._viewport, "rect", width=self._width, height=self._height, fill=layout.plot_bgcolor)
        for value, label in _compute_ticks(x_axis):
            x = left + self._to_x(value)
            _add_element(svg, "rect", x=x - 0.5, y=bottom, width=1, height=_TICK_LENGTH_PX)
            if x_axis.showticklabels is not False:
                _add_text(svg, label, x, bottom + 16)
        for value, label in _compute_ticks(y_axis):
            y = top + self._to_y(value)
            _add_element(svg, "rect", x=left - _TICK_LENGTH_PX, y=y - 0.5, width=_TICK_LENGTH_PX, height=1)
            _add_text(svg, label, left - 6, y + _TEXT_BASELINE_OFFSET_PX, "end")
        if x_axis.title.text:
            _add_text(svg, x_axis.title.text, (left + right) / 2, bottom + 35)
        if y_axis.title.text:
            _add_text(svg, y_axis.title.text, -(top + bottom) / 2, left - 38, transform="rotate(-90)")

    def draw_scatter(self, trace: go.Scatter) -> None:
        """Draw `trace` as open circles if its mode is "markers", and otherwise as a line that is broken at NaN."""
        points = np.c_[self._to_x(np.array(trace.x, float)), self._to_y(np.array(trace.y, float))]
        if trace.mode == "markers":
            for x, y in points:
                _add_element(self._viewport, "circle", cx=x, cy=y, r=trace.marker.size / 2, **_get_stroke_style(trace))
            return
        subpaths = [
            "M" + " ".join(f"{x:.2f},{y:.2f}" for x, y in points[first:last])
            for first, last in find_runs(np.isfinite(points).all(1))
        ]
        if subpaths:
            _add_element(self._viewport, "path", d="".join(subpaths), **_get_stroke_style(trace))

    def draw_heatmap(self, trace: go.Heatmap) -> None:
        """Draw `trace` as an image, and its colour bar at the figure's right edge if `trace.showscale` is set."""
        row_count, column_count = trace.z.shape
        left, right = self._to_x(trace.x0 + trace.dx * np.array([-0.5, column_count - 0.5]))
        bottom, top = self._to_y(trace.y0 + trace.dy * np.array([-0.5, row_count - 0.5]))
        _add_heatmap_image(self._viewport, trace.z, trace, x=left, y=top, width=right - left, height=bottom - top)
        if trace.showscale:
            left, top = _paper_to_pixels(self._layout, 1, 1)
            gradient = np.linspace(trace.zmin, trace.zmax, _COLOUR_BAR_STEPS)[:, None]
            _add_heatmap_image(self._svg, gradient, trace, x=left + 10, y=top, width=8, height=self._height)
            for value in trace.colorbar.tickvals:
                y = top + (trace.zmax - value) / (trace.zmax - trace.zmin) * self._height
                _add_text(self._svg, f"{value:g}", left + 22, y + _TEXT_BASELINE_OFFSET_PX, "start")

    def draw_band(self, shape: go.layout.Shape) -> None:
        """Draw `shape` as a full-height rectangle from its x0 to its x1, at least one pixel wide."""
        left, right = self._to_x(shape.x0), self._to_x(shape.x1)
        box = {"x": left, "width": max(right - left, 1), "height": self._height}
        _add_element(self._viewport, "rect", **box, fill=shape.fillcolor, opacity=shape.opacity)

    def _to_x(self, values: Any) -> Any:
        """Convert `values` on the x axis to pixels from the panel's left edge."""
        low, high = self._x_range
        return (values - low) / (high - low) * self._width

    def _to_y(self, values: Any) -> Any:
        """Convert `values` on the y axis to pixels from the panel's top edge."""
        low, high = self._y_range
        return (high - values) / (high - low) * self._height


def _draw_legend(svg: Element, figure: go.Figure) -> None:
    """Draw a symbol and a name for each legend entry of `figure`, in wrapped rows along the top of `svg`."""
    left, top = figure.layout.margin.l, 14
    for trace in figure.select_traces(lambda trace: trace.name and trace.showlegend is not False):
        width = _LEGEND_SYMBOL_WIDTH_PX + _LEGEND_ENTRY_GAP_PX + _CHARACTER_WIDTH_PX * len(unescape(trace.name))
        if left + width > figure.layout.width:
            left, top = figure.layout.margin.l, top + _LEGEND_ROW_HEIGHT_PX
        if trace.mode == "markers":
            _add_element(svg, "circle", cx=left + 14, cy=top, r=trace.marker.size / 2, **_get_stroke_style(trace))
        else:
            _add_element(svg, "path", d=f"M{left},{top}h22", **_get_stroke_style(trace))
        _add_text(svg, trace.name, left + _LEGEND_SYMBOL_WIDTH_PX, top + _TEXT_BASELINE_OFFSET_PX, "start")
        left += width


def _add_element(parent: Element, tag: str, **attributes: Any) -> Element:
    """Append a `tag` element to `parent`. In `attributes`, underscores become hyphens and None is left out."""
    formatted = {
        name.replace("_", "-"): f"{value:.2f}" if isinstance(value, float) else str(value)
        for name, value in attributes.items()
        if value is not None
    }
    return SubElement(parent, tag, formatted)


def _add_text(parent: Element, text: str, x: float, y: float, anchor: str = "middle", **attributes: Any) -> None:
    """Append Plotly's HTML-escaped `text` to `parent` as plain text, with its `anchor` at pixel (`x`, `y`)."""
    element = _add_element(parent, "text", x=x, y=y, text_anchor=anchor, **attributes)
    element.text = _INVALID_XML_CHARACTERS.sub(" ", unescape(text))


def _add_heatmap_image(parent: Element, values: np.ndarray, trace: go.Heatmap, **box: float) -> None:
    """Append 2-D `values` to `parent` as a PNG in the colour scale of `trace`, with the first row at the bottom.

    NaN is transparent. `box` is the image's x, y, width and height in pixels.
    """
    stops, hex_colours = zip(*trace.colorscale, strict=True)
    stop_rgb = np.array([hex_to_rgb(colour) for colour in hex_colours])
    fractions = np.nan_to_num((values - trace.zmin) / (trace.zmax - trace.zmin))
    red, green, blue = (np.interp(fractions, stops, channel) for channel in stop_rgb.T)
    pixels = np.stack([blue, green, red, 255 * np.isfinite(values)], -1)[::-1].round().astype(np.uint8)
    pixels = pixels.repeat(_HEATMAP_UPSAMPLE_FACTOR, 0).repeat(_HEATMAP_UPSAMPLE_FACTOR, 1)
    png = cv2.imencode(".png", pixels)[1].tobytes()
    url = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    _add_element(parent, "image", **box, href=url, preserveAspectRatio="none", image_rendering="optimizeSpeed")


def _paper_to_pixels(layout: go.Layout, x: float, y: float) -> tuple[float, float]:
    """Convert Plotly's paper coordinates, from 0 to 1 with y upwards, to pixels from the figure's top left."""
    margin = layout.margin
    width = layout.width - margin.l - margin.r
    height = layout.height - margin.t - margin.b
    return margin.l + x * width, margin.t + (1 - y) * height


def _compute_ticks(axis: Any) -> Iterator[tuple[float, str]]:
    """Return the value and label of each tick of a Plotly `axis`: its `tickvals`, or about six round values."""
    low, high = axis.range
    values = axis.tickvals
    if values is None:
        magnitude = 10 ** np.floor(np.log10((high - low) / _TARGET_TICK_COUNT))
        steps = (magnitude * factor for factor in (1, 2, 5, 10))
        step = next(step for step in steps if (high - low) / step <= _TARGET_TICK_COUNT + 0.5)
        values = np.arange(np.ceil(low / step), high / step + 1e-6) * step + 0  # adding 0 turns -0.0 into 0.0
    labels = axis.ticktext or [f"{value:.8g}" for value in values]
    return zip(values, map(str, labels), strict=True)


def _get_stroke_style(trace: go.Scatter) -> dict[str, Any]:
    """Return the SVG attributes that give an outline the colour, width and dashes of `trace`."""
    if trace.mode == "markers":
        return {"fill": "none", "stroke": trace.marker.color, "stroke_width": trace.marker.line.width}
    return {
        "stroke": trace.line.color,
        "stroke_width": trace.line.width,
        "stroke_dasharray": "3 2" if trace.line.dash == "dot" else None,
        "fill": "none",
        "opacity": trace.opacity,
    }
