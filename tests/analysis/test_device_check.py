"""No GPU is needed: a simulated one runs the trial window on the CPU."""

import pytest
import torch

from deepfake_loc.analysis import device_check
from deepfake_loc.analysis.device_check import compute_trial_logits, move_to_checked_device
from deepfake_loc.models.detector import Detector
from tests.models.factories import build_detector

CPU = torch.device("cpu")
GPUS = [torch.device("cuda"), torch.device("mps")]


def simulate_gpu(monkeypatch, distort_logits):
    def compute_simulated_logits(detector, device):
        logits = compute_trial_logits(detector, CPU)
        return logits if device == CPU else distort_logits(logits)

    monkeypatch.setattr(Detector, "to", lambda detector, device: detector)
    monkeypatch.setattr(device_check, "compute_trial_logits", compute_simulated_logits)
    monkeypatch.setattr(device_check, "WINDOW_FRAMES", 16)


@pytest.mark.parametrize(("preset", "gpu"), [("compact", GPUS[0]), ("paper", GPUS[1])])
def test_move_to_checked_device_uses_a_gpu_that_gives_the_same_logits(preset, gpu, monkeypatch):
    simulate_gpu(monkeypatch, lambda logits: logits)
    detector = build_detector(preset).eval()
    moved_detector, device = move_to_checked_device(detector, gpu)
    assert device == gpu and moved_detector is not detector


@pytest.mark.parametrize("gpu", GPUS, ids=str)
@pytest.mark.parametrize("offset", [0.5, float("nan")])
def test_move_to_checked_device_falls_back_to_cpu_when_logits_differ(gpu, offset, monkeypatch, caplog):
    simulate_gpu(monkeypatch, lambda logits: logits + offset)
    detector = build_detector("compact").eval()
    assert move_to_checked_device(detector, gpu) == (detector, CPU)
    assert "differ from the CPU's" in caplog.text


@pytest.mark.parametrize("gpu", GPUS, ids=str)
def test_move_to_checked_device_falls_back_to_cpu_when_forward_fails(gpu, monkeypatch, caplog):
    def raise_kernel_error(logits):
        raise RuntimeError("no kernel image is available")

    simulate_gpu(monkeypatch, raise_kernel_error)
    detector = build_detector("compact").eval()
    assert move_to_checked_device(detector, gpu) == (detector, CPU)
    assert "no kernel image" in caplog.text
