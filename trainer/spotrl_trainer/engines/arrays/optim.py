"""A network's parameters as one vector, so that an optimiser's step is a few operations."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Scheduled = float | list[list[float]]  # A number, or a schedule of [steps, value] points.

# What `torch.optim.Adam(fused=True)` calls, after 65 microseconds of its own at each step.
_fused_adam: Any = torch._fused_adam_
_ADAM = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0.0, "amsgrad": False, "maximize": False}


def scheduled(setting: Scheduled, steps: float) -> float:
    if isinstance(setting, list | tuple):
        return float(np.interp(steps, *np.transpose(setting)))
    return setting


class FlatParameters:
    """The parameters and their gradients become views of `values` and `grad`.

    Checkpoints hold Adam's moments in this layout, so it cannot change without a converter.
    """

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        parameters = list(parameters)
        self.values = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
        self.grad = torch.zeros_like(self.values)
        sizes = [parameter.numel() for parameter in parameters]
        views = zip(parameters, self.values.split(sizes), self.grad.split(sizes), strict=True)
        for parameter, values, grad in views:
            parameter.data = _shaped(values, parameter.shape).copy_(parameter.data)
            parameter.grad = _shaped(grad, parameter.shape)


def _shaped(values: Tensor, shape: torch.Size) -> Tensor:
    """A matrix lies along its longer side, where products with a thin one are five times faster."""
    tall = len(shape) == 2 and shape[0] > shape[1]
    return values.view(shape[::-1]).t() if tall else values.view(shape)


class Adam:
    """As torch's, after clipping the gradient by its norm."""

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        lr: Scheduled,
        clip: float | None,
        eps: float = 1e-8,
    ) -> None:
        self.flat = flat = FlatParameters(parameters)
        self._lr_setting = lr
        self._clip = clip
        self._eps = eps
        self._lr = scheduled(lr, 0)
        self._exp_avg = torch.zeros_like(flat.values)
        self._exp_avg_sq = torch.zeros_like(flat.values)
        self._count = flat.values.new_zeros(())
        self._one = flat.values.new_ones(())  # A Python number would be converted at each step.

    def schedule(self, steps: float, factor: float) -> None:
        self._lr = factor * scheduled(self._lr_setting, steps)

    def step(self) -> None:
        values, grad = self.flat.values, self.flat.grad
        if self._clip:
            grad.div_(grad.norm().div_(self._clip).clamp_(min=self._one))
        state: Any = [self._exp_avg], [self._exp_avg_sq], [], [self._count.add_(self._one)]
        _fused_adam([values], [grad], *state, lr=self._lr, eps=self._eps, **_ADAM)

    def save(self) -> dict[str, Any]:
        moments = [moment.cpu().numpy().copy() for moment in (self._exp_avg, self._exp_avg_sq)]
        return {"count": int(self._count), "moments": moments}

    def restore(self, saved: dict[str, Any]) -> None:
        self._count.fill_(saved["count"])
        for live, values in zip((self._exp_avg, self._exp_avg_sq), saved["moments"], strict=True):
            live.copy_(torch.from_numpy(values))
