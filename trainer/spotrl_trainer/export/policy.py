"""The trained policy as one torch module: raw observations in, actions for `env.step` out."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.core.columns import Columns

from spotrl_trainer import environments, filters, ray_private
from spotrl_trainer.players import SquashedMean
from spotrl_trainer.tasks import UserError

Space = spaces.Space[Any]

# Connectors that only move data into a batch, and so need nothing inside a model.
_PLUMBING = {
    "AddObservationsFromEpisodesToBatch", "AddTimeDimToBatchAndZeroPad",
    "AddStatesFromEpisodesToBatch", "BatchIndividualItems", "NumpyToTensor",
}  # fmt: skip


def input_spaces(space: Space) -> dict[str, Space]:
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {"observation": space}


def input_dtype(space: Space) -> Any:
    """Floats are float32 whatever the space says; images stay bytes; other integers are int64."""
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return np.uint8
    return np.float32 if np.issubdtype(space.dtype or np.float32, np.floating) else np.int64


class Policy(torch.nn.Module):
    def __init__(self, env_runner: Any, observation_space: Space, action_space: Space) -> None:
        super().__init__()
        self.network, self._config = env_runner.module, env_runner.config
        self._observation_space, self._action_space = observation_space, action_space
        self._moments: filters.Moments | None = None
        for connector in ray_private.observation_pipeline(env_runner).connectors:
            if isinstance(connector, filters.Normalize):
                self._moments = connector.known
            elif (name := type(connector).__name__) not in _PLUMBING:
                raise UserError(f"the connector {name} cannot be exported; do its work in the env")
        self._squashed = self.network.get_inference_action_dist_cls() is SquashedMean

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        observation = self._encode(inputs)
        if self._moments:
            mean, deviation = _constant(self._moments.mean), _constant(self._moments.deviation)
            observation = ((observation - mean) / deviation).clamp(-filters.CLIP, filters.CLIP)
        output = self.network.forward_inference({Columns.OBS: observation})
        if Columns.ACTIONS in output:
            return self._to_env(output[Columns.ACTIONS])
        return self._to_env(self._most_likely(output[Columns.ACTION_DIST_INPUTS]))

    def _encode(self, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
        """What `environments.Encoded` does during training."""
        space = self._observation_space
        if environments.is_image(space):
            return inputs[0].float() / (255 if space.dtype == np.uint8 else 1)
        parts = zip(inputs, input_spaces(space).values(), strict=True)
        return torch.cat([_flatten(values, part) for values, part in parts], dim=1)

    def _most_likely(self, parameters: torch.Tensor) -> torch.Tensor:
        space = self._action_space
        if isinstance(space, spaces.Discrete):
            return parameters.argmax(-1)
        if isinstance(space, spaces.MultiDiscrete):
            each = torch.split(parameters, space.nvec.tolist(), dim=-1)
            return torch.stack([logits.argmax(-1) for logits in each], dim=1)
        if isinstance(space, spaces.Box):
            mean = parameters[:, : spaces.flatdim(space)]
            return torch.tanh(mean) if self._squashed else mean
        raise UserError(f"actions of the space {space} cannot be exported")

    def _to_env(self, action: torch.Tensor) -> torch.Tensor:
        space = self._action_space
        if not isinstance(space, spaces.Box):
            return action
        action = action.reshape(-1, *space.shape)
        low, high = _constant(space.low), _constant(space.high)
        if self._config.normalize_actions and space.is_bounded():
            action = low + (action + 1) * (high - low) / 2
        elif not self._config.clip_actions:
            return action
        return torch.minimum(torch.maximum(action, low), high)


def _constant(values: Any) -> torch.Tensor:
    return torch.tensor(np.array(values, np.float32))


def _flatten(values: torch.Tensor, space: Space) -> torch.Tensor:
    if isinstance(space, spaces.Discrete):
        return _one_hot(values, int(space.start), int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        columns = enumerate(zip(space.start.tolist(), space.nvec.tolist(), strict=True))
        return torch.cat([_one_hot(values[:, n], *choices) for n, choices in columns], dim=1)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return values.float().reshape(-1, spaces.flatdim(space))
    raise UserError(f"observations of the space {space} cannot be exported")


def _one_hot(values: torch.Tensor, start: int, count: int) -> torch.Tensor:
    return (values[:, None] == torch.tensor(list(range(start, start + count)))).float()
