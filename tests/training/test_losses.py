"""Each equation of both papers' losses, against a value computed by hand. Padding holds values that must not count."""

from math import log
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytest import approx

from deepfake_loc.training.losses import compute_focal_loss, compute_stem_losses, compute_tracer_losses
from deepfake_loc.training.recipe import RECIPES
from deepfake_loc.training.targets import compute_boundary_targets, compute_stem_targets

PAPER = RECIPES["paper"]
STEM_SPANS = np.array([[1.0, 3]])  # frames 1 and 2 of 4 are fake


def compute_example_stem_losses(direction_count=2):
    """Four frames and one of padding, L = 2, every probability 0.8 and every map cell 0.5."""
    output = SimpleNamespace(
        frame_logits=torch.full((2, 1, 5), 0.8).logit(),
        fine_logits=torch.full((2, 1, 3, 5), 0.8).logit(),
        boundary_map=torch.full((1, 2, 5), 0.5),
        distance=torch.tensor([[0.2, 0.49, 1.5, 0.4, 9]]),
    )
    losses = compute_stem_losses(output, [STEM_SPANS], torch.tensor([4]), PAPER, direction_count)
    return {name: loss.item() for name, loss in losses.items()}


def compute_example_tracer_losses(recipe, span=(0.5, 1.4)):
    """Four 20 ms frames and two of padding. The default span covers frame 1, and 80% of frame 2."""
    output = SimpleNamespace(
        frame_logits=torch.tensor([[0.1, 0.8, 0.6, 0.3, 0.9, 0.9]]).logit(),
        boundary_logits=torch.tensor([[0.5, 0.9, 0.7, 0.2, 0.9, 0.9]]).logit(),
        frame_features=torch.tensor([[[2.0, 0], [0, 3], [3, 4], [4, -3], [1, 1], [1, 1]]]),
    )
    losses = compute_tracer_losses(output, [np.array([span])], torch.tensor([2]), recipe)
    return {name: loss.item() for name, loss in losses.items()}


def test_compute_stem_losses_matches_hbmnet_eq_1_and_2():
    real_terms = 0.2**2 + 0.4**2
    fake_terms = (0.99 - 0.49) ** 2  # the distance of 1.5 is beyond the margin
    alpha = 0.1
    assert compute_example_stem_losses()["contrastive"] == approx(alpha * (real_terms + fake_terms) / 4)


def test_stem_targets_match_hbmnet_eq_4_and_the_ioa_labels():
    targets = compute_stem_targets(STEM_SPANS, 4, 2)
    assert targets.boundary_map == approx(np.array([[0, 1 / 2, 1 / 2, 0], [1 / 3, 1, 1 / 3, 0]]))
    assert targets.curves.tolist() == [[0.5, 1, 0.5, 0], [0, 0.5, 1, 0.5], [0, 1, 1, 0]]


def test_compute_stem_losses_matches_hbmnet_eq_5():
    squared_errors = [1 / 4, 0, 0, 1 / 4, 1 / 36, 1 / 4, 1 / 36]  # the last 2-frame cell runs past the clip
    assert compute_example_stem_losses()["map"] == approx(sum(squared_errors) / 7)


def test_compute_focal_loss_matches_hbmnet_eq_6():
    losses = compute_focal_loss(torch.tensor([0.8, 0.8]).logit(), torch.tensor([1.0, 0.0]), alpha=0.25, gamma=2)
    assert losses.tolist() == approx([-0.25 * 0.2**2 * log(0.8), -0.75 * 0.8**2 * log(0.2)], rel=1e-5)


@pytest.mark.parametrize("direction_count", [1, 2])
def test_compute_stem_losses_matches_hbmnet_eq_7(direction_count):
    positive = -(0.2**2) * log(0.8)
    negative = -(0.8**2) * log(0.2)
    half = -(0.5**2) * (log(0.8) + log(0.2)) / 2
    edge_curve = (0.9 * positive + 0.1 * negative + 2 * 0.5 * half) / 4
    content_curve = (2 * 0.5 * positive + 2 * 0.5 * negative) / 4
    losses = compute_example_stem_losses(direction_count)
    assert losses["fine"] == approx(direction_count * (2 * edge_curve + content_curve), rel=1e-5)
    assert losses["frame"] == approx(content_curve, rel=1e-5)


def test_compute_tracer_losses_matches_t3tracer_eq_13_with_binary_targets():
    assert compute_example_tracer_losses(PAPER)["frame"] == approx((0.1**2 + 0.2**2 + 0.4**2 + 0.3**2) / 4, rel=1e-5)


def test_compute_tracer_losses_matches_t3tracer_eq_14_and_17_with_binary_targets():
    losses = compute_example_tracer_losses(PAPER, span=(1, 2))  # one transition, between frames 1 and 2
    lambda_2 = 0.25
    assert losses["boundary"] == approx(lambda_2 * (0.5**2 + 0.1**2 + 0.3**2 + 0.2**2) / 4, rel=1e-5)


def test_compute_tracer_losses_matches_t3tracer_eq_15_to_17():
    same_class_terms = (1 - 0.8) ** 2 + (1 - 0.8) ** 2  # frames 0 and 3, and frames 1 and 2
    other_class_terms = (0.6 - 0.1) ** 2  # frames 0 and 2; the other similarities are below the margin
    lambda_3 = 0.1
    expected = lambda_3 * 2 * (same_class_terms + other_class_terms) / 16  # over ordered pairs
    assert compute_example_tracer_losses(PAPER)["pairs"] == approx(expected, rel=1e-5)


def test_compute_tracer_losses_smooths_targets_in_the_compact_preset():
    pairs = [(0.1, 0.01), (0.8, 0.99), (0.6, 0.794), (0.3, 0.01)]
    expected = -sum(target * log(score) + (1 - target) * log(1 - score) for score, target in pairs) / 4
    assert compute_example_tracer_losses(RECIPES["compact"])["frame"] == approx(expected, rel=1e-5)


def test_compute_boundary_targets_skips_the_ends_of_the_clip():
    targets = compute_boundary_targets(np.array([[0.0, 4], [8, 10]]), 10, 10)
    assert targets.tolist() == [0, 0, 0.5, 1, 1, 0.5, 0.5, 1, 1, 0.5]
