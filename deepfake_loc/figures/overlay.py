"""Several checkpoints' curves on one clip, on shared axes."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
import plotly.graph_objects as go

from deepfake_loc.analysis.inside import Inside, select_branch_truth
from deepfake_loc.errors import InputError
from deepfake_loc.figures.inside import build_direction_lanes, build_time_axis, build_tracer_lanes
from deepfake_loc.figures.panels import SERIES_COLOURS, Panel, build_figure, build_line_trace, get_colour
from deepfake_loc.store.arrays import max_pool_range
from deepfake_loc.timeline import Segment

_MAX_CURVE_POINTS = 2000


def plot_overlay(
    outputs: Mapping[str, Inside],
    branch: str | None = None,
    truth: Sequence[Segment] = (),
    start: float = 0,
    end: float | None = None,
) -> go.Figure:
    """Plot the fused curves of HBMNet's `branch` and T3-Tracer's curves, with a line for each of `outputs` by name.

    The first output selects the panels, and the default `branch`. `truth` is shaded. `start` and `end` are seconds.
    """
    first = next(iter(outputs.values()))
    x_axis = build_time_axis(first.duration, start, end)
    lanes_by_model = {
        "HBMNet": build_direction_lanes(first.resolve_branch(branch)) if first.branches else [],
        "T3-Tracer": build_tracer_lanes(first),
    }
    panels = []
    for model, lanes in lanes_by_model.items():
        for lane in lanes:
            traces = []
            for (name, inside), colour in zip(outputs.items(), cycle(SERIES_COLOURS)):
                if full_curve := inside.curves.get(lane.lines[0].name):
                    curve = max_pool_range(full_curve, start, x_axis["range"][1], _MAX_CURVE_POINTS)
                    frame_centres = curve.start + (np.arange(len(curve.values)) + 0.5) / curve.rate
                    traces.append(build_line_trace(name, frame_centres, curve.values, get_colour(colour)))
            panels.append(Panel(f"{model}: {lane.label}", traces, truth=select_branch_truth(lane.branch, truth)))
    if not panels:
        raise InputError("The models have no output for this clip.")
    return build_figure(panels, x_axis)
