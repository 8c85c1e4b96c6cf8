"""Fits RLlib's networks to images of any size, alone or beside other observations."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.algorithms.appo.torch.default_appo_torch_rl_module import DefaultAPPOTorchRLModule
from ray.rllib.algorithms.dqn.dqn_catalog import DQNCatalog
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.algorithms.ppo.ppo_catalog import PPOCatalog
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.algorithms.sac.sac_catalog import SACCatalog
from ray.rllib.algorithms.sac.torch.default_sac_torch_rl_module import DefaultSACTorchRLModule
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.base import ENCODER_OUT, Encoder
from ray.rllib.core.models.configs import ModelConfig
from ray.rllib.core.models.torch.base import TorchModel
from torch import nn

from spotrl_trainer.engines.fitting import conv_filters_for

IMAGES = "leading_images"  # In `model_config`: the shapes of those with which a vector begins.


class _Joining(nn.Module):
    """Convolves the images in a vector. Dense layers take what comes out, and the rest."""

    def __init__(self, config: "_MixedConfig") -> None:
        super().__init__()
        self._shapes = [image.input_dims for image in config.images]
        self.images = nn.ModuleList(image.build("torch").net for image in config.images)
        self.dense = config.dense.build("torch").net

    def forward(self, vectors: torch.Tensor) -> Any:
        start, features = 0, []
        for shape, network in zip(self._shapes, self.images, strict=True):
            end = start + math.prod(shape)
            features.append(network(vectors[:, start:end].reshape(-1, *shape)))
            start = end
        rest = [vectors[:, start:]] if start < vectors.shape[1] else []
        return self.dense(torch.cat([*features, *rest], 1))


class _MixedEncoder(TorchModel, Encoder):
    def __init__(self, config: "_MixedConfig") -> None:
        TorchModel.__init__(self, config)
        Encoder.__init__(self, config)
        self.net = _Joining(config)

    def _forward(self, inputs: dict[str, Any], **_: Any) -> dict[str, Any]:
        return {ENCODER_OUT: self.net(inputs[Columns.OBS])}


@dataclass
class _MixedConfig(ModelConfig):
    images: Any = None
    dense: Any = None

    @property
    def output_dims(self) -> Any:
        return self.dense.output_dims

    def build(self, framework: str = "torch") -> _MixedEncoder:
        return _MixedEncoder(self)


class _Fitting:
    @classmethod
    def _get_encoder_config(
        cls, observation_space: Any, model_config_dict: dict[str, Any], action_space: Any = None
    ) -> Any:
        usual, settings = super()._get_encoder_config, model_config_dict  # type: ignore[misc]

        def config_for(*shape: int) -> Any:
            fitted = len(shape) == 3 and not settings["conv_filters"]
            filters = {"conv_filters": conv_filters_for(shape[:2])} if fitted else {}
            return usual(spaces.Box(0, 1, shape), settings | filters, action_space)

        if settings["use_lstm"] or not settings.get(IMAGES):  # An LSTM asks again, for its input.
            return config_for(*observation_space.shape)
        images = [config_for(*shape) for shape in settings[IMAGES]]
        size = observation_space.shape[0]
        size += sum(image.output_dims[0] - math.prod(image.input_dims) for image in images)
        return _MixedConfig(observation_space.shape, images=images, dense=config_for(size))


class _FittingPPO(_Fitting, PPOCatalog):
    pass


class _FittingDQN(_Fitting, DQNCatalog):
    pass


class _FittingSAC(_Fitting, SACCatalog):
    pass


CATALOGS = {
    DefaultPPOTorchRLModule: _FittingPPO,
    DefaultAPPOTorchRLModule: _FittingPPO,
    DefaultDQNTorchRLModule: _FittingDQN,
    DefaultSACTorchRLModule: _FittingSAC,
}
