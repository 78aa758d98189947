"""The intermediate outputs of the shipped weights on a real clip, and the decoding of random maps."""

from dataclasses import replace

import numpy as np
import pytest

from deepfake_loc import InputError, analyze
from deepfake_loc.analysis.inside import Decoding, Inside
from deepfake_loc.analysis.inspector import look_inside
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.intervals import compute_iou_map, compute_pairwise_iou, soft_nms
from deepfake_loc.models.checkpoint import Checkpoint
from deepfake_loc.models.hbmnet.decode import score_cells, select_top_cells
from deepfake_loc.timeline import Curve, segments_to_rows

EXAMPLE_PATHS = {example.path.name: example.path for example in EXAMPLES}


@pytest.fixture(scope="module")
def inside():
    return look_inside(EXAMPLE_PATHS["statement-both.mp4"])


def test_look_inside_outputs_satisfy_the_papers_equations(inside):
    curves = {name: curve.values for name, curve in inside.curves.items()}
    for part in ("start", "end", "content"):  # eq. 8
        forward, backward = (curves[f"hbmnet.audio.{part}.{direction}"] for direction in ("forward", "backward"))
        assert np.nanmax(np.abs(forward - backward)) > 1e-3
        np.testing.assert_allclose(curves[f"hbmnet.audio.{part}"], np.sqrt(forward * backward), atol=1e-5)
    for branch in inside.branches:  # eq. 9
        start, end, content = (curves[f"hbmnet.{branch}.{part}"] for part in ("start", "end", "content"))
        before, after = (inside.maps[f"hbmnet.{branch}{stage}"].values for stage in ("", ".scored"))
        row, first = np.unravel_index(np.nanargmax(after), after.shape)
        product = before[row, first] * start[first] * end[first + row] * content[first : first + row + 1].mean()
        assert after[row, first] == pytest.approx(product, rel=2e-3)
    scales = np.array([curves[f"t3tracer.boundary.{width}"] for width in (3, 5, 7)], float)
    np.testing.assert_allclose(1 / (1 + (1 / scales - 1).prod(0) ** (1 / 3)), curves["t3tracer.boundary"], atol=1e-4)
    assert 0 < np.nanmin(curves["hbmnet.fused.distance"]) < np.nanmax(curves["hbmnet.fused.distance"]) <= 4
    before, after = inside.spans["t3tracer.coarse"], inside.spans["t3tracer.refined"]
    assert (before != after).any() and np.diag(compute_pairwise_iou(before[:, 1:], after[:, 1:])).min() > 0


def test_look_inside_gives_simultaneous_faces_separate_branches(inside):
    assert inside.branches == ["audio", "visual", "fused", "visual2", "fused2"]
    first, second = (inside.curves[f"hbmnet.{branch}.face"].values for branch in ("visual", "visual2"))
    assert np.isfinite(first + second).any() and not (first == second).any()
    with pytest.raises(InputError, match="visual3 branch did not run"):
        inside.hbmnet_proposals("visual3")


def test_save_stores_time_bases_and_round_trips(inside, tmp_path):
    inside.save(path := tmp_path / "inside.npz")
    with np.load(path) as saved:
        assert saved["time/curves/t3tracer.boundary.5"].tolist() == [50, 0]
        assert saved["time/maps/hbmnet.fused.scored"].tolist() == [25, 0]
        assert saved["maps/hbmnet.fused.scored"].shape == (60, round(25 * inside.duration))
    loaded = Inside.load(path)
    assert loaded.about == inside.about and loaded.curves.keys() == inside.curves.keys()
    np.testing.assert_array_equal(loaded.hbmnet_proposals(), inside.hbmnet_proposals())
    np.testing.assert_array_equal(loaded.tracer_proposals(), inside.tracer_proposals())
    np.savez(path, other=np.zeros(1))
    with pytest.raises(InputError, match="not saved by looking inside"):
        Inside.load(path)


def test_look_inside_matches_analyze_and_has_no_findings_without_calibration(tmp_path):
    path = EXAMPLE_PATHS["reading-voice.flac"]
    analysis, inside = analyze(path), look_inside(path)
    np.testing.assert_array_equal(inside.spans["proposals"], segments_to_rows(analysis.proposals))
    for name, curve in analysis.curves.items():
        examined = np.isfinite(curve.values)
        np.testing.assert_array_equal(inside.curves[name].values[examined], curve.values[examined])
    assert not any(name.endswith("forward") for name in analysis.curves)
    replace(Checkpoint.load(), calibration={}).save(tmp_path / "weights.safetensors")
    raw = look_inside(path, weights=tmp_path)
    assert raw.curves.keys() == inside.curves.keys() and not raw.spans.keys() & {"findings", "proposals"}


