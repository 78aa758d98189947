"""Detectors of both presets with random weights, and inputs for them."""

from dataclasses import replace

import torch

from deepfake_loc.models.config import PRESETS
from deepfake_loc.models.detector import PARTS, Detector

# XLS-R's architecture at a small size. Everything after the encoder has its published size.
SMALL_ENCODER_CONFIG = {
    "model_type": "wav2vec2",
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "conv_dim": [16] * 7,
    "feat_extract_norm": "layer",
    "do_stable_layer_norm": True,
    "apply_spec_augment": False,
    "mask_time_prob": 0.0,
    "layerdrop": 0.0,
}


def build_detector(preset, parts=PARTS, is_narrow=False):
    """Return a seeded, untrained detector of `preset` with `parts`. `is_narrow` gives it the `compact` widths."""
    config = PRESETS[preset]
    if is_narrow:
        narrow = PRESETS["compact"]  # HBMNet's width must equal that of its audio front end
        config = replace(narrow, preset=preset, hbmnet=replace(narrow.hbmnet, width=config.hbmnet.width))
    if preset == "paper":
        config = replace(config, t3tracer=replace(config.t3tracer, encoder_config=SMALL_ENCODER_CONFIG))
    torch.manual_seed(0)
    return Detector(config, parts)


def make_random_faces(preset, batch_size, frame_count):
    """Return random face features of the shape and type that the visual front end of `preset` takes."""
    if preset == "compact":
        return torch.randint(-60, 60, (batch_size, frame_count, 32, 32, 15), dtype=torch.int8)
    return torch.randint(255, (batch_size, frame_count, 112, 112), dtype=torch.uint8)
