"""Several agents as one, for the probes that measure an environment."""

from typing import Any

import gymnasium as gym

from spotrl_trainer.envs.agents import ALL, Agents
from spotrl_trainer.envs.players import RandomPlay, Seat
from spotrl_trainer.envs.spaces import masks
from spotrl_trainer.envs.spaces.leaves import MASK


class AsOneAgent(gym.Env[Any, Any]):
    """Whatever it is told, its agents play at random, as the seed of their episode has it."""

    def __init__(self, env: Agents) -> None:
        self.action_space = gym.spaces.Discrete(1)
        self._env = env
        self._episodes = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._episodes = self._episodes + 1 if seed is None else seed
        self._waiting, self._infos = self._env.reset(seed=seed)
        self._acts: dict[Any, Any] = {}
        return self._waiting, {}

    def step(self, action: Any) -> Any:
        actions = {agent: self._act(agent, own) for agent, own in self._waiting.items()}
        obs, rewards, terminated, truncated, self._infos = self._env.step(actions)
        self._waiting = {
            a: own for a, own in obs.items() if not (terminated.get(a) or truncated.get(a))
        }
        return obs, sum(rewards.values()), bool(terminated.get(ALL)), bool(truncated.get(ALL)), {}

    def _act(self, agent: Any, observation: Any) -> Any:
        observations, actions = self._env.spaces[agent]
        mask = self._infos.get(agent, {}).get(MASK)
        if mask is not None and (size := masks.size(mask)):
            observations = masks.widened(observations, size)
            observation = masks.added(observation, mask, size)
        if agent not in self._acts:
            seat = Seat(agent, observations, actions, mask_is_added=False, seed=self._episodes)
            self._acts[agent] = RandomPlay()(seat)
        return self._acts[agent](observation)
