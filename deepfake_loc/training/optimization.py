"""The Adam and Muon optimizers of a model, and learning rate schedules."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from deepfake_loc.errors import InputError
from deepfake_loc.models.muon import Muon, is_muon_parameter
from deepfake_loc.training.recipe import Recipe

_MAX_WARMUP_STEPS = 60
_MAX_WARMUP_FRACTION = 0.1
_PLATEAU_PATIENCE_EPOCHS = 3


def compute_linear_lr_factor(step: int, total_steps: int) -> float:
    """Return the learning rate multiplier at the 0-based `step`: warm-up, then 1, then linear decay from halfway."""
    warmup_steps = min(_MAX_WARMUP_STEPS, _MAX_WARMUP_FRACTION * total_steps)
    return min((step + 1) / warmup_steps, 1, 2 * (total_steps - step) / total_steps)


def compute_plateau_lr_factor(validation_losses: Sequence[float]) -> float:
    """Return the learning rate multiplier, halved whenever three epochs' `validation_losses` bring no new minimum."""
    factor = 1.0
    best_loss = math.inf
    bad_epoch_count = 0
    for loss in validation_losses:
        bad_epoch_count = 0 if loss < best_loss else bad_epoch_count + 1
        best_loss = min(best_loss, loss)
        if bad_epoch_count == _PLATEAU_PATIENCE_EPOCHS:
            factor /= 2
            bad_epoch_count = 0
    return factor


class CombinedOptimizer:
    """Muon for a model's weight matrices, if `recipe.muon_rate` is above 0, and Adam for its other parameters.

    A pretrained speech encoder always uses Adam, at `recipe.encoder_rate`. `adam_weight_decay` replaces
    `recipe.weight_decay` for Adam only.
    """

    def __init__(self, model: nn.Module, recipe: Recipe, adam_weight_decay: float | None = None) -> None:
        encoder_parameters: list[Tensor] = []
        muon_parameters: list[Tensor] = []
        other_parameters: list[Tensor] = []
        for name, parameter in model.named_parameters():
            if not parameter.requires_grad:
                continue
            if name.startswith("speech_encoder"):
                encoder_parameters.append(parameter)
            elif recipe.muon_rate and is_muon_parameter(parameter):
                muon_parameters.append(parameter)
            else:
                other_parameters.append(parameter)
        if not (encoder_parameters or muon_parameters or other_parameters):
            raise InputError("Every module is frozen, so there is nothing to train.")

        adam_groups: list[dict[str, Any]] = [
            {"params": other_parameters},
            {"params": encoder_parameters, "lr": recipe.encoder_rate},
        ]
        adam = torch.optim.Adam(
            adam_groups,
            lr=recipe.learning_rate,
            weight_decay=recipe.weight_decay if adam_weight_decay is None else adam_weight_decay,
            decoupled_weight_decay=recipe.decoupled_decay,
        )
        self.optimizers: list[torch.optim.Optimizer] = [adam]
        if muon_parameters:
            self.optimizers.append(Muon(muon_parameters, recipe.muon_rate, recipe.weight_decay))
        self._base_rates = [[group["lr"] for group in optimizer.param_groups] for optimizer in self.optimizers]

    def step(self, lr_factor: float) -> None:
        """Update the parameters from their gradients, at `lr_factor` times the recipe's learning rates."""
        for optimizer, base_rates in zip(self.optimizers, self._base_rates, strict=True):
            for group, base_rate in zip(optimizer.param_groups, base_rates, strict=True):
                group["lr"] = base_rate * lr_factor
            optimizer.step()

    def state_dict(self) -> list[dict[str, Any]]:
        """Return the state of Adam and then, if it is used, that of Muon."""
        return [optimizer.state_dict() for optimizer in self.optimizers]

    def load_state_dict(self, states: Sequence[dict[str, Any]]) -> None:
        """Restore the moment estimates from `states`, keeping the current hyperparameters.

        Raises ValueError if `states` belongs to other optimizers, or to parameters of other shapes.
        """
        for optimizer, saved in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": saved["state"]})
            for parameter, moments in optimizer.state.items():
                shapes = {moment.shape for moment in moments.values() if moment.ndim}
                if not isinstance(parameter, Tensor) or shapes - {parameter.shape}:
                    raise ValueError("The optimizer's state has other shapes than the parameters.")
