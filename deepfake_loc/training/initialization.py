"""The detector that a run starts from: randomly initialized, or merged from the modules of `--init` checkpoints."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from deepfake_loc.errors import InputError
from deepfake_loc.models.checkpoint import Checkpoint
from deepfake_loc.models.config import PRESETS, ModelConfig
from deepfake_loc.models.detector import PARTS, PROBES_PART, Detector, get_module_names
from deepfake_loc.training.config import RunConfig, check_known_name
from deepfake_loc.training.trainer import find_frozen_modules

PITCH_FRONTEND_PREFIX = "sound_views.pitch."  # of the tensors that `pretrain` writes

# The modules whose shapes depend on each section of the model config.
_MODULES_BY_SECTION = {
    "t3tracer": {"t3tracer", "speech_encoder"},
    "hbmnet": {"audio_context", "tcn", "audio_stem", "visual_stem", "fused_stem"},
}


@dataclass(frozen=True)
class InitialModel:
    """A detector before the first step of a run, with the provenance of its weights."""

    detector: Detector  # has the parts to train, and those that the checkpoints hold completely
    steps: dict[str, int]  # training steps so far, by part
    history: list[dict[str, Any]]  # the runs that produced the checkpoints


def _get_top_module_name(dotted_name: str) -> str:
    return dotted_name.partition(".")[0]


def _load_selected_modules(path: Path, config: RunConfig) -> Checkpoint:
    """Load the checkpoint at `path`, keeping only the modules in `config.take` if that is not empty."""
    checkpoint = Checkpoint.load(path)
    preset = checkpoint.config.preset
    if preset != config.preset:
        raise InputError(f"{path} has the {preset} preset: give --preset {preset}.")
    if not config.take:
        return checkpoint
    selected = set(config.take)
    tensors = {name: tensor for name, tensor in checkpoint.tensors.items() if _get_top_module_name(name) in selected}
    steps = {part: count for part, count in checkpoint.steps.items() if get_module_names(part, preset) <= selected}
    return replace(checkpoint, tensors=tensors, steps=steps)


def _resolve_model_config(config: RunConfig, checkpoints: Sequence[Checkpoint]) -> ModelConfig:
    """Return the architecture of a run: `config`'s overrides, applied to that of `checkpoints` or else the preset's.

    Each model's section comes from the last checkpoint that holds one of that model's modules.
    """
    tensor_names = [name for checkpoint in checkpoints for name in checkpoint.tensors]
    has_pitch_frontend = any(name.startswith(PITCH_FRONTEND_PREFIX) for name in tensor_names)
    model_config = replace(PRESETS[config.preset], pitch_views=has_pitch_frontend)
    for section, modules in _MODULES_BY_SECTION.items():
        base = getattr(model_config, section)
        for checkpoint in checkpoints:
            if not modules.isdisjoint(map(_get_top_module_name, checkpoint.tensors)):
                base = getattr(checkpoint.config, section)
        overrides = config.get_overrides(section)
        if getattr(base, "encoder_config", None):  # the checkpoint's encoder takes precedence
            overrides.pop("encoder", None)
        model_config = replace(model_config, **{section: replace(base, **overrides)})
    return model_config


def _merge_tensors(paths: Sequence[Path], checkpoints: Sequence[Checkpoint]) -> dict[str, torch.Tensor]:
    """Return the union of the tensors of `checkpoints`. If two disagree, raise an InputError that names its path."""
    tensors: dict[str, torch.Tensor] = {}
    for path, checkpoint in zip(paths, checkpoints, strict=True):
        for name, tensor in checkpoint.tensors.items():
            if not torch.equal(tensors.setdefault(name, tensor), tensor):
                raise InputError(f"{path} cannot be merged with the checkpoints before it: they differ in {name}.")
    return tensors


def _check_checkpoint_fits(path: Path, checkpoint: Checkpoint, detector: Detector) -> None:
    """Raise InputError unless `checkpoint`, from `path`, shares tensors with `detector`, all of the same shape."""
    expected = detector.state_dict()
    if expected.keys().isdisjoint(checkpoint.tensors):
        raise InputError(f"{path} holds no module that this run uses.")
    for name, tensor in checkpoint.tensors.items():
        if name in expected and expected[name].shape != tensor.shape:
            raise InputError(f"{name} has another size in {path}. Name the modules that fit with --take.")


def _is_audio_frontend_frozen(config: RunConfig, loaded_parts: Collection[str]) -> bool:
    """Whether a run of `config` on a detector with `loaded_parts` leaves the compact audio front end unchanged."""
    parts = {part for part in PARTS if "sound_views" in get_module_names(part, config.preset)}
    is_trained = not parts.isdisjoint(config.parts)
    is_shared_with_untrained_part = not parts.isdisjoint(set(loaded_parts) - set(config.parts))
    return not is_trained or is_shared_with_untrained_part or "sound_views" in config.freeze


def initialize_model(config: RunConfig) -> InitialModel:
    """Build the detector for `config`, seeded by `config.seed`, and load the checkpoints at `config.init_paths`.

    Raises InputError if the checkpoints do not fit, or if a module would be frozen with random weights.
    """
    module_names = {name for part in PARTS for name in get_module_names(part, config.preset)}
    for name in config.take:
        check_known_name(name, module_names, "module")
    checkpoints = [_load_selected_modules(path, config) for path in config.init_paths]
    tensors = _merge_tensors(config.init_paths, checkpoints)
    steps = {part: count for checkpoint in checkpoints for part, count in checkpoint.steps.items()}
    if not _is_audio_frontend_frozen(config, steps):
        steps.pop(PROBES_PART, None)  # they would read other features than they were trained on

    torch.manual_seed(config.seed)
    detector = Detector(_resolve_model_config(config, checkpoints), {*config.parts, *steps})
    for path, checkpoint in zip(config.init_paths, checkpoints, strict=True):
        _check_checkpoint_fits(path, checkpoint, detector)
    missing_keys = detector.load_state_dict(tensors, strict=False).missing_keys

    submodule_names = {name for name, _ in detector.named_modules() if name}
    for name in config.freeze:
        check_known_name(name, module_names | submodule_names, "module")
    for name in sorted(find_frozen_modules(detector, config.parts, config.freeze)):
        is_pretrained = _get_top_module_name(name) == "speech_encoder"
        if not is_pretrained and any(key.startswith(f"{name}.") for key in missing_keys):
            raise InputError(f"{name} would be frozen with random weights. Train it, or give it weights with --init.")

    runs = [run for checkpoint in checkpoints for run in checkpoint.history]
    unique_runs = [run for index, run in enumerate(runs) if run not in runs[:index]]
    return InitialModel(detector, steps, unique_runs)
