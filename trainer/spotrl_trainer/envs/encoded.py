"""One agent's environment as a network sees it."""

import copy
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium.wrappers.vector import DictInfoToList

from spotrl_trainer.envs.making import Env
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.envs.trajectory import Trajectory

_INFO = "info"


class EncodedEnv(gym.Wrapper[Any, Any, Any, Any]):
    """It packs up `info`, which a vector environment would merge, and fail on. See `OwnInfos`."""

    def __init__(self, env: Env, encoding: Encoding) -> None:
        super().__init__(env)
        self.trajectory: Trajectory | None = None
        self.seeds: Iterator[int] = iter(())  # Of its next episodes, whoever resets it.
        self.observation_space = encoding.observations.unfiltered_space
        self.action_space = encoding.actions.space
        self._encode = encoding.observations.encode
        self._decode = encoding.actions.decode

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        obs, info = self.env.reset(seed=next(self.seeds, seed), options=options)
        if self.trajectory:
            self.trajectory.render = self.env.render
            self.trajectory.begin({None: obs})
        return self._encode(obs), {_INFO: (dict(info),)}

    def step(self, action: Any) -> Any:
        action = self._decode(action)
        taken = copy.deepcopy(action) if self.trajectory else None
        obs, reward, terminated, truncated, info = self.env.step(action)
        if self.trajectory:
            self.trajectory.step({None: taken}, {None: obs}, float(reward), terminated or truncated)
        return self._encode(obs), reward, terminated, truncated, {_INFO: (dict(info),)}


class OwnInfos(DictInfoToList):
    """RLlib's wrapper for a vector of `EncodedEnv`, with each info as its environment gave it."""

    def reset(self, **options: Any) -> Any:
        return _unpacked(*super().reset(**options))

    def step(self, actions: Any) -> Any:
        return _unpacked(*super().step(actions))


def _unpacked(*result: Any) -> Any:
    return *result[:-1], [info[_INFO][0] for info in result[-1]]
