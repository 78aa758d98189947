import pytest
import torch

from deepfake_loc.models.muon import Muon
from deepfake_loc.training.optimization import compute_linear_lr_factor, compute_plateau_lr_factor


def test_compute_plateau_lr_factor_halves_after_three_epochs_without_a_new_minimum():
    losses = [3, 2, 2, 2.5, 2.1, 1, 1, 1, 1, 1]
    assert [compute_plateau_lr_factor(losses[:count]) for count in range(11)] == [1] * 5 + [0.5] * 4 + [0.25] * 2


def test_compute_linear_lr_factor_warms_up_holds_and_decays():
    factors = [compute_linear_lr_factor(step, 100) for step in (0, 9, 50, 75, 99)]
    assert factors == pytest.approx([0.1, 1, 1, 0.5, 0.02])


def test_muon_updates_a_kernel_as_torch_updates_the_flattened_matrix():
    torch.manual_seed(0)
    kernel, matrix = torch.zeros(6, 4, 3), torch.zeros(6, 12)
    optimizers = Muon([kernel], 0.1, 0.03), torch.optim.Muon([matrix], 0.1, 0.03, momentum=0.93)
    for _ in range(3):
        kernel.grad = torch.randn_like(kernel)
        matrix.grad = kernel.grad.flatten(1)
        for optimizer in optimizers:
            optimizer.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.05 * matrix.norm()  # torch iterates in bfloat16
