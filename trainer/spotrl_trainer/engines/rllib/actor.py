"""RLlib's side of an export: its own play of a policy, and its RLModule as a plain module."""

import copy
from collections.abc import Generator, Iterator
from typing import Any

import tree
from ray.rllib.core.columns import Columns
from torch import Tensor

from spotrl_trainer import ray_private
from spotrl_trainer.engines.inference import Inference, InferenceModule
from spotrl_trainer.engines.rllib import configuration, env_runners, filters, recurrence
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.envs.trajectory import Trajectory
from spotrl_trainer.errors import ExportError
from spotrl_trainer.rollout.sampler import Policy

# The filters, and connectors that only move data into a batch.
_EXPORTABLE = {
    "AddObservationsFromEpisodesToBatch", "AddTimeDimToBatchAndZeroPad", "AgentToModuleMapping",
    "AddStatesFromEpisodesToBatch", "BatchIndividualItems", "NumpyToTensor",
    "Normalize", "NormalizeEach",
}  # fmt: skip
_STEPS_AT_ONCE = 10


class RLlibActor:
    def __init__(self, config: Any, policy: Policy, by_agent: dict[Any, Encoding]) -> None:
        self._config = config
        self._by_agent = by_agent
        self._env_runner = env_runners.greedy(config, policy, envs=1)

    def inference_module(self, name: str) -> InferenceModule:
        for connector in ray_private.observation_connectors(self._env_runner):
            if (kind := type(connector).__name__) not in _EXPORTABLE:
                raise ExportError(
                    f"the connector {kind} cannot be exported; do its work in the env"
                )
        return _RLlibInference(self._env_runner, name)

    def play(self, trajectory: Trajectory, seeds: Iterator[int]) -> Generator[None, None, None]:
        """Only once, since it closes the environment."""
        env = self._env_runner.env.unwrapped.envs[0]
        env.set_wrapper_attr("trajectory", trajectory)
        env.set_wrapper_attr("seeds", seeds)
        try:
            while True:
                self._env_runner.sample(num_timesteps=_STEPS_AT_ONCE)
                self._env_runner.get_metrics()  # Lets go of the episodes.
                yield from [None] * _STEPS_AT_ONCE
        finally:
            self._env_runner.stop()

    def with_drawn_observations(self) -> "RLlibActor":
        config = configuration.with_drawn_observations(self._config, self._by_agent)
        return RLlibActor(config, self._env_runner.get_state(), self._by_agent)


class _RLlibInference(InferenceModule):
    def __init__(self, env_runner: Any, name: str) -> None:
        own_filter = filters.by_policy(env_runner).get(name)
        super().__init__(
            own_filter.scaling() if own_filter else None, env_runner.config.normalize_actions
        )
        network = env_runners.networks(env_runner)[name]
        self.squashes = network.action_dist_cls is env_runners.SquashedMean
        self._initial_state = network.get_initial_state()
        self.state_shapes = {
            "".join(f"_{part}" for part in path): list(value.shape)
            for path, value in tree.flatten_with_path(self._initial_state)
        }
        self.network = copy.deepcopy(network)
        recurrence.unroll(self.network)

    def forward(self, obs: Any, *states: Tensor) -> Inference:
        batch = {Columns.OBS: obs}
        if states:  # A recurrent network takes sequences, here of one step.
            batch = tree.map_structure(lambda values: values.unsqueeze(1), batch)
            batch[Columns.STATE_IN] = tree.unflatten_as(self._initial_state, list(states))
        output = self.network.forward_inference(batch)
        has_actions = Columns.ACTIONS in output
        key = Columns.ACTIONS if has_actions else Columns.ACTION_DIST_INPUTS
        values = tree.flatten(output[key])
        if states:
            values = [step.squeeze(1) for step in values]
            states = tree.flatten(output[Columns.STATE_OUT])
        return Inference(values, None, states) if has_actions else Inference((), values[0], states)
