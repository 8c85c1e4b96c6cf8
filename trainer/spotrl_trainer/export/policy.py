"""The trained policy as one torch module: raw observations in, actions for `env.step` out."""

import copy
from typing import Any

import numpy as np
import torch
import tree
from gymnasium import spaces
from ray.rllib.core.columns import Columns

from spotrl_trainer import ray_private
from spotrl_trainer.engines.rllib import filters
from spotrl_trainer.engines.rllib.env_runners import SquashedMean, networks
from spotrl_trainer.envs.normalize.observation_filter import CLIP
from spotrl_trainer.envs.spaces import leaves
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.envs.spaces.leaves import STATE_IN, STATE_OUT
from spotrl_trainer.errors import ExportError
from spotrl_trainer.export import graph, recurrence

# The filters, and connectors that only move data into a batch.
_EXPORTABLE = {
    "AddObservationsFromEpisodesToBatch", "AddTimeDimToBatchAndZeroPad", "AgentToModuleMapping",
    "AddStatesFromEpisodesToBatch", "BatchIndividualItems", "NumpyToTensor",
    "Normalize", "NormalizeEach",
}  # fmt: skip


class Policy(torch.nn.Module):
    def __init__(
        self, env_runner: Any, name: str, encoding: Encoding, probabilities: bool, played: list[Any]
    ) -> None:
        """`played` has some raw observations."""
        super().__init__()
        network, obs, actions = networks(env_runner)[name], encoding.observations, encoding.actions
        self._encoding = encoding
        self._normalized = env_runner.config.normalize_actions
        self._squashed = network.action_dist_cls is SquashedMean
        self._initial_state = network.get_initial_state()
        _refuse_own_connectors(env_runner)
        own = filters.by_policy(env_runner).get(name)
        self._scaling = own.scaling() if own else None
        fine = graph.too_fine_for_float32(obs, played, *self._scaling) if self._scaling else set()
        self._probabilities = probabilities and isinstance(actions.space, spaces.Discrete)
        self.network = copy.deepcopy(network)
        recurrence.unroll(self.network)
        states = {
            "".join(f"_{part}" for part in path): list(value.shape)
            for path, value in tree.flatten_with_path(self._initial_state)
        }
        names = leaves.input_names(obs.raw, actions.raw)
        self.inputs = {
            names[path]: graph.input_for(part.space, path in fine)
            for path, part in obs.parts.items()
        }
        self.inputs |= {STATE_IN + n: {"shape": s, "dtype": "float32"} for n, s in states.items()}
        self.outputs = list(map(leaves.output_names(actions.raw).__getitem__, actions.leaves))
        self.outputs += ["probabilities"] * self._probabilities
        self.outputs += [STATE_OUT + name for name in states]

    def example(self) -> tuple[torch.Tensor, ...]:
        inputs = self.inputs.values()
        return tuple(torch.zeros(3, *i["shape"], dtype=getattr(torch, i["dtype"])) for i in inputs)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        count, actions = len(self._encoding.observations.parts), self._encoding.actions
        batch, states = {Columns.OBS: self._observe(inputs[:count])}, inputs[count:]
        if states:
            batch = tree.map_structure(lambda each: each.unsqueeze(1), batch)
            batch[Columns.STATE_IN] = tree.unflatten_as(self._initial_state, list(states))
        output = self.network.forward_inference(batch)
        chooses = Columns.ACTIONS in output
        values = tree.flatten(output[Columns.ACTIONS if chooses else Columns.ACTION_DIST_INPUTS])
        values = [value.squeeze(1) for value in values] if states else values
        plain = values if chooses else graph.most_likely(actions, values[0], self._squashed)
        results = graph.decoded(actions, plain, self._normalized)
        if self._probabilities and chooses:
            results.append(graph.one_hot(values[0].reshape(-1, 1), [0], [int(actions.space.n)]))
        elif self._probabilities:
            results.append(values[0].softmax(-1))
        return *results, *(tree.flatten(output[Columns.STATE_OUT]) if states else [])

    def _observe(self, inputs: tuple[torch.Tensor, ...]) -> Any:
        observation = graph.observed(self._encoding.observations, inputs)
        if self._scaling is None:
            return observation
        mean, deviation = (graph.constant(values, np.float64) for values in self._scaling)
        return ((observation.double() - mean) / deviation).float().clamp(-CLIP, CLIP)


def _refuse_own_connectors(env_runner: Any) -> None:
    for connector in ray_private.observation_connectors(env_runner):
        if (name := type(connector).__name__) not in _EXPORTABLE:
            raise ExportError(f"the connector {name} cannot be exported; do its work in the env")
