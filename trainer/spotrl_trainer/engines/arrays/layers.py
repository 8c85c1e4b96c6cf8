"""Passes forward and backward through a module: by hand if it is dense, and else by autograd.

Build them after `Flat`, which moves the parameters, and call them under `torch.no_grad`.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from ray.rllib.core.models.torch.primitives import TorchMLP
from torch import Tensor, nn

_MINUS_ONE = torch.tensor(-1.0)
_tanh_backward = torch.ops.aten.tanh_backward.grad_input
_threshold_backward = torch.ops.aten.threshold_backward.grad_input


class Layers(Protocol):
    def forward(self, inputs: Tensor, trains: bool = False) -> Tensor:
        """With `trains`, a `backward` may follow."""

    def backward(self, slopes: Tensor, teaching: int | None = None, to_inputs: bool = False) -> Any:
        """From the loss's slopes at the last outputs, or at their first rows. It may change them.

        The parameters' gradients are overwritten. With `to_inputs`, it returns the inputs' slopes.
        If `teaching` is given, that many rows make the gradients, and only the rest is returned.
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
            if activation is nn.Tanh:  # As 2 sigmoid(2x) - 1, which takes under half the time.
                inputs = torch.addmm(bias, inputs, weights, beta=2, alpha=2).sigmoid_()
                torch.add(_MINUS_ONE, inputs, alpha=2, out=inputs)
            else:
                inputs = torch.addmm(bias, inputs, weights)
            if activation is nn.ReLU:
                inputs.relu_()
            seen.append(inputs)
        return inputs

    def backward(self, slopes: Tensor, teaching: int | None = None, to_inputs: bool = False) -> Any:
        rows = slopes.shape[0]
        seen = self._seen if self._seen[0].shape[0] == rows else [s[:rows] for s in self._seen]
        for place in reversed(range(len(self._backward))):
            weights, weights_gradient, bias_gradient, activation = self._backward[place]
            if activation is nn.ReLU:
                slopes = _threshold_backward(slopes, seen[place + 1], 0, grad_input=slopes)
            elif activation is nn.Tanh:
                slopes = _tanh_backward(slopes, seen[place + 1], grad_input=slopes)
            if teaching != 0:
                taught = slopes[:teaching] if teaching else slopes
                inputs = seen[place][:teaching] if teaching else seen[place]
                torch.mm(taught.t(), inputs, out=weights_gradient)
                torch.sum(taught, 0, out=bias_gradient)
            if place:
                slopes = torch.mm(slopes, weights)
        return torch.mm(slopes[teaching:], weights) if to_inputs else None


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

    def backward(self, slopes: Tensor, teaching: int | None = None, to_inputs: bool = False) -> Any:
        if teaching != 0:
            found = self._gradients(self._parameters, slopes[:teaching])
            for parameter, gradient in zip(self._parameters, found, strict=True):
                assert parameter.grad is not None
                parameter.grad.copy_(gradient)
        if to_inputs:
            return self._gradients([self._inputs], slopes)[0][teaching : len(slopes)]
        return None

    def _gradients(self, of: Sequence[Tensor], slopes: Tensor) -> Sequence[Tensor]:
        whole = torch.zeros_like(self._outputs)
        whole[: len(slopes)] = slopes
        return torch.autograd.grad(self._outputs, of, whole, retain_graph=True)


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