def build_random_inside(rng, frame_count):
    """Return an `Inside` with a random map and random PRN spans, and the map's cells as rows."""
    scored = score_cells(rng.random((12, frame_count), np.float32), rng.random((3, frame_count), np.float32))
    maps = {"hbmnet.audio": Curve(25, scored), "hbmnet.audio.scored": Curve(25, scored)}
    starts = rng.uniform(0, frame_count / 25, frame_count // 2)
    refined = np.c_[rng.random(len(starts)), starts, starts + rng.uniform(0.2, 4, len(starts))]
    curves = {"hbmnet.audio.best": Curve(25, scored.max(0))}
    spans, scores = select_top_cells(scored, scored.size)
    return Inside({"duration": frame_count / 25}, curves, maps, {"t3tracer.refined": refined}), np.c_[
        scores, spans / 25
    ]


def decode_all(rows, decoding):
    """Soft-NMS over all `rows`, with no limit on candidates."""
    indices, scores = soft_nms(rows[:, 1:], rows[:, 0], decoding.keep, decoding.sigma, decoding.above)
    return np.c_[scores, rows[indices, 1:]][scores >= decoding.threshold]


@pytest.mark.parametrize("seed", range(8))
def test_hbmnet_proposals_are_the_best_of_soft_nms_over_the_whole_map(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    inside, cells = build_random_inside(rng, 400)
    decoding = Decoding(rng.uniform(0, 0.3), rng.uniform(0.05, 2), rng.random(), keep=40)
    expected = decode_all(cells, decoding)
    np.testing.assert_allclose(inside.hbmnet_proposals(decoding=decoding), expected)
    monkeypatch.setattr("deepfake_loc.analysis.inside.MAX_CANDIDATES", 150)
    lowest_candidate_score = np.sort(cells[:, 0])[-150]
    expected = expected[expected[:, 0] >= lowest_candidate_score]
    np.testing.assert_allclose(inside.hbmnet_proposals(decoding=decoding), expected)


@pytest.mark.parametrize("model", ["hbmnet", "tracer"])
@pytest.mark.parametrize("seed", range(4))
def test_proposal_scores_do_not_depend_on_the_range(model, seed):
    rng = np.random.default_rng(seed)
    inside, cells = build_random_inside(rng, 1000)
    decoding = Decoding(threshold=0.1, sigma=rng.uniform(0.1, 1))
    candidates = cells if model == "hbmnet" else inside.spans["t3tracer.refined"]
    expected = decode_all(candidates[candidates[:, 0] >= 0.1], replace(decoding, keep=1000))
    row_count = 0
    for start in rng.uniform(0, 36, 10):
        end = start + rng.uniform(0.2, 4)
        rows = getattr(inside, f"{model}_proposals")(decoding=decoding, start=start, end=end)
        expected_in_range = expected[(expected[:, 2] >= start) & (expected[:, 1] <= end)]
        np.testing.assert_allclose(rows, expected_in_range[: len(rows)])
        row_count += len(rows)
    assert row_count > 20


def test_tracer_proposals_are_decayed_by_a_chain_of_rivals_outside_the_range():
    starts = np.arange(60.0)  # each span overlaps its neighbours, and the best is the first
    refined = np.c_[0.9 - starts / 1000, starts, starts + 2]
    inside = Inside({"duration": 62}, {}, {}, {"t3tracer.refined": refined})
    expected = inside.tracer_proposals()
    for start in 40.5, 41.5:
        rows = inside.tracer_proposals(start=start, end=start)
        np.testing.assert_allclose(rows, expected[(expected[:, 1] < start) & (expected[:, 2] > start)])


@pytest.mark.parametrize("seed", range(8))
def test_compute_iou_map_gives_each_cell_its_best_iou(seed):
    spans = np.sort(np.random.default_rng(seed).uniform(-30, 130, (seed % 4, 2)))
    starts, lengths = np.meshgrid(np.arange(100), np.arange(1, 13))
    expected = compute_pairwise_iou(np.stack([starts, starts + lengths], -1), spans).max(-1, initial=0)
    np.testing.assert_allclose(compute_iou_map(spans, 12, 100), expected, atol=1e-6)
