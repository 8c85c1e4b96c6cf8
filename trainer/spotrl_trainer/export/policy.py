"""The trained policy as one torch module: raw observations in, actions for `env.step` out."""

import copy
from typing import Any

import numpy as np
import torch
import tree
from gymnasium import spaces
from ray.rllib.core.columns import Columns

from spotrl_trainer import ray_private
from spotrl_trainer.envs.encoding import Encoding, is_pixels
from spotrl_trainer.envs.making import Space
from spotrl_trainer.envs.observation_filter import CLIP
from spotrl_trainer.errors import UserError
from spotrl_trainer.export import recurrence
from spotrl_trainer.export.playback import STATE_IN, STATE_OUT
from spotrl_trainer.rllib import filters
from spotrl_trainer.rllib.env_runners import SquashedMean

# Connectors that only move data into a batch, and so need nothing inside a model.
_PLUMBING = {
    "AddObservationsFromEpisodesToBatch", "AddTimeDimToBatchAndZeroPad", "AgentToModuleMapping",
    "AddStatesFromEpisodesToBatch", "BatchIndividualItems", "NumpyToTensor",
}  # fmt: skip


class ExportError(UserError):
    """This policy cannot be made into a model, however well it is trained."""


class Policy(torch.nn.Module):
    def __init__(
        self, env_runner: Any, network: Any, encoding: Encoding, probabilities: bool
    ) -> None:
        super().__init__()
        self._config, self._encoding = env_runner.config, encoding
        self._squashed = network.action_dist_cls is SquashedMean
        self._initial_state = network.get_initial_state()
        self.network = copy.deepcopy(network)
        recurrence.unroll(self.network)
        self._filter: filters.Normalize | None = None
        for connector in ray_private.observation_connectors(env_runner):
            if isinstance(connector, filters.Normalize):
                self._filter = connector
            elif (name := type(connector).__name__) not in _PLUMBING:
                raise ExportError(
                    f"the connector {name} cannot be exported; do its work in the env"
                )
        states = {
            "".join(f"_{part}" for part in path): list(value.shape)
            for path, value in tree.flatten_with_path(self._initial_state)
        }
        self.inputs = {name: _input(name, space) for name, space in encoding.parts.items()}
        self.inputs |= {STATE_IN + n: {"shape": s, "dtype": "float32"} for n, s in states.items()}
        self._probabilities = probabilities and isinstance(encoding.actions, spaces.Discrete)
        self.outputs = ["action", *["probabilities"] * self._probabilities]
        self.outputs += [STATE_OUT + name for name in states]

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        count = len(self._encoding.parts)
        batch, states = {Columns.OBS: self._observe(inputs[:count])}, inputs[count:]
        if states:
            batch = tree.map_structure(lambda each: each.unsqueeze(1), batch)
            batch[Columns.STATE_IN] = tree.unflatten_as(self._initial_state, list(states))
        output = self.network.forward_inference(batch)
        chooses = Columns.ACTIONS in output
        values = output[Columns.ACTIONS if chooses else Columns.ACTION_DIST_INPUTS]
        values = values.squeeze(1) if states else values
        results = [self._to_env(values if chooses else self._most_likely(values))]
        if self._probabilities:
            choices = spaces.flatdim(self._encoding.actions)
            results.append(_one_hot(values, 0, choices) if chooses else values.softmax(-1))
        return *results, *(tree.flatten(output[Columns.STATE_OUT]) if states else [])

    def _observe(self, inputs: tuple[torch.Tensor, ...]) -> Any:
        """What `Encoding` and the filter do during training."""
        encoding = self._encoding
        if encoding.as_is and isinstance(encoding.raw, spaces.Dict):
            return dict(zip(encoding.parts, inputs, strict=True))
        if encoding.as_is:
            observation = inputs[0]
        elif encoding.is_image:
            observation = inputs[0].float() / (255 if is_pixels(encoding.raw) else 1)
        else:
            observation = torch.cat(list(map(_flatten, inputs, encoding.parts.values())), dim=1)
        if self._filter is None:
            return observation
        mean, deviation = map(_constant, self._filter.scaling())
        return ((observation - mean) / deviation).clamp(-CLIP, CLIP)

    def _most_likely(self, parameters: torch.Tensor) -> torch.Tensor:
        space = self._encoding.actions
        if isinstance(space, spaces.Discrete):
            return parameters.argmax(-1)
        if isinstance(space, spaces.MultiDiscrete):
            each = torch.split(parameters, space.nvec.tolist(), dim=-1)
            return torch.stack([logits.argmax(-1) for logits in each], dim=1)
        if isinstance(space, spaces.Box):
            mean = parameters[:, : spaces.flatdim(space)]
            return torch.tanh(mean) if self._squashed else mean
        raise ExportError(f"actions of the space {space} cannot be exported")

    def _to_env(self, action: torch.Tensor) -> torch.Tensor:
        space = self._encoding.actions
        if not isinstance(space, spaces.Box):
            return action
        action = action.reshape(-1, *space.shape)
        low, high = _constant(space.low), _constant(space.high)
        if self._config.normalize_actions and space.is_bounded():
            action = low + (action + 1) * (high - low) / 2
        elif not self._config.clip_actions:
            return action
        return torch.minimum(torch.maximum(action, low), high)


def _input(name: str, space: Space) -> dict[str, Any]:
    """Floats are float32 whatever the space says; pixels stay bytes; other integers are int64."""
    if space.shape is None:
        raise ExportError(f"{name}: the space {space} cannot be a model's input; use a flat Dict")
    floating = np.issubdtype(space.dtype or np.float32, np.floating)
    dtype = "uint8" if is_pixels(space) else "float32" if floating else "int64"
    return {"shape": [int(size) for size in space.shape], "dtype": dtype}


def _constant(values: Any) -> torch.Tensor:
    return torch.tensor(np.array(values, np.float32))


def _flatten(values: torch.Tensor, space: Space) -> torch.Tensor:
    if isinstance(space, spaces.Discrete):
        return _one_hot(values, int(space.start), int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        columns = enumerate(zip(space.start.tolist(), space.nvec.tolist(), strict=True))
        return torch.cat([_one_hot(values[:, n], *choices) for n, choices in columns], dim=1)
    return values.float().reshape(-1, spaces.flatdim(space)) / (255 if is_pixels(space) else 1)


def _one_hot(values: torch.Tensor, start: int, count: int) -> torch.Tensor:
    return (values[:, None] == torch.tensor(list(range(start, start + count)))).float()
