"""A network's parameters as one vector, so that an optimiser's step is a few operations."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Setting = float | list[list[float]]  # A number, or RLlib's schedule of [steps, value] points.

_BETAS = 0.9, 0.999


def scheduled(setting: Setting, steps: float) -> float:
    if isinstance(setting, list | tuple):
        return float(np.interp(steps, *np.transpose(setting)))
    return setting


class Flat:
    """The modules' own parameters and gradients become views of `values` and `gradients`."""

    def __init__(self, *modules: nn.Module) -> None:
        each = [parameter for module in modules for parameter in module.parameters()]
        self.values = torch.cat([parameter.detach().reshape(-1) for parameter in each])
        self.gradients = torch.zeros_like(self.values)
        sizes = [parameter.numel() for parameter in each]
        views = zip(each, self.values.split(sizes), self.gradients.split(sizes), strict=True)
        for parameter, values, gradients in views:
            parameter.data = values.view_as(parameter)
            parameter.grad = gradients.view_as(parameter)


class Adam:
    """As torch's, after RLlib's clipping by the global norm."""

    def __init__(self, flat: Flat, rate: Setting, clip: float | None, eps: float = 1e-8) -> None:
        self.flat = flat
        self._setting = rate
        self._clip = clip
        self._eps = eps
        self._rate = scheduled(rate, 0)
        self._count = 0
        self._mean: Tensor = torch.zeros_like(flat.values)
        self._square: Tensor = torch.zeros_like(flat.values)

    def schedule(self, steps: float) -> None:
        self._rate = scheduled(self._setting, steps)

    def step(self) -> None:
        gradients = self.flat.gradients
        if self._clip:
            gradients.mul_(self._clip / (gradients.norm() + 1e-6).clamp_(min=self._clip))
        self._count += 1
        self._mean.lerp_(gradients, 1 - _BETAS[0])
        self._square.mul_(_BETAS[1]).addcmul_(gradients, gradients, value=1 - _BETAS[1])
        # Both corrections of bias are folded into scalars, which saves a pass over the vector.
        root = math.sqrt(1 - _BETAS[1] ** self._count)
        size = self._rate * root / (1 - _BETAS[0] ** self._count)
        spread = self._square.sqrt().add_(self._eps * root)
        self.flat.values.addcdiv_(self._mean, spread, value=-size)

    def save(self) -> dict[str, Any]:
        moments = [each.cpu().numpy().copy() for each in (self._mean, self._square)]
        return {"count": self._count, "rate": self._rate, "moments": moments}

    def restore(self, saved: dict[str, Any]) -> None:
        self._count = saved["count"]
        self._rate = saved["rate"]
        for live, values in zip((self._mean, self._square), saved["moments"], strict=True):
            live.copy_(torch.from_numpy(values))
