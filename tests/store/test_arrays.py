import numpy as np
import pytest

from deepfake_loc.store.arrays import ArrayStore, max_pool_range
from deepfake_loc.timeline import Curve


def test_append_aligns_chunks_by_start_time(tmp_path):
    arrays = ArrayStore(tmp_path)
    for start, values in [(1, [1, 2]), (2.5, [3, 4]), (3, [9, 5])]:
        arrays.append("score", Curve(2, np.array([values, values], np.float32), start))
    curve = arrays.read("score")
    assert (curve.rate, curve.start) == (2, 1)
    np.testing.assert_array_equal(curve.values, [[1, 2, np.nan, 3, 4, 5]] * 2)


def test_read_ignores_partly_written_frame(tmp_path):
    ArrayStore(tmp_path).write("map", Curve(25, np.ones((60, 3), np.float16)))
    with (tmp_path / "map").open("ab") as file:
        file.write(bytes(7))
    assert ArrayStore(tmp_path).read("map").values.shape == (60, 3)


def test_read_rejects_name_outside_directory(tmp_path):
    ArrayStore(tmp_path).write("other", Curve(1, np.ones(1)))
    (tmp_path / "inner").mkdir()
    assert ArrayStore(tmp_path / "inner").read("../other") is None


@pytest.mark.parametrize(("start", "end"), [(0, 3600), (1700.3, 1811), (1739.9, 1740.1)])
def test_max_pooling_keeps_single_frame_peak_at_its_time(start, end):
    values = np.full(180_000, 0.1, np.float32)
    values[86_999:87_002] = np.nan, 1, np.nan
    curve = max_pool_range(Curve(50, values), start, end, 500)
    assert curve.start <= start and curve.end >= end
    assert curve.values.size <= 502
    assert curve.between(1740, 1740.02).values.tolist() == [1]
    assert (curve.values == 1).sum() == 1


def test_max_pooling_keeps_nan_and_is_empty_outside_curve():
    curve = Curve(1, np.array([np.nan] * 4 + [1] * 3), start=10)
    np.testing.assert_array_equal(max_pool_range(curve, 0, 99, 2).values, [np.nan, 1])
    assert max_pool_range(curve, 50, 60, 2).values.size == max_pool_range(curve, 0, 5, 2).values.size == 0


@pytest.mark.parametrize("frame_count", [1, 3, 16, 17, 31, 100])
def test_max_pooling_of_stored_map_matches_naive_maximum(tmp_path, frame_count):
    values = np.random.default_rng(frame_count).integers(0, 256, (3, frame_count), np.uint8)
    ArrayStore(tmp_path).write("map", Curve(1, values))
    curve = max_pool_range(ArrayStore(tmp_path).read("map"), 0, frame_count, 2)
    pool_size = round(1 / curve.rate)
    expected = [values[:, offset : offset + pool_size].max(1).tolist() for offset in range(0, frame_count, pool_size)]
    assert curve.values.T.tolist() == expected
