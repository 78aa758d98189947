import numpy as np
import pytest

from deepfake_loc.intervals import compute_elementwise_iou, compute_iou, compute_pairwise_iou, soft_nms


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [((0, 2), (1, 4), 0.25), ((0, 2), (0, 1), 0.5), ((0, 1), (1, 2), 0), ((0, 1), (3, 4), 0), ((1, 1), (1, 1), 0)],
)
def test_compute_iou_is_exact(first, second, expected):
    assert compute_iou(first, second) == compute_elementwise_iou(np.array(first), np.array(second)) == expected


def test_compute_pairwise_iou_matches_the_scalar_function():
    spans = np.sort(np.random.default_rng(0).integers(12, size=(30, 2)))
    expected = [[compute_iou(first, second) for second in spans[:7]] for first in spans]
    np.testing.assert_array_equal(compute_pairwise_iou(spans, spans[:7]), expected)
    assert compute_pairwise_iou(spans, spans[:0]).shape == (30, 0)


def test_soft_nms_decays_overlapping_spans_and_keeps_the_last_one():
    indices, scores = soft_nms(np.array([[0, 200], [0, 100], [300, 310]]), np.array([0.9, 0.8, 0.6]), 10)
    assert indices.tolist() == [0, 2, 1]
    np.testing.assert_allclose(scores, [0.9, 0.6, 0.8 * np.exp(-0.25 / 0.72)])
