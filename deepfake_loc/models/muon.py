"""The Muon optimizer (Jordan et al., 2024), for convolution kernels as well as matrices.

`torch.optim.Muon` rejects parameters that are not 2D, and most weights here are convolution kernels.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315  # of X, (X X^T) X and (X X^T)^2 X
_MIN_MATRIX_SIDE = 5


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with decoupled weight decay, where each update is orthogonalized as an (outputs, -1) matrix."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float, momentum: float = 0.93) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update each parameter that has a gradient. `closure` is not used."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                momentum_buffer = self.state[parameter].setdefault("average", torch.zeros_like(parameter))
                momentum_buffer.lerp_(parameter.grad, 1 - group["momentum"])
                nesterov_gradient = parameter.grad.lerp(momentum_buffer, group["momentum"])
                update = _orthogonalize(nesterov_gradient.flatten(1)).reshape(parameter.shape)
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(update, alpha=group["lr"])


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values moved close to 1, by a quintic Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix


def is_muon_parameter(parameter: Tensor) -> bool:
    """Return whether `parameter` flattens to a matrix of at least 5 x 5. Smaller ones and vectors are left to Adam."""
    return parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= _MIN_MATRIX_SIDE
