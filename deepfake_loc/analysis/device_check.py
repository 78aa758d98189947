"""Moving a detector to a GPU only if a trial window gives the same logits there as on the CPU.

PyTorch's MPS kernels have had bugs that give wrong numbers without an error, and its CUDA builds have no kernels for
older GPUs, which they still report as available.
"""

import copy
import logging

import numpy as np
import torch
from torch import Tensor

from deepfake_loc.analysis.windows import WINDOW_FRAMES
from deepfake_loc.models.detector import SAMPLES_PER_VIDEO_FRAME, Detector
from deepfake_loc.models.frontends.face_features import CROP_SIZE, FACE_FEATURE_EXTRACTORS

_MAX_MEAN_LOGIT_ERROR = 0.02
_PAPER_TRIAL_FRAMES = 25  # a whole window of the `paper` preset is too slow on the CPU
_MAX_TRIAL_FACE_VALUE = 60

_logger = logging.getLogger(__name__)


@torch.inference_mode()
def compute_trial_logits(detector: Detector, device: torch.device) -> Tensor:
    """Run `detector`, which is on `device`, on seeded noise, and return its frame logits as one vector on the CPU."""
    rng = torch.Generator().manual_seed(0)
    frame_count = WINDOW_FRAMES if detector.is_compact else _PAPER_TRIAL_FRAMES
    lengths = torch.tensor([frame_count], device=device)
    waveforms = torch.randn(1, frame_count * SAMPLES_PER_VIDEO_FRAME, generator=rng)
    waveforms = waveforms.to(device)
    audio_output = detector.forward_audio(waveforms, lengths)
    outputs = [audio_output.tracer, audio_output.stem]
    if detector.face:
        extract_features = FACE_FEATURE_EXTRACTORS[detector.config.preset]()
        template = torch.from_numpy(extract_features(np.zeros((CROP_SIZE, CROP_SIZE, 3), np.uint8)))
        shape = 1, frame_count, *template.shape
        faces = torch.randint(_MAX_TRIAL_FACE_VALUE, shape, generator=rng, dtype=template.dtype)
        outputs.append(detector.forward_video(faces.to(device), lengths).stem)
    logits = [output.frame_logits for output in outputs if output]
    logits += detector.forward_probes(waveforms, audio_output).values()
    return torch.cat([values.flatten().cpu() for values in logits])


def move_to_checked_device(detector: Detector, device: torch.device) -> tuple[Detector, torch.device]:
    """Return a copy of the CPU `detector` on `device`, and that device.

    If the trial window fails there or gives other logits, log a warning and return `detector` and the CPU.
    """
    cpu = torch.device("cpu")
    if device.type == "cpu":
        return detector, cpu
    try:
        moved_detector = copy.deepcopy(detector).to(device)
        logit_error = (compute_trial_logits(moved_detector, device) - compute_trial_logits(detector, cpu)).abs().mean()
    except RuntimeError as error:
        _logger.warning("Inference fails on %s, so the CPU is used: %s", device, error)
        return detector, cpu
    if logit_error < _MAX_MEAN_LOGIT_ERROR:
        return moved_detector, device
    message = "The logits on %s differ from the CPU's by %.3g on average (limit %g), so the CPU is used."
    _logger.warning(message, device, logit_error, _MAX_MEAN_LOGIT_ERROR)
    return detector, cpu
