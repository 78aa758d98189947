"""Pretraining of the compact preset's pitch front end, on pairs of genuine and regenerated speech."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import trange

from deepfake_loc.errors import InputError
from deepfake_loc.models.checkpoint import WEIGHTS_FILE_NAME, Checkpoint
from deepfake_loc.models.config import PRESETS
from deepfake_loc.models.detector import AUDIO_UPSAMPLE_FACTOR, SAMPLES_PER_VIDEO_FRAME, select_device
from deepfake_loc.models.frontends.compact import PitchFrontend
from deepfake_loc.models.frontends.spectral_features import SpeechFeatures
from deepfake_loc.training.initialization import PITCH_FRONTEND_PREFIX
from deepfake_loc.training.optimization import CombinedOptimizer, compute_linear_lr_factor
from deepfake_loc.training.recipe import Recipe
from deepfake_loc.training.run_directory import ResumeFile

_RECIPE = Recipe(batch=12, learning_rate=3e-3, muon_rate=0.01, weight_decay=0.03)
_ADAM_WEIGHT_DECAY = 0.01
_SAVE_INTERVAL_STEPS = 100

_SAMPLES_PER_AUDIO_FRAME = SAMPLES_PER_VIDEO_FRAME // AUDIO_UPSAMPLE_FACTOR
_INT16_FULL_SCALE = 2**15
_LOUDNESS_WINDOW_FRAMES = 3
_LOGIT_WINDOW_FRAMES = 9
_LOUDNESS_GAIN = 5  # a frame has full weight from a fifth of the excerpt's peak RMS
_MIN_FRAME_WEIGHT = 0.02


def _compute_moving_mean(values: Tensor, window_frames: int) -> Tensor:
    """Return the centred, zero-padded mean of 4D `values` over `window_frames` along the last axis."""
    return F.avg_pool2d(values, (1, window_frames), stride=1, padding=(0, window_frames // 2))


def compute_pair_loss(logits: Tensor, waveforms: Tensor) -> Tensor:
    """Return the BCE of each version plus a ranking loss between the two, with frames weighted by loudness.

    Args:
        logits: (pairs, 2, branches, frames at 50 per second), the genuine version first.
        waveforms: (pairs, 2, samples), in the same order.
    """
    power = waveforms.unflatten(2, (-1, _SAMPLES_PER_AUDIO_FRAME)).square().mean(3)[:, :, None]
    rms = _compute_moving_mean(power, _LOUDNESS_WINDOW_FRAMES).sqrt()
    weights = (_LOUDNESS_GAIN * rms / (rms.amax(3, keepdim=True) + 1e-9)).clamp(max=1) + _MIN_FRAME_WEIGHT
    weighted_logits = _compute_moving_mean(logits * weights, _LOGIT_WINDOW_FRAMES)
    genuine_logits, fake_logits = (weighted_logits / _compute_moving_mean(weights, _LOGIT_WINDOW_FRAMES)).unbind(1)
    classification_losses = (F.softplus(genuine_logits) + F.softplus(-fake_logits)) / 2
    ranking_losses = F.softplus(genuine_logits - fake_logits)
    pair_weights = weights.amin(1)
    return ((classification_losses + ranking_losses) * pair_weights).sum() / pair_weights.sum()


def _sample_pairs(shards: Sequence[np.ndarray], rng: np.random.Generator) -> Tensor:
    """Draw a (batch, 2, samples) float batch from int16 `shards` of pairs, with random polarity and frame offset."""
    pairs = np.stack([rng.choice(shards[index]) for index in rng.integers(len(shards), size=_RECIPE.batch)])
    offset = rng.integers(SAMPLES_PER_VIDEO_FRAME)
    polarities = rng.choice([-1, 1], (_RECIPE.batch, 1, 1))
    cropped = pairs[..., offset : offset - SAMPLES_PER_VIDEO_FRAME]
    return torch.from_numpy(cropped * polarities / _INT16_FULL_SCALE).float()


def pretrain(
    data_paths: Sequence[Path], output_directory: Path, total_steps: int, device_name: str | None = None, seed: int = 0
) -> Path:
    """Start or resume pretraining in `output_directory`, and return the path of a checkpoint for `train --init`.

    `data_paths` are directories that `forge --pairs` wrote.
    """
    shard_paths = [path for directory in data_paths for path in sorted(directory.glob("pairs/[0-9]*.npy"))]
    if not shard_paths:
        names = ", ".join(map(str, data_paths))
        raise InputError(f"{names} holds no pairs. Make some with deepfake-loc forge --pairs.")
    if total_steps < 1:
        raise InputError(f"--steps must be 1 or more, not {total_steps}.")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}.")
    shards = [np.load(path, mmap_mode="r") for path in shard_paths]
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    device = select_device(device_name)
    frontend = PitchFrontend().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = CombinedOptimizer(frontend, _RECIPE, _ADAM_WEIGHT_DECAY)

    resume_file = ResumeFile(output_directory / "pretraining.pt")
    first_step = 0
    if saved_state := resume_file.read():
        resume_file.restore(saved_state, frontend, optimizer)
        first_step = saved_state["step"]

    weights_path = output_directory / WEIGHTS_FILE_NAME
    progress = trange(first_step, total_steps, desc="pretraining", initial=first_step, total=total_steps, mininterval=1)
    for step in progress:
        waveforms = _sample_pairs(shards, np.random.default_rng([seed, step])).to(device)
        logits = frontend.classifiers(frontend(SpeechFeatures.from_waveforms(waveforms.flatten(0, 1))))
        loss = compute_pair_loss(logits.unflatten(0, (-1, 2)), waveforms)
        frontend.zero_grad()
        loss.backward()
        optimizer.step(compute_linear_lr_factor(step, total_steps))
        progress.set_postfix(loss=loss.item(), refresh=False)
        completed_steps = step + 1
        if completed_steps % _SAVE_INTERVAL_STEPS == 0 or completed_steps == total_steps:
            run = {"parts": ["pitch views"], "steps": completed_steps, "seed": seed, "pairs": sum(map(len, shards))}
            tensors = frontend.state_dict(prefix=PITCH_FRONTEND_PREFIX)
            Checkpoint(PRESETS["compact"], tensors, {}, history=[run]).save(weights_path)
            resume_file.save(completed_steps, frontend, optimizer)
    return weights_path
