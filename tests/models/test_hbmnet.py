from dataclasses import replace

import numpy as np
import pytest
import torch

from deepfake_loc.intervals import soft_nms
from deepfake_loc.models.config import PRESETS
from deepfake_loc.models.detector import Detector
from deepfake_loc.models.hbmnet.cpg import BoundaryMatching, make_valid_cell_mask
from deepfake_loc.models.hbmnet.decode import score_cells, select_top_cells
from deepfake_loc.models.hbmnet.fpg import CONTENT_INDEX, END_INDEX, START_INDEX
from deepfake_loc.models.hbmnet.model import Stem
from deepfake_loc.models.layers import make_frame_mask
from deepfake_loc.training.targets import compute_stem_targets


def test_boundary_matching_equals_a_reference_loop():
    torch.manual_seed(0)
    channels, out_channels, durations, samples, frames = 3, 2, 7, 5, 13
    layer = BoundaryMatching(channels, out_channels, durations, samples)
    torch.nn.init.normal_(layer.bias)
    x = torch.randn(2, channels, frames)
    weight = layer.collapse.weight.detach().view(samples, out_channels, channels).numpy()
    centres = np.arange(-1, frames + 1) + 0.5
    expected = np.zeros((2, out_channels, durations, frames))
    for clip, row, start in np.ndindex(2, durations, frames):
        length = row + 1
        for point, time in enumerate(np.linspace(start - length / 2, start + 1.5 * length, samples)):
            feature = [np.interp(time, centres, np.pad(channel, 1)) for channel in x[clip].numpy()]
            expected[clip, :, row, start] += weight[point] @ feature
    np.testing.assert_allclose((layer(x) - layer.bias[:, None, None]).detach(), expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_score_cells_decodes_the_targets_to_their_spans(seed):
    rng = np.random.default_rng(seed)
    edges = np.cumsum(np.c_[rng.integers(3, 30, 3), rng.integers(1, 61, 3)]).reshape(3, 2)
    spans = edges - edges[0, 0] * (seed % 2)  # every other clip starts with a fake, and all end with one
    targets = compute_stem_targets(spans, spans[-1, 1], 60)
    cells, scores = select_top_cells(score_cells(targets.boundary_map, targets.curves), 300)
    indices, decayed_scores = soft_nms(cells, scores, 3)
    assert sorted(cells[indices].tolist()) == spans.tolist()
    np.testing.assert_allclose(decayed_scores, 1, atol=1e-5)


def test_targets_of_reversed_spans_are_reversed_with_start_and_end_swapped():
    spans = np.array([[3.25, 11.5], [20, 40]])
    forward, backward = (compute_stem_targets(x, 40, 60).curves for x in (spans, 40 - spans[:, ::-1]))
    np.testing.assert_allclose(backward[[END_INDEX, START_INDEX, CONTENT_INDEX], ::-1], forward)


@pytest.mark.parametrize("preset", PRESETS)
def test_forward_video_gives_reversed_curves_for_a_reversed_clip(preset):
    torch.manual_seed(0)
    detector = Detector(PRESETS[preset], ["hbmnet.visual"]).eval()
    faces = torch.randint(100, (1, 11, 32, 32, 15) if preset == "compact" else (1, 11, 112, 112), dtype=torch.int8)
    with torch.no_grad():
        forward, backward = (detector.forward_video(x, torch.tensor([11])).stem.curves for x in (faces, faces.flip(1)))
    torch.testing.assert_close(backward[:, [END_INDEX, START_INDEX, CONTENT_INDEX]].flip(-1), forward)
    assert not torch.allclose(backward.flip(-1), forward)


def test_make_valid_cell_mask_excludes_cells_past_the_end():
    assert make_valid_cell_mask(make_frame_mask(torch.tensor([3]), 4), 2).tolist() == [[[1, 1, 1, 0], [1, 1, 0, 0]]]


def test_score_cells_matches_equation_9():
    boundary_map = np.array([[0.5, 0.2, 0.1], [0.8, 0.4, 0.9]])
    curves = np.array([[0.9, 0.5, 0.1], [0.2, 0.6, 1.0], [0.4, 0.8, 0.2]])
    expected = [
        [0.5 * 0.9 * 0.2 * 0.4, 0.2 * 0.5 * 0.6 * 0.8, 0.1 * 0.1 * 1.0 * 0.2],
        [0.8 * 0.9 * 0.6 * 0.6, 0.4 * 0.5 * 1.0 * 0.5, 0],
    ]
    np.testing.assert_allclose(score_cells(boundary_map, curves), expected)


@pytest.mark.parametrize(("bidirectional", "expected"), [(True, 2**0.5 + 2), (False, 2**0.5)])
def test_stem_distance_counts_each_pass_once(bidirectional, expected):
    """Eq. 3, for features that are orthogonal in the forward pass and opposite in the backward pass."""
    config = replace(PRESETS["compact"].hbmnet, width=2, fusion="concatenation", bidirectional=bidirectional)
    audio = torch.tensor([[3.0, 0], [3, 0]])[..., None].expand(-1, -1, 4)
    visual = torch.tensor([[0.0, 5], [-5, 0]])[..., None].expand(-1, -1, 4)
    output = Stem(config, modality_count=2).eval()(audio, visual, mask=torch.ones(1, 1, 4))
    assert output.distance[0].tolist() == pytest.approx([expected] * 4)
