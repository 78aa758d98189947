import numpy as np
import pytest

from deepfake_loc.analysis.windows import OVERLAP_FRAMES, WINDOW_FRAMES, OverlapAddBuffer, read_windows
from deepfake_loc.intervals import find_runs
from deepfake_loc.synthesis.writing import Codec, write_clip
from deepfake_loc.timeline import Curve


@pytest.mark.parametrize(
    "samples", [100, 640 * WINDOW_FRAMES, 640 * WINDOW_FRAMES + 1, 640 * (2 * WINDOW_FRAMES - OVERLAP_FRAMES), 500_003]
)
def test_read_windows_and_overlap_add_reconstruct_the_waveform(samples, tmp_path):
    waveform = np.random.default_rng(0).uniform(-0.5, 0.5, samples).astype(np.float32)
    write_clip(tmp_path / "clip.wav", waveform, Codec("pcm_f32le", ".wav", 16_000))
    buffer, covered_count = OverlapAddBuffer(), 0
    for window in read_windows(tmp_path / "clip.wav", None):
        assert not covered_count or covered_count - window.start_frame >= OVERLAP_FRAMES
        buffer.add_chunk(640 * window.start_frame, np.concatenate([frame.samples for frame in window.frames]))
        covered_count += window.new_frame_count
    assert covered_count == -(-samples // 640)
    np.testing.assert_array_equal(buffer.get_values(), waveform)


def test_overlap_add_buffer_cross_fades_and_replaces_nan():
    buffer = OverlapAddBuffer()
    buffer.add_chunk(10, np.array([0, 0, 0, 0, np.nan]))
    buffer.add_chunk(11, np.full(5, 8.0))
    assert (buffer.start, buffer.get_values().tolist()) == (10, [0, 1, 3, 5, 8, 8])


@pytest.mark.parametrize("seed", range(20))
def test_curve_between_frame_edges_holds_exactly_those_frames(seed):
    rng = np.random.default_rng(seed)
    rate, offset = rng.choice([25, 50]), int(rng.integers(10**6))
    first, last = sorted(rng.integers(0, 500, 2))
    part = Curve(rate, np.arange(500), offset / rate).between((offset + first) / rate, (offset + last) / rate)
    assert part.values.tolist() == list(range(first, last))
    assert part.end == pytest.approx((offset + last) / rate)


def test_find_runs_includes_runs_at_both_ends():
    assert find_runs(np.array([1, 1, 0, 1, 0, 0, 1], bool)) == [(0, 2), (3, 4), (6, 7)]
