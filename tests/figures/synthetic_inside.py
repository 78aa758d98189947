"""Synthetic intermediate outputs for tests of figures and routes."""

import numpy as np

from deepfake_loc.analysis.inside import Inside
from deepfake_loc.intervals import compute_iou_map
from deepfake_loc.models.hbmnet.decode import score_cells
from deepfake_loc.timeline import Curve, segments_to_rows


def build_synthetic_inside(duration, fakes, seed=0):
    """Return an `Inside` of `duration` seconds that scores high on the segments `fakes`, with noise elsewhere."""
    rng = np.random.default_rng(seed)
    frame_count = round(duration * 25)
    rows = segments_to_rows(fakes)
    spans = (rows[:, 1:] * 25).round().astype(int)
    confidence = np.fmax(compute_iou_map(spans, 60, frame_count), rng.random((60, frame_count), np.float32) / 5)
    confidence[np.arange(60)[:, None] + np.arange(frame_count) >= frame_count] = np.nan
    parts = rng.uniform(0.1, 0.4, (4, frame_count)).astype(np.float32)
    for first, end in spans:
        parts[0, first], parts[1, end - 1], parts[2:, first:end] = 0.9, 0.8, 0.7
    maps = {"": confidence.astype(np.float16), ".scored": score_cells(confidence, parts[:3]).astype(np.float16)}
    curves = {".best": np.fmax.reduce(maps[".scored"]).astype(np.float32), ".distance": 3 * parts[3]}
    for direction, scale in ("", 1), (".forward", 1.1), (".backward", 1 / 1.1):
        curves |= {
            f".{name}{direction}": scale * parts[n] for n, name in enumerate(("start", "end", "content", "frame"))
        }
    tracer = {f"t3tracer.{name}": Curve(50, parts[3].repeat(2)) for name in ("frame", "boundary", "boundary.3")}
    return Inside(
        {"name": "clip.wav", "duration": duration},
        {f"hbmnet.fused{name}": Curve(25, values) for name, values in curves.items()} | tracer,
        {f"hbmnet.fused{name}": Curve(25, values) for name, values in maps.items()},
        {"t3tracer.coarse": rows + np.array([-0.3, -0.1, 0.1]), "t3tracer.refined": rows},
    )
