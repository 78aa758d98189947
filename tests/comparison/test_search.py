import numpy as np
from pytest import approx

from deepfake_loc.comparison.search import TimeScale, WindowSearch


def test_find_anchors_locates_a_distant_span_in_a_long_query():
    reference = np.random.default_rng(0).standard_normal((600 * 25, 8))
    source_frames = np.arange(300 * 25) + 20 * 25
    source_frames[100 * 25 : 103 * 25] += 400 * 25

    def compute_features(times, _):
        return reference[source_frames.take((times * 25).round().astype(int), mode="clip")]

    heartbeats = []
    anchors = WindowSearch(
        reference, 25, compute_features, lambda windows: windows, 300, lambda: heartbeats.append(1)
    ).find_anchors(TimeScale())
    moved, rest = np.abs(anchors.times - 101.5) < 1, np.abs(anchors.times - 101.5) > 2
    assert moved.sum() >= 5 and anchors.offsets[moved] == approx(420, abs=0.03)
    assert rest.sum() > 750 and anchors.offsets[rest] == approx(20, abs=0.03)
    assert heartbeats
