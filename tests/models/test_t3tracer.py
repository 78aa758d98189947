"""T3-Tracer's equations on inputs small enough to compute by hand."""

import math
from dataclasses import replace

import pytest
import torch

from deepfake_loc.models.config import T3TracerConfig
from deepfake_loc.models.t3tracer.fa_fam import CoreAggregation
from deepfake_loc.models.t3tracer.prn import decode_offsets, encode_offsets
from deepfake_loc.models.t3tracer.smdam import SMDAM, LocalAttention

CONFIG = T3TracerConfig(width=2, cores=1, core_width=1, scales=(3,))
LN2, LN3 = math.log(2), math.log(3)


def set_parameters(module, values):
    """Set the parameters of `module` that `values` names, and zero the others."""
    state = {name: torch.zeros_like(parameter) for name, parameter in module.state_dict().items()}
    module.load_state_dict(state | {name: torch.tensor(value, dtype=torch.float32) for name, value in values.items()})
    return module.eval()


def build_core_aggregation():
    """Each unit u has the gate 1/2 and the candidate u / 2 + 10, and becomes u + (2u + 3 * core).

    Every GELU gets an input of 10 or more, for which it is the identity.
    """
    values = {
        "project.0.weight": [[1]],
        "project.0.bias": [10],
        "project.2.weight": [[1]],
        "unit_projection.weight": [[2]],
        "core_projection.weight": [[3]],
        "out.1.weight": [[1]],
    }
    return set_parameters(CoreAggregation(1, CONFIG), values)


def test_core_aggregation_matches_equations_1_to_3():
    output = build_core_aggregation()(torch.tensor([[0], [2 * LN3]]))
    core = 1 / 4 * 10 + 3 / 4 * (10 + LN3)  # the softmax of the candidates 10 and 10 + ln 3 is (1/4, 3/4)
    assert output[:, 0].tolist() == pytest.approx([3 * core, 3 * 2 * LN3 + 3 * core])


def test_core_aggregation_samples_one_unit_by_its_softmax_weight_in_training():
    torch.manual_seed(0)
    cores = build_core_aggregation().train()(torch.tensor([[0], [2 * LN3]]).expand(4000, 2, 1))[:, 0, 0] / 3
    assert cores.unique().tolist() == pytest.approx([10, 10 + LN3])
    assert (cores > 10.5).float().mean().item() == pytest.approx(3 / 4, abs=0.03)


def test_local_attention_matches_equation_7_and_ignores_padding():
    """With query 1, keys x ln 2 and values x, frame j gets the weight 2^x[j], times 3 for the next frame."""
    values = {"project.weight": [[0], [LN2], [1]], "project.bias": [1, 0, 0], "position_bias": [0, 0, LN3]}
    attention = set_parameters(LocalAttention(1, 3), values)
    output = attention(torch.tensor([[[0.0], [1], [2], [9]]]), torch.tensor([[[1.0, 1, 1, 0]]]))
    expected = [
        0 + (1 * 0 + 6 * 1) / (1 + 6),
        1 + (1 * 0 + 2 * 1 + 12 * 2) / (1 + 2 + 12),
        2 + (2 * 1 + 4 * 2) / (2 + 4),
    ]
    assert output[0, :3, 0].tolist() == pytest.approx(expected)


def test_local_attention_divides_by_the_square_root_of_the_width():
    projection = torch.cat([torch.eye(4)] * 3).tolist()
    attention = set_parameters(LocalAttention(4, 3), {"project.weight": projection})
    output = attention(torch.tensor([[[1.0, 1, 1, 1], [0, 0, 0, 0]]]), torch.ones(1, 1, 2))
    assert output[0, 0].tolist() == pytest.approx([1 + math.e**2 / (math.e**2 + 1)] * 4)


@pytest.mark.parametrize(
    ("branches", "expected"),
    [
        ("frames", [1 + 5 / 2, 4 + 15 / 3, 10 + 14 / 2]),
        ("differences", [3 + 9 / 2, 6 + 9 / 3, 0 + 6 / 2]),
        ("both", [3.5 / 4 + 7.5 * 3 / 4, 9 / 4 + 9 * 3 / 4, 17 / 4 + 3 * 3 / 4]),
    ],
)
def test_smdam_matches_equations_8_and_9(branches, expected):
    """The frames 1, 4, 10 have the differences 3, 6, 0. Attention is uniform, and the gate is 3/4."""
    smdam = SMDAM(replace(CONFIG, branches=branches))
    values_only = [[0, 0]] * 4 + [[1, 0], [0, 1]]
    values = {name: values_only for name in smdam.state_dict() if name.endswith("project.weight")}
    if branches == "both":
        values["scales.0.gate.bias"] = [LN3, LN3]
    output = set_parameters(smdam, values)(torch.tensor([[[1.0, 0], [4, 0], [10, 0]]]), torch.ones(1, 1, 3))
    assert output[0, 0, :, 0].tolist() == pytest.approx(expected)


def test_decode_offsets_inverts_encode_offsets():
    proposals, targets = torch.tensor([[10.0, 30], [0, 5]]), torch.tensor([[14.0, 24], [1, 11]])
    offsets = encode_offsets(proposals, targets)
    torch.testing.assert_close(offsets, torch.tensor([[0.2, -LN2], [0.2, LN2]]))
    torch.testing.assert_close(decode_offsets(proposals, offsets), targets)
