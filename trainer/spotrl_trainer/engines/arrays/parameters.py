"""A network's parameters as one vector, so that an optimiser's step is a few operations."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Setting = float | list[list[float]]  # A number, or RLlib's schedule of [steps, value] points.

# What `torch.optim.Adam(fused=True)` calls, after 65 microseconds of its own at each step.
_fused_adam: Any = torch._fused_adam_
_USUAL = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0.0, "amsgrad": False, "maximize": False}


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
            parameter.data = _shaped(values, parameter.shape)
            parameter.grad = _shaped(gradients, parameter.shape)


def _shaped(values: Tensor, shape: torch.Size) -> Tensor:
    """A matrix lies along its longer side, where products with a thin one are five times faster."""
    tall = len(shape) == 2 and shape[0] > shape[1]
    return values.view(shape[::-1]).t() if tall else values.view(shape)


class Adam:
    """As torch's, after RLlib's clipping by the global norm."""

    def __init__(self, flat: Flat, rate: Setting, clip: float | None, eps: float = 1e-8) -> None:
        self.flat = flat
        self._setting = rate
        self._clip = clip
        self._eps = eps
        self._rate = scheduled(rate, 0)
        self._mean = torch.zeros_like(flat.values)
        self._square = torch.zeros_like(flat.values)
        self._count = flat.values.new_zeros(())
        self._one = flat.values.new_ones(())  # A Python number would be converted at each step.

    def schedule(self, steps: float) -> None:
        self._rate = scheduled(self._setting, steps)

    def step(self) -> None:
        values, gradients = self.flat.values, self.flat.gradients
        if self._clip:
            gradients.div_(gradients.norm().div_(self._clip).clamp_(min=self._one))
        state: Any = [self._mean], [self._square], [], [self._count.add_(self._one)]
        _fused_adam([values], [gradients], *state, lr=self._rate, eps=self._eps, **_USUAL)

    def save(self) -> dict[str, Any]:
        moments = [each.cpu().numpy().copy() for each in (self._mean, self._square)]
        return {"count": int(self._count), "moments": moments}

    def restore(self, saved: dict[str, Any]) -> None:
        self._count.fill_(saved["count"])
        for live, values in zip((self._mean, self._square), saved["moments"], strict=True):
            live.copy_(torch.from_numpy(values))
