"""Each switch of the papers' ablation tables."""

from dataclasses import fields, replace

import pytest
import torch

from deepfake_loc import InputError
from deepfake_loc.models.config import PRESETS, HBMNetConfig
from deepfake_loc.models.hbmnet.model import Stem
from deepfake_loc.models.layers import make_frame_mask
from deepfake_loc.models.t3tracer.model import T3Tracer

COMPACT = PRESETS["compact"]
MASK = make_frame_mask(torch.tensor([12, 9]), 12)
HBMNET_SWITCHES = [{"fusion": "concatenation"}, *({name: False} for name in ("cpg", "fpg", "content", "bidirectional"))]
TRACER_SWITCHES = [
    *({name: False} for name in ("ffa", "afa", "smdam", "anomaly_gate", "gated_fusion")),
    *({"branches": name} for name in ("frames", "differences")),
    {"cores": 1},
]


def run_stem(**switches):
    torch.manual_seed(0)
    model = Stem(replace(COMPACT.hbmnet, **switches), 2).eval()
    inputs = torch.randn(2, 4, COMPACT.hbmnet.width, 12, generator=torch.Generator().manual_seed(1))
    return model, model(*inputs, mask=MASK)


def run_tracer(**switches):
    model = T3Tracer(10, replace(COMPACT.t3tracer, **switches)).eval()
    return model, model(torch.randn(2, 10, 12), MASK)


def count_parameters(model):
    return sum(parameter.numel() for name, parameter in model.named_parameters() if "refiner" not in name)


@pytest.mark.parametrize(
    ("run_model", "switches"), [(run_stem, s) for s in HBMNET_SWITCHES] + [(run_tracer, s) for s in TRACER_SWITCHES]
)
def test_switch_removes_its_parameters_and_keeps_output_shapes(run_model, switches):
    (baseline, expected), (model, output) = run_model(), run_model(**switches)
    tensors = [getattr(output, field.name) for field in fields(output)]
    expected_shapes = [getattr(expected, field.name).shape for field in fields(expected)]
    assert [tensor.shape for tensor in tensors] == expected_shapes
    assert count_parameters(model) < count_parameters(baseline) or set(switches) <= {"content", "bidirectional"}
    sum(x.sum() for x in tensors).backward()
    assert [name for name, p in model.named_parameters() if p.grad is None and "refiner" not in name] == []


def test_stem_gives_constant_scores_for_disabled_outputs():
    baseline = run_stem()[1]
    assert run_stem(content=False)[1].curves[:, 2].unique().tolist() == [0.5]
    coarse, fine = run_stem(inference="cpg")[1], run_stem(inference="fpg")[1]
    assert coarse.curves.unique().tolist() == [0.5] and coarse.boundary_map.equal(baseline.boundary_map)
    assert fine.boundary_map.unique().tolist() == [0, 0.5] and fine.curves.equal(baseline.curves)
    forward_only = run_stem(bidirectional=False)[1].fine_logits
    torch.testing.assert_close(forward_only, baseline.fine_logits[:1].expand_as(forward_only))


@pytest.mark.parametrize("switches", [{"cpg": False, "fpg": False}, {"fpg": False, "inference": "fpg"}])
def test_hbmnet_config_requires_a_proposal_generator(switches):
    with pytest.raises(InputError, match="nothing that proposes"):
        HBMNetConfig(**switches)
