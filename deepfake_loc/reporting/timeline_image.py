"""The timeline as a PNG for an article. Its caveat is drawn into the image, so that it cannot be left behind.

Pillow receives only numbers and this package's own text, never anything from the clip's file.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from deepfake_loc.intervals import find_runs
from deepfake_loc.reporting.formatting import TRACK_NAMES, format_timestamp
from deepfake_loc.reporting.summary import ResultSummary
from deepfake_loc.store.arrays import max_pool_range
from deepfake_loc.timeline import Analysis, Curve, Segment

# Sizes are in pixels of the saved image.
_WIDTH = 2000
_MAX_HEIGHT = 1100
_MARGIN = 40
_HEADLINE_SIZE = 42
_PLOT_LEFT = 300
_PLOT_RIGHT = 1930
_SEGMENT_ROW_HEIGHT = 40
_SCORE_ROW_HEIGHT = 130
_MIN_SEGMENT_WIDTH = 4
_SEGMENT_LABEL_CHARACTER_WIDTH = 11
_HATCH_SPACING = 16
_SUPERSAMPLE_FACTOR = 2  # Pillow does not antialias lines

_TEXT_COLOUR = "#161c26"
_MUTED_COLOUR = "#525c6b"
_ROW_COLOUR = "#f3f5f8"
_HATCH_COLOUR = "#c3cad5"
_SCORE_FILL_COLOUR = "#d3d8e0"
_FINDING_COLOUR = "#c2480f"
_MARKED_COLOUR = "#1668b8"
_DIFFERENCE_COLOUR = "#8a4aa8"

_TICK_STEPS_SECONDS = 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200
_MAX_TICK_COUNT = 12
_CAVEATS = {
    "signs_found": "A detector's estimate, not proof: genuine clips are sometimes flagged too.",
    "no_signs_found": "This does not show that the clip is genuine: fakes are missed too.",
    "inconclusive": "This says nothing for the clip or against it.",
}
_DIFFERENCE_CAVEAT = "An automatic comparison, not proof: honest editing makes differences too."


def write_timeline_image(
    path: Path,
    analysis: Analysis,
    summary: ResultSummary,
    marked: Sequence[Segment] = (),
    differences: Sequence[Segment] = (),
) -> None:
    """Write a PNG of the findings and scores of `analysis`, under the headline of `summary`.

    The spans that a person `marked`, and the `differences` from an original, get rows of their own.
    """
    media = analysis.media
    canvas = _TimelineCanvas(media.duration)
    caveat = _DIFFERENCE_CAVEAT if summary.differs_from_original else _CAVEATS[analysis.verdict]
    canvas.add_heading(summary.headline, caveat)
    for track, is_present in ("audio", media.has_audio), ("visual", media.has_video):
        if not is_present:
            continue
        track_name, scores = TRACK_NAMES[track].capitalize(), analysis.scores.get(track)
        if scores:
            findings = [segment for segment in analysis.segments if segment.track in (track, "both")]
            canvas.add_segment_row(f"{track_name}: findings", findings, _FINDING_COLOUR)
        canvas.add_score_row(f"{track_name}: score", scores)
    if differences:
        canvas.add_segment_row("Unlike the original", differences, _DIFFERENCE_COLOUR)
    if marked:
        canvas.add_segment_row("Marked by hand", marked, _MARKED_COLOUR)
    canvas.add_time_axis()
    source = f"deepfake-loc {analysis.model.get('version', '')}, on the file whose SHA-256 starts {media.sha256[:16]}"
    canvas.add_footer(f"A higher score looks more synthetic. Hatched time was not examined. {source}.")
    canvas.save_png(path)


class _TimelineCanvas:
    """An image of a clip of `duration` seconds, to which rows are added from the top down."""

    def __init__(self, duration: float) -> None:
        self._duration = duration
        self._image = Image.new("RGB", (_WIDTH * _SUPERSAMPLE_FACTOR, _MAX_HEIGHT * _SUPERSAMPLE_FACTOR), "white")
        self._draw = ImageDraw.Draw(self._image)
        self._next_top = _MARGIN
        self._last_row_bottom = _MARGIN

    def add_heading(self, headline: str, caveat: str) -> None:
        """Draw `headline` in large type, or as large as fits, with `caveat` under it."""
        width_per_size = ImageFont.load_default(100).getlength(headline) / 100
        font_size = min(_HEADLINE_SIZE, int((_WIDTH - 2 * _MARGIN) / width_per_size))
        self._draw_text(_MARGIN, self._next_top + 22, headline, font_size, _TEXT_COLOUR)
        self._draw_text(_MARGIN, self._next_top + 74, caveat, 28)
        self._reserve_row(112, gap=8)

    def add_segment_row(self, label: str, segments: Sequence[Segment], colour: str) -> None:
        """Draw `segments` as bars of `colour`, each with its times if they fit and no other bar overlaps it."""
        top, bottom = self._reserve_row(_SEGMENT_ROW_HEIGHT, gap=8)
        middle = (top + bottom) / 2
        self._draw_text(_MARGIN, middle, label, colour=_TEXT_COLOUR)
        self._draw_box(_PLOT_LEFT, top, _PLOT_RIGHT, bottom, _ROW_COLOUR)
        for segment in segments:
            left, right = self._to_x(segment.start), self._to_x(segment.end)
            self._draw_box(left, top, max(right, left + _MIN_SEGMENT_WIDTH), bottom, colour)
            times = f"{format_timestamp(segment.start, 1)} to {format_timestamp(segment.end, 1)}"
            has_room = len(times) * _SEGMENT_LABEL_CHARACTER_WIDTH < right - left
            if has_room and sum(segment.iou(other) > 0 for other in segments) == 1:
                self._draw_text((left + right) / 2, middle, times, 21, "white", anchor="mm")
        if not segments:
            self._draw_text(_PLOT_LEFT + 14, middle, "None", 22)

    def add_score_row(self, label: str, scores: Curve | None) -> None:
        """Plot `scores` from 0 to 1. Time that has no score is hatched."""
        top, bottom = self._reserve_row(_SCORE_ROW_HEIGHT, gap=28)
        middle = (top + bottom) / 2
        self._draw_text(_MARGIN, middle, label, colour=_TEXT_COLOUR)
        self._draw_box(_PLOT_LEFT, top, _PLOT_RIGHT, bottom, _ROW_COLOUR)
        for base_x in range(_PLOT_LEFT - _SCORE_ROW_HEIGHT + 2, _PLOT_RIGHT, _HATCH_SPACING):
            end_xs = max(base_x, _PLOT_LEFT), min(base_x + _SCORE_ROW_HEIGHT, _PLOT_RIGHT)
            self._draw_line([(x, bottom - (x - base_x)) for x in end_xs], _HATCH_COLOUR)
        if scores is None:
            self._draw_text((_PLOT_LEFT + _PLOT_RIGHT) / 2, middle, "Not examined", colour=_TEXT_COLOUR, anchor="mm")
            return
        self._draw_text(_PLOT_LEFT - 12, top + 10, "1", 20, anchor="rm")
        self._draw_text(_PLOT_LEFT - 12, bottom - 10, "0", 20, anchor="rm")
        scores = max_pool_range(scores, 0, self._duration, _PLOT_RIGHT - _PLOT_LEFT)
        for first, last in find_runs(np.isfinite(scores.values)):
            left, right = (self._to_x(scores.start + index / scores.rate) for index in (first, last))
            ys = bottom - 2 - scores.values[first:last].repeat(2) * (_SCORE_ROW_HEIGHT - 4)
            points = list(zip(np.linspace(left, right, len(ys)), ys, strict=True))
            self._draw_box(left, top, right, bottom, _ROW_COLOUR)
            self._draw.polygon(_supersample([(left, bottom), *points, (right, bottom)]), _SCORE_FILL_COLOUR)
            self._draw_line(points, _MUTED_COLOUR)

    def add_time_axis(self) -> None:
        """Draw about a dozen ticks or fewer, at round times, just under the last row."""
        self._next_top = self._last_row_bottom + 8
        top, _ = self._reserve_row(60)
        fitting_steps = (step for step in _TICK_STEPS_SECONDS if self._duration / step <= _MAX_TICK_COUNT)
        step_seconds = next(fitting_steps, _TICK_STEPS_SECONDS[-1])
        for seconds in np.arange(0, self._duration + 1e-6, step_seconds):
            x = self._to_x(seconds)
            self._draw_line([(x, top), (x, top + 10)], _MUTED_COLOUR)
            self._draw_text(x, top + 30, format_timestamp(seconds, decimals=int(step_seconds < 1)), 24, anchor="mm")

    def add_footer(self, text: str) -> None:
        """Draw `text` in small type."""
        top, _ = self._reserve_row(60)
        self._draw_text(_MARGIN, top + 16, text, 22)

    def save_png(self, path: Path) -> None:
        """Crop the image to the rows that were added, and write it to `path`."""
        cropped = self._image.crop((0, 0, self._image.width, self._next_top * _SUPERSAMPLE_FACTOR))
        cropped.reduce(_SUPERSAMPLE_FACTOR).save(path, "PNG")

    def _reserve_row(self, height: int, gap: int = 0) -> tuple[int, int]:
        """Return the top and bottom of a new row of `height` pixels, and leave `gap` pixels under it."""
        top = self._next_top
        self._last_row_bottom = top + height
        self._next_top = top + height + gap
        return top, top + height

    def _to_x(self, seconds: float) -> float:
        return _PLOT_LEFT + min(max(seconds / self._duration, 0), 1) * (_PLOT_RIGHT - _PLOT_LEFT)

    def _draw_text(
        self, x: float, y: float, text: str, font_size: int = 26, colour: str = _MUTED_COLOUR, anchor: str = "lm"
    ) -> None:
        font = ImageFont.load_default(font_size * _SUPERSAMPLE_FACTOR)
        self._draw.text(_supersample([(x, y)])[0], text, colour, font, anchor)

    def _draw_box(self, left: float, top: float, right: float, bottom: float, colour: str) -> None:
        self._draw.rectangle(_supersample([(left, top), (right, bottom)]), colour)

    def _draw_line(self, points: Sequence[tuple[float, float]], colour: str) -> None:
        self._draw.line(_supersample(points), colour, width=2 * _SUPERSAMPLE_FACTOR, joint="curve")


def _supersample(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Convert `points` from pixels of the saved image to pixels of the larger image that is drawn on."""
    return [(x * _SUPERSAMPLE_FACTOR, y * _SUPERSAMPLE_FACTOR) for x, y in points]
