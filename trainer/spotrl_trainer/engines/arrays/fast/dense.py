"""Forward and backward passes through dense layers, without autograd or torch's modules.

Build them after the optimisers, which move the parameters, and call them under `torch.no_grad`.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from spotrl_trainer.engines.arrays.networks import FusedCritic, MixedEncoder

_MINUS_ONE = torch.tensor(-1.0)
_tanh_backward = torch.ops.aten.tanh_backward.grad_input
_threshold_backward = torch.ops.aten.threshold_backward.grad_input

# On AMD's processors, torch's products leave AVX-512 unused. oneDNN's use it, and take half the
# time once a product has enough multiplications to pay for the call.
_ONEDNN_FROM = 4e6 if torch.backends.cpu.get_cpu_capability() == "AVX512" else math.inf


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return x.shape[0] * weight.numel() >= _ONEDNN_FROM and x.is_cpu


def _onednn(x: Tensor, matrix: Tensor, bias: Tensor | None = None, then: str = "none") -> Any:
    linear = torch.ops.mkldnn._linear_pointwise.default  # noqa: SLF001
    return linear(x, matrix.t(), bias, then, [], "")


def is_dense(module: nn.Module) -> bool:
    """Whether it holds only chains of the layers that `Dense` knows."""
    if any(isinstance(part, FusedCritic | MixedEncoder) for part in module.modules()):
        return False
    return all(type(layer) in (nn.Linear, nn.Tanh, nn.ReLU) for layer in _layers(module))


def _layers(*modules: nn.Module) -> list[nn.Module]:
    return [part for module in modules for part in module.modules() if not list(part.children())]


class Dense:
    """These modules, one after the other."""

    def __init__(self, *modules: nn.Module) -> None:
        layers = _layers(*modules)
        pairs = [
            (layer, type(after))
            for layer, after in zip(layers, [*layers[1:], None], strict=False)
            if isinstance(layer, nn.Linear)
        ]
        self._forward = [(n.weight.detach().t(), n.bias.detach(), kind) for n, kind in pairs]
        self._backward = [(n.weight.detach(), n.weight.grad, n.bias.grad, k) for n, k in pairs]
        self._activations: list[Tensor] = []  # The inputs, and then each layer's outputs.

    def __call__(self, x: Tensor) -> Tensor:
        self._activations = activations = [x]
        for weight, bias, activation in self._forward:
            if _suits_onednn(x, weight):  # Its own ReLU would hide a NaN.
                x = _onednn(x, weight, bias, "tanh" if activation is nn.Tanh else "none")
            elif activation is nn.Tanh:  # As 2 sigmoid(2x) - 1, which takes under half the time.
                x = torch.addmm(bias, x, weight, beta=2, alpha=2).sigmoid_()
                torch.add(_MINUS_ONE, x, alpha=2, out=x)
            else:
                x = torch.addmm(bias, x, weight)
            if activation is nn.ReLU:
                x.relu_()
            activations.append(x)
        return x

    def backward(self, grad: Tensor, train_rows: int | None = None, to_inputs: bool = False) -> Any:
        """From the gradient at the last outputs, or at their first rows. It may change `grad`.

        The parameters' gradients are overwritten. With `to_inputs`, it returns the inputs'.
        If `train_rows` is given, only so many rows reach the parameters, and the rest the inputs.
        """
        rows, activations = grad.shape[0], self._activations
        if activations[0].shape[0] != rows:
            activations = [values[:rows] for values in activations]
        for index in reversed(range(len(self._backward))):
            weight, weight_grad, bias_grad, activation = self._backward[index]
            if activation is nn.ReLU:
                grad = _threshold_backward(grad, activations[index + 1], 0, grad_input=grad)
            elif activation is nn.Tanh:
                grad = _tanh_backward(grad, activations[index + 1], grad_input=grad)
            if train_rows != 0:
                trained = grad[:train_rows] if train_rows else grad
                inputs = activations[index][:train_rows] if train_rows else activations[index]
                torch.mm(trained.t(), inputs, out=weight_grad)
                torch.sum(trained, 0, out=bias_grad)
            if index:
                grad = (_onednn if _suits_onednn(grad, weight) else torch.mm)(grad, weight)
        return torch.mm(grad[train_rows:], weight) if to_inputs else None


class MultiHead:
    """Several heads on one trunk, which may have no layers at all."""

    def __init__(self, trunk: Sequence[nn.Module], *heads: Sequence[nn.Module]) -> None:
        self._trunk = Dense(*trunk)
        self._has_trunk = bool(trunk)
        self._heads = [Dense(*head) for head in heads]

    def __call__(self, x: Tensor) -> list[Tensor]:
        features = self._trunk(x)
        return [head(features) for head in self._heads]

    def head(self, index: int, x: Tensor) -> Tensor:
        return self._heads[index](self._trunk(x))

    def backward(self, *grads: Tensor) -> None:
        pairs = zip(self._heads, grads, strict=True)
        first, *rest = [head.backward(grad, to_inputs=self._has_trunk) for head, grad in pairs]
        if self._has_trunk:
            self._trunk.backward(sum(rest, first))
