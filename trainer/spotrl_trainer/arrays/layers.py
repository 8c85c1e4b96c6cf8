"""Passes forward and backward through a module: by hand if it is dense, and else by autograd.

Build them after `Flat`, which moves the parameters, and call them under `torch.no_grad`.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from ray.rllib.core.models.torch.primitives import TorchMLP
from torch import Tensor, nn

_tanh_backward = torch.ops.aten.tanh_backward.default
_threshold_backward = torch.ops.aten.threshold_backward.default


class Layers(Protocol):
    def forward(self, inputs: Tensor, trains: bool = False) -> Tensor:
        """With `trains`, a `backward` may follow."""

    def backward(self, slopes: Tensor, to_inputs: bool = False, to_weights: bool = True) -> Any:
        """From the loss's slopes at the last outputs, or at their first rows alone.

        It overwrites the parameters' gradients. With `to_inputs`, it returns the inputs' slopes.
        """


def of(*modules: nn.Module) -> Layers:
    """For these modules, one after the other."""
    layers: list[tuple[nn.Linear, type | None]] = []
    for part in nn.Sequential(*modules).modules():
        if type(part) is nn.Linear and part.bias is not None:
            layers.append((part, None))
        elif type(part) in (nn.Tanh, nn.ReLU) and layers and layers[-1][1] is None:
            layers[-1] = layers[-1][0], type(part)
        elif type(part) not in (nn.Sequential, TorchMLP):
            return _Traced(nn.Sequential(*modules))
    return _Dense(layers)


class _Dense:
    def __init__(self, layers: list[tuple[nn.Linear, type | None]]) -> None:
        self._forward = [(n.weight.detach().t(), n.bias.detach(), kind) for n, kind in layers]
        self._backward = [(n.weight.detach(), n.weight.grad, n.bias.grad, k) for n, k in layers]
        self._seen: list[Tensor] = []  # The inputs, and then each layer's outputs.

    def forward(self, inputs: Tensor, trains: bool = False) -> Tensor:
        self._seen = seen = [inputs]
        for weights, bias, activation in self._forward:
            inputs = torch.addmm(bias, inputs, weights)
            if activation is nn.ReLU:
                inputs.relu_()
            elif activation is nn.Tanh:
                inputs.tanh_()
            seen.append(inputs)
        return inputs

    def backward(self, slopes: Tensor, to_inputs: bool = False, to_weights: bool = True) -> Any:
        rows = slopes.shape[0]
        seen = self._seen if self._seen[0].shape[0] == rows else [s[:rows] for s in self._seen]
        for place in reversed(range(len(self._backward))):
            weights, weights_gradient, bias_gradient, activation = self._backward[place]
            if activation is nn.ReLU:
                slopes = _threshold_backward(slopes, seen[place + 1], 0)
            elif activation is nn.Tanh:
                slopes = _tanh_backward(slopes, seen[place + 1])
            if to_weights:
                torch.mm(slopes.t(), seen[place], out=weights_gradient)
                torch.sum(slopes, 0, out=bias_gradient)
            if place or to_inputs:
                slopes = torch.mm(slopes, weights)
        return slopes


class _Traced:
    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._parameters = list(module.parameters())

    def forward(self, inputs: Tensor, trains: bool = False) -> Tensor:
        # Only a vector can be another network's output, and an image's slopes would be dear.
        self._inputs = inputs.detach().requires_grad_(trains and inputs.dim() == 2)
        with torch.set_grad_enabled(trains):
            outputs: Tensor = self._module(self._inputs)
        self._outputs = outputs
        return outputs.detach()

    def backward(self, slopes: Tensor, to_inputs: bool = False, to_weights: bool = True) -> Any:
        whole, rows = torch.zeros_like(self._outputs), slopes.shape[0]
        whole[:rows] = slopes
        weights = self._parameters if to_weights else []
        found = torch.autograd.grad(self._outputs, [*weights, *[self._inputs] * to_inputs], whole)
        for parameter, gradient in zip(weights, found, strict=False):
            assert parameter.grad is not None
            parameter.grad.copy_(gradient)
        return found[-1][:rows] if to_inputs else None


class Fork:
    """Several heads on one trunk, which may be no layers at all."""

    def __init__(self, trunk: Sequence[nn.Module], *heads: Sequence[nn.Module]) -> None:
        self._trunk = of(*trunk)
        self._has_trunk = bool(trunk)
        self._heads = [of(*head) for head in heads]

    def head(self, inputs: Tensor, place: int) -> Tensor:
        return self._heads[place].forward(self._trunk.forward(inputs))

    def forward(self, inputs: Tensor, trains: bool = False) -> list[Tensor]:
        shared = self._trunk.forward(inputs, trains)
        return [head.forward(shared, trains) for head in self._heads]

    def backward(self, *slopes: Tensor) -> None:
        pairs = zip(self._heads, slopes, strict=True)
        first, *rest = [head.backward(each, to_inputs=self._has_trunk) for head, each in pairs]
        if self._has_trunk:
            self._trunk.backward(sum(rest, first))
