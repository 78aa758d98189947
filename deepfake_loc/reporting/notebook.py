"""A result as static HTML for a notebook."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from jinja2 import Environment

from deepfake_loc.intervals import find_runs
from deepfake_loc.reporting.formatting import TRACK_NAMES, format_duration, format_span
from deepfake_loc.reporting.summary import summarize_result
from deepfake_loc.store.arrays import max_pool_range
from deepfake_loc.timeline import Analysis, Curve

_WIDTH_PX = 900
_ROW_HEIGHT_PX = 56
_CURVE_TOP_PX = 2
_CURVE_HEIGHT_PX = 48
_MAX_FINDING_ROWS = 20
_TEMPLATE = Environment(autoescape=True).from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))


def render_result_html(analysis: Analysis) -> str:
    """Return the verdict of `analysis` with its scores, findings and caveats. All text from the file is escaped."""
    start, end = (analysis.passage.start, analysis.passage.end) if analysis.passage else (0, analysis.media.duration)

    def to_x(seconds: float) -> float:
        return round(_WIDTH_PX * (seconds - start) / (end - start), 1)

    def format_path(scores: Curve) -> str:
        """Return SVG path data for `scores`, broken where they were not examined."""
        pooled = max_pool_range(scores, start, end, _WIDTH_PX)
        points = [
            f"{to_x(pooled.start + (index + 0.5) / pooled.rate)},{_CURVE_TOP_PX + _CURVE_HEIGHT_PX * (1 - score):.1f}"
            for index, score in enumerate(pooled.values.tolist())
        ]
        return "".join("M" + " ".join(points[first:last]) for first, last in find_runs(np.isfinite(pooled.values)))

    return _TEMPLATE.render(
        analysis=analysis,
        summary=summarize_result(replace(analysis, scores={}, proposals=[]).to_dict()),
        score_paths={track: format_path(scores) for track, scores in analysis.scores.items() if scores},
        track_names=TRACK_NAMES,
        to_x=to_x,
        format_span=format_span,
        format_duration=format_duration,
        width=_WIDTH_PX,
        row_height=_ROW_HEIGHT_PX,
        max_rows=_MAX_FINDING_ROWS,
    )
