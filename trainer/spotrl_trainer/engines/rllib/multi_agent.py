"""Environments of several agents, as RLlib's networks see them."""

import copy
from collections.abc import Iterator
from typing import Any

from ray.rllib.env.multi_agent_env import MultiAgentEnv

from spotrl_trainer.envs.compat.stand_in import StandIn
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.envs.trajectory import Trajectory


class EncodedAgents(StandIn, MultiAgentEnv):
    """RLlib wants this to be what `unwrapped` gives, so it stands in for the user's environment."""

    def __init__(self, env: Any, by_agent: dict[Any, Encoding]) -> None:
        self._env = env
        self._by_agent = by_agent
        self.possible_agents = list(by_agent)
        self.agents = list(by_agent)
        self.observation_spaces = {a: e.observations.unfiltered_space for a, e in by_agent.items()}
        self.action_spaces = {agent: value.actions.space for agent, value in by_agent.items()}
        self.trajectory: Trajectory | None = None
        self.seeds: Iterator[int] = iter(())  # Of its next episodes, whoever resets it.
        super().__init__()
        self._core = env.core

    def _encode(self, observations: dict[Any, Any]) -> dict[Any, Any]:
        self.agents = list(self._core.agents or self._by_agent)
        return {
            a: self._by_agent[a].observations.encode(observation)
            for a, observation in observations.items()
        }

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observations, infos = self._env.reset(seed=next(self.seeds, seed), options=options)
        if self.trajectory:
            self.trajectory.render = self._env.render
            self.trajectory.begin(observations)
        return self._encode(observations), infos

    def step(self, actions: dict[Any, Any]) -> Any:
        actions = {a: self._by_agent[a].actions.decode(action) for a, action in actions.items()}
        taken = copy.deepcopy(actions) if self.trajectory else {}
        observations, rewards, terminateds, truncateds, infos = self._env.step(actions)
        if self.trajectory:
            ended = terminateds.get("__all__") or truncateds.get("__all__")
            self.trajectory.step(taken, observations, float(sum(rewards.values())), ended)
        return self._encode(observations), rewards, terminateds, truncateds, infos

    def close(self) -> None:
        self._env.close()
