"""Stands between the user's environment and RLlib, whose networks take one vector or image."""

import copy
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from spotrl_trainer.envs import making
from spotrl_trainer.envs.making import Env, Space

MASK = "action_mask"


@dataclass(frozen=True)
class Encoding:
    """One agent's raw observations as float32. An exported model does the same inside itself."""

    raw: Space
    actions: Space
    as_is: bool  # A user's own RLModule gets the observations that it was written for.

    @property
    def mask_size(self) -> int:
        masked = isinstance(self.raw, spaces.Dict) and MASK in self.raw.spaces and not self.as_is
        return spaces.flatdim(self.parts[MASK]) if masked else 0

    @property
    def parts(self) -> dict[str, Space]:
        """The model's inputs, with the mask last."""
        if not isinstance(self.raw, spaces.Dict):
            return {"observation": self.raw}
        return dict(sorted(self.raw.spaces.items(), key=lambda item: item[0] == MASK))

    @property
    def is_image(self) -> bool:
        return isinstance(self.raw, spaces.Box) and len(self.raw.shape) == 3

    @property
    def space(self) -> Space:
        if self.as_is:
            return self.raw
        shape = self.raw.shape if self.is_image else (spaces.flatdim(self.raw),)
        return spaces.Box(-np.inf, np.inf, shape, np.float32)

    def encode(self, observation: Any) -> Any:
        if self.as_is:
            return observation
        if not isinstance(self.raw, spaces.Dict):
            return self._scaled(self.raw, observation, flat=not self.is_image)
        return np.concatenate([self._scaled(s, observation[key]) for key, s in self.parts.items()])

    @staticmethod
    def _scaled(space: Space, value: Any, flat: bool = True) -> Any:
        if not isinstance(space, spaces.Box):
            return np.array(spaces.flatten(space, value), np.float32)
        values = np.array(value, np.float32).reshape(-1 if flat else space.shape)
        return values / np.float32(255) if is_pixels(space) else values


def is_pixels(space: Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8


@dataclass
class Tape:
    """What a served model would be given, and what the trained policy did about it."""

    most_steps: int
    # By agent: whether it is the first of an episode, the raw observation, and the action.
    steps: dict[Any, list[tuple[bool, Any, Any]]] = field(default_factory=lambda: defaultdict(list))
    returns: list[float] = field(default_factory=list)
    count: int = 0

    def begin(self, observations: dict[Any, Any]) -> None:
        self._seen, self._return = copy.deepcopy(observations), 0.0
        self._acted: set[Any] = set()

    def step(self, actions: dict[Any, Any], observations: Any, reward: float, ended: bool) -> None:
        for agent, action in actions.items():
            if len(self.steps[agent]) < self.most_steps:
                self.steps[agent].append((agent not in self._acted, self._seen[agent], action))
        self._acted |= actions.keys()
        self._seen |= copy.deepcopy(observations)
        self._return, self.count = self._return + reward, self.count + 1
        self.returns += [self._return] * bool(ended)


def encodings(env: Env, as_is: bool) -> dict[Any, Encoding]:
    return {agent: Encoding(*both, as_is) for agent, both in making.agent_spaces(env).items()}


def encoded(env: Env, as_is: bool) -> Any:
    by_agent = encodings(env, as_is)
    return _OneAgent(env, by_agent[None]) if None in by_agent else _ManyAgents(env, by_agent)


class _OneAgent(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, encoding: Encoding) -> None:
        super().__init__(env)
        self.observation_space, self._encode = encoding.space, encoding.encode
        self.picture = env.render
        self.tape: Tape | None = None

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        if self.tape:
            self.tape.begin({None: observation})
        return self._encode(observation), info

    def step(self, action: Any) -> Any:
        taken = copy.copy(action) if self.tape else None
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self.tape:
            self.tape.step(
                {None: taken}, {None: observation}, float(reward), terminated or truncated
            )
        return self._encode(observation), reward, terminated, truncated, info


class _ManyAgents(MultiAgentEnv):
    def __init__(self, env: Any, by_agent: dict[Any, Encoding]) -> None:
        self._env, self._by_agent = env, by_agent
        self.picture = env.render
        self.possible_agents, self.agents = list(by_agent), list(env.unwrapped.agents or by_agent)
        self.observation_spaces = {agent: each.space for agent, each in by_agent.items()}
        self.action_spaces = {agent: each.actions for agent, each in by_agent.items()}
        self.tape: Tape | None = None
        super().__init__()

    def _encode(self, observations: dict[Any, Any]) -> dict[Any, Any]:
        self.agents = list(self._env.unwrapped.agents or self._by_agent)
        return {agent: self._by_agent[agent].encode(each) for agent, each in observations.items()}

    def reset(self, **options: Any) -> Any:
        observations, infos = self._env.reset(**options)
        if self.tape:
            self.tape.begin(observations)
        return self._encode(observations), infos

    def step(self, actions: dict[Any, Any]) -> Any:
        observations, rewards, terminateds, truncateds, infos = self._env.step(actions)
        if self.tape:
            ended = terminateds.get("__all__") or truncateds.get("__all__")
            self.tape.step(actions, observations, float(sum(rewards.values())), ended)
        return self._encode(observations), rewards, terminateds, truncateds, infos

    def close(self) -> None:
        self._env.close()
