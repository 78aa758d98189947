"""Checkpoints as earlier releases wrote them, and a compact summary of a result for comparison with a recorded one.

`checkpoint-VERSION.json` holds a release's checkpoint metadata, its tensor shapes, and what that release computed with
tensors drawn from a seed. Nothing here depends on the shipped weights.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from deepfake_loc.examples import EXAMPLES

EXAMPLE_PATHS = {example.path.name: example.path for example in EXAMPLES}
TOP_PROPOSAL_COUNT = 5
SAMPLES_PER_CURVE = 8


def read_release(version):
    return json.loads(Path(__file__).with_name(f"checkpoint-{version}.json").read_text())


def write_released_checkpoint(release, path):
    """Write the checkpoint that `release` describes to `path`, in that release's format, with seeded tensors."""
    rng, tensors = np.random.RandomState(0), {}
    for name, shape in release["shapes"].items():
        values = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]) if len(shape) > 1 else 100)
        is_norm_scale = len(shape) == 1 and name.endswith(("weight", "var"))
        tensors[name] = np.asarray(values + is_norm_scale, np.float32)
    safetensors.numpy.save_file(tensors, path, {"deepfake-loc": json.dumps(release["about"])})
    return path


def summarize_result(result):
    """Return the verdicts, segments, best proposals and a few values of each array of `result`, as flat JSON."""
    summary = {"verdict": result.verdict, "proposal_count": len(result.proposals)}
    summary |= {f"{track} verdict": report.verdict for track, report in result.tracks.items()}
    for kind, segments in (("segment", result.segments), ("proposal", result.proposals[:TOP_PROPOSAL_COUNT])):
        for index, segment in enumerate(segments):
            summary[f"{kind} {index} on {segment.track}"] = [segment.start, segment.end, round(segment.score, 4)]
    for name, curve in (result.scores | result.curves | result.maps).items():
        if curve:
            values = curve.values[np.isfinite(curve.values)].astype(float)
            samples = values[np.linspace(0, len(values) - 1, SAMPLES_PER_CURVE).astype(int)]
            summary[name] = [len(values), *np.round([values.mean(), *samples], 4).tolist()]
    return summary


def assert_summary_matches(result, expected):
    """The tolerance allows for the rounding of other CPUs."""
    actual = summarize_result(result)
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        assert actual[key] == pytest.approx(value, abs=5e-3), key
