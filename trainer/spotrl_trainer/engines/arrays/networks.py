"""The networks, as plain torch modules. Their layers are RLlib's, so weights fit both engines."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from spotrl_contract.spec.settings.algorithms import Network, SACNetwork
from spotrl_trainer.engines.fitting import conv_filters_for
from spotrl_trainer.envs.spaces.observations import Observations

_ACTIVATIONS = {
    "elu": nn.ELU, "relu": nn.ReLU, "silu": nn.SiLU, "softmax": nn.Softmax, "swish": nn.SiLU,
    "tanh": nn.Tanh,
}  # fmt: skip


def activation(name: str | None) -> list[nn.Module]:
    if name is None or name.lower() == "linear":
        return []
    return [(_ACTIVATIONS.get(name.lower()) or getattr(nn, name))()]


def mlp(
    sizes: Sequence[int], activation_name: str | None, layer_norm: bool = False
) -> list[nn.Module]:
    """Hidden layers, from an input of `sizes[0]`."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(sizes):
        layers.append(nn.Linear(inputs, outputs))
        if layer_norm:
            layers.append(nn.LayerNorm(outputs, eps=1e-3))
        layers += activation(activation_name)
    return layers


def initialized(layers: list[nn.Module], network: Network, prefix: str) -> list[nn.Module]:
    """By the settings `PREFIX_kernel_initializer` and `PREFIX_bias_initializer`, if given."""
    for layer in layers:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            for part, tensor in (("kernel", layer.weight), ("bias", layer.bias)):
                key = f"{prefix}_{part}_initializer"
                if name := getattr(network, key, None):
                    getattr(nn.init, name)(tensor, **getattr(network, f"{key}_kwargs") or {})
    return layers


class MLPEncoder(nn.Sequential):
    def __init__(self, inputs: int, network: Network) -> None:
        sizes = [inputs, *network.fcnet_hiddens]
        layers = mlp(sizes, network.fcnet_activation, network.fcnet_use_layernorm)
        super().__init__(*initialized(layers, network, "fcnet"))
        self.features = sizes[-1]


class CNNEncoder(nn.Module):
    """Takes images as [rows, height, width, channels]."""

    def __init__(self, shape: Sequence[int], network: Network, version: int) -> None:
        super().__init__()
        (*sides, channels), layers = shape, list[nn.Module]()
        filters: list[list[Any]] = network.conv_filters or conv_filters_for(sides, version)
        for depth, kernel, stride, *padding in filters:
            axes = list(zip(sides, _pair(kernel), _pair(stride), strict=True))
            if padding == ["valid"]:
                sides = [(side - size) // step + 1 for side, size, step in axes]
            else:
                layers.append(_same_padding(axes))
                sides = [math.ceil(side / step) for side, _, step in axes]
            layers.append(nn.Conv2d(channels, depth, _pair(kernel), _pair(stride)))
            layers += activation(network.conv_activation)
            channels = depth
        self.layers = nn.Sequential(*initialized(layers, network, "conv"))
        self.shape = tuple(shape)
        self.features = channels * math.prod(sides)

    def forward(self, images: Tensor) -> Tensor:
        maps: Tensor = self.layers(images.permute(0, 3, 1, 2))
        return maps.permute(0, 2, 3, 1).reshape(-1, self.features)


def _pair(value: Any) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else tuple(value)


def _same_padding(axes: list[tuple[int, int, int]]) -> nn.Module:
    rows, columns = ((math.ceil(side / step) - 1) * step + size - side for side, size, step in axes)
    return nn.ZeroPad2d((columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))


class MixedEncoder(nn.Module):
    """For a vector that begins with images: their features join the rest, and go through an MLP."""

    def __init__(self, size: int, cnns: list[CNNEncoder], network: Network) -> None:
        super().__init__()
        self._sizes = [math.prod(cnn.shape) for cnn in cnns]
        self._rest = size - sum(self._sizes)
        self._shapes = [cnn.shape for cnn in cnns]
        self.cnns = nn.ModuleList(cnns)
        self.mlp = MLPEncoder(self._rest + sum(cnn.features for cnn in cnns), network)
        self.features = self.mlp.features

    def forward(self, obs: Tensor) -> Any:
        start, features = 0, []
        for cnn, shape, size in zip(self.cnns, self._shapes, self._sizes, strict=True):
            features.append(cnn(obs[:, start : start + size].reshape(-1, *shape)))
            start += size
        if self._rest:
            features.append(obs[:, start:])
        return self.mlp(torch.cat(features, 1))


Encoder = MLPEncoder | CNNEncoder | MixedEncoder


def encoder(observations: Observations, network: Network) -> Encoder:
    images, version = observations.images.values(), observations.version
    cnns = [CNNEncoder(image.shape, network, version) for image in images]
    if not cnns:
        return MLPEncoder(observations.size, network)
    return cnns[0] if observations.only else MixedEncoder(observations.size, cnns, network)


def head(inputs: int, outputs: int, network: Network, layer_norm: bool = False) -> nn.Sequential:
    sizes = [inputs, *network.head_fcnet_hiddens]
    layers = [*mlp(sizes, network.head_fcnet_activation, layer_norm), nn.Linear(sizes[-1], outputs)]
    return nn.Sequential(*initialized(layers, network, "head_fcnet"))


class FreeLogStd(nn.Module):
    """A Gaussian's head whose deviation does not depend on the observation."""

    def __init__(self, mean: nn.Sequential, actions: int) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.zeros(actions))
        self.mean = mean

    def forward(self, features: Tensor) -> Tensor:
        mean = self.mean(features)
        return torch.cat([mean, self.log_std + 0 * mean], 1)  # Broadcasts, for any batch size.


class FusedCritic(nn.Module):
    """RLlib's critic for SAC, which encodes the action and the observation apart."""

    def __init__(self, obs_size: int, action_size: int, network: SACNetwork) -> None:
        super().__init__()
        self._obs_size, width = obs_size, network.fcnet_hiddens[-1]
        sizes = [action_size, *network.fcnet_hiddens]
        self.action_encoder = nn.Sequential(*mlp(sizes, network.fcnet_activation))
        self.obs_encoder = MLPEncoder(obs_size, network)
        self.fusion = nn.ModuleList()
        for inputs, outputs in itertools.pairwise([0, *network.fusionnet_hiddens, width]):
            layers = mlp([inputs + 2 * width, outputs], network.fusionnet_activation)
            self.fusion.append(nn.Sequential(*initialized(layers, network, "fusionnet")))
        self.head = head(width, 1, network)

    def forward(self, obs_and_action: Tensor) -> Any:
        obs, action = obs_and_action.tensor_split([self._obs_size], 1)
        embedding = torch.cat([self.action_encoder(action), self.obs_encoder(obs)], 1)
        features = embedding[:, :0]
        for layer in self.fusion:  # Each layer sees the embedding again.
            features = layer(torch.cat([features, embedding], 1))
        return self.head(features)
