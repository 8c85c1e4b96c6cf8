"""The trained policy as one torch module: raw observations in, actions for `env.step` out."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from spotrl_trainer.engines.inference import InferenceModule
from spotrl_trainer.envs.normalize.observation_filter import CLIP
from spotrl_trainer.envs.spaces import leaves
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.envs.spaces.leaves import STATE_IN, STATE_OUT
from spotrl_trainer.export import graph


class Policy(torch.nn.Module):
    def __init__(
        self, network: InferenceModule, encoding: Encoding, probabilities: bool, played: list[Any]
    ) -> None:
        """`played` has some raw observations."""
        super().__init__()
        obs, actions, states = encoding.observations, encoding.actions, network.state_shapes
        self.network = network
        self._encoding = encoding
        self._probabilities = probabilities and isinstance(actions.space, spaces.Discrete)
        fine = (
            graph.too_fine_for_float32(obs, played, *network.scaling) if network.scaling else set()
        )
        names = leaves.input_names(obs.raw, actions.raw)
        self.inputs = {
            names[path]: graph.input_for(part.space, path in fine)
            for path, part in obs.parts.items()
        }
        self.inputs |= {STATE_IN + n: {"shape": s, "dtype": "float32"} for n, s in states.items()}
        self.outputs = list(map(leaves.output_names(actions.raw).__getitem__, actions.leaves))
        if self._probabilities:
            self.outputs.append("probabilities")
        self.outputs += [STATE_OUT + name for name in states]

    def example(self) -> tuple[torch.Tensor, ...]:
        inputs = self.inputs.values()
        return tuple(torch.zeros(3, *i["shape"], dtype=getattr(torch, i["dtype"])) for i in inputs)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        count, actions = len(self._encoding.observations.parts), self._encoding.actions
        chosen, dist_inputs, states = self.network(self._observe(inputs[:count]), *inputs[count:])
        plain = chosen or graph.most_likely(actions, dist_inputs, self.network.squashes)
        results = graph.decoded(actions, plain, self.network.normalize_actions)
        if self._probabilities and chosen:
            results.append(graph.one_hot(chosen[0].reshape(-1, 1), [0], [int(actions.space.n)]))
        elif self._probabilities:
            results.append(dist_inputs.softmax(-1))
        return *results, *states

    def _observe(self, inputs: tuple[torch.Tensor, ...]) -> Any:
        observation = graph.observed(self._encoding.observations, inputs)
        if self.network.scaling is None:
            return observation
        mean, deviation = (graph.constant(values, np.float64) for values in self.network.scaling)
        return ((observation.double() - mean) / deviation).float().clamp(-CLIP, CLIP)
