"""Environments of several agents, RLlib's or PettingZoo's, behind one interface without Ray."""

import inspect
from typing import Any

from spotrl_trainer.envs.compat import adapter
from spotrl_trainer.envs.spaces import conforming, masks
from spotrl_trainer.envs.spaces.conforming import MismatchError
from spotrl_trainer.envs.spaces.leaves import MASK, Space
from spotrl_trainer.errors import UserError

ALL = "__all__"
ByAgent = dict[Any, Any]  # A single agent is named None.


class Agents:
    """Its methods are those of RLlib's MultiAgentEnv. Whoever is given an observation acts next."""

    def __init__(self, env: Any, masked: dict[Any, int]) -> None:
        """Each agent in `masked` gets that many entries from `info` added to its observation."""
        self.core = getattr(env, "unwrapped", env)
        self._env = env
        self._masked = masked
        self._spaces = self._own_spaces()

    @property
    def spaces(self) -> dict[Any, tuple[Space, Space]]:
        """Each agent's observations and actions."""
        masked = self._masked
        return {
            agent: (masks.widened(obs, masked[agent]) if agent in masked else obs, actions)
            for agent, (obs, actions) in self._spaces.items()
        }

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, infos = self._reset(seed=seed, options=options)
        return self._observed(observations, infos, "reset")

    def step(self, actions: ByAgent) -> tuple[ByAgent, ...]:
        observations, rewards, *ends, infos = self._step(actions)
        observations, infos = self._observed(observations, infos, "step")
        try:
            rewards = {agent: conforming.reward(own, final=True) for agent, own in rewards.items()}
        except MismatchError as mismatch:
            raise mismatch.blaming(self.core, "step") from None
        return observations, rewards, *ends, infos

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def _own_spaces(self) -> dict[Any, tuple[Space, Space]]:
        core = self.core
        if not inspect.signature(self._env.reset).parameters:
            remedy = (
                "give it `reset(seed, options)`, a `step` of five values, and `possible_agents`"
            )
            raise UserError(f"env: {type(core).__name__} has RLlib's old multi-agent API; {remedy}")
        agents = core.possible_agents or core.agents
        return {
            agent: (core.get_observation_space(agent), core.get_action_space(agent))
            for agent in agents
        }

    def _reset(self, **options: Any) -> Any:
        return self._env.reset(**options)

    def _step(self, actions: ByAgent) -> Any:
        return self._env.step(actions)

    def _observed(self, observations: ByAgent, infos: Any, method: str) -> tuple[ByAgent, ByAgent]:
        # RLlib would take any other key of `infos` for one more agent.
        known = {*observations, "__common__"}
        infos = {k: v for k, v in (infos or {}).items() if k in known and isinstance(v, dict)}
        try:
            obs = {
                agent: conforming.observation(self._spaces[agent][0], own, True, (agent,))
                for agent, own in observations.items()
            }
        except MismatchError as mismatch:
            raise mismatch.blaming(self.core, method) from None
        for agent in obs.keys() & self._masked.keys():
            mask = infos.get(agent, {}).get(MASK)
            obs[agent] = masks.added(obs[agent], mask, self._masked[agent])
        return obs, infos


class _Parallel(Agents):
    """PettingZoo's API in which all agents act at once."""

    def render(self) -> Any:
        return adapter.picture(self._env)

    def _own_spaces(self) -> dict[Any, tuple[Space, Space]]:
        env = self._env
        return {
            agent: (
                adapter.converted(env.observation_space(agent), env, "observation_space"),
                adapter.converted(env.action_space(agent), env, "action_space"),
            )
            for agent in env.possible_agents
        }

    def _step(self, actions: ByAgent) -> Any:
        return self._with_ending(*self._env.step(actions))

    def _with_ending(
        self, obs: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> Any:
        is_over = all(terminated.get(agent) or truncated.get(agent) for agent in self._env.agents)
        terminated = {**terminated, ALL: is_over and all(terminated.values())}
        truncated = {**truncated, ALL: is_over and not terminated[ALL]}
        return obs, dict(rewards), terminated, truncated, infos


class _Aec(_Parallel):
    """PettingZoo's AEC API. An agent's reward is what it has earned since its last turn."""

    def _reset(self, **options: Any) -> Any:
        self._env.reset(**options)
        obs, *_, infos = self._until_a_turn()
        return obs, infos

    def _step(self, actions: ByAgent) -> Any:
        self._env.step(actions[self._env.agent_selection])
        return self._with_ending(*self._until_a_turn())

    def _until_a_turn(self) -> list[ByAgent]:
        """Each agent that has finished takes one more turn, to leave."""
        env, lasts = self._env, {}
        while env.agents:
            lasts[env.agent_selection] = last = env.last()
            if not any(last[2:4]):
                break
            env.step(None)
        return [{agent: last[place] for agent, last in lasts.items()} for place in range(5)]


def kind_of(env: Any) -> type[Agents] | None:
    """By its methods, so that neither library need be imported. None for a single agent."""
    if hasattr(getattr(env, "unwrapped", env), "get_observation_space"):
        return Agents
    if hasattr(env, "possible_agents") and callable(getattr(env, "action_space", None)):
        return _Aec if hasattr(env, "last") else _Parallel
    return None
