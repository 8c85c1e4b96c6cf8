"""Several environments, stepped together. One whose episode ends begins the next in that step."""

import copy
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from gymnasium import spaces

from spotrl_trainer.engines.arrays.buffers.rollout import Array
from spotrl_trainer.engines.arrays.recipe import Recipe
from spotrl_trainer.envs import making
from spotrl_trainer.envs.results import Result, info_numbers


def _reset(env: Any, seed: int | None = None) -> Any:
    return env.reset(seed=seed)[0]


def _step(env: Any, action: Any) -> Any:
    return env.step(action)


class Envs:
    def __init__(self, recipe: Recipe, count: int, runner: int, stagger_steps: int = 0) -> None:
        """Each first episode is cut somewhere within `stagger_steps`.

        Episodes of one length would otherwise keep in step, and a batch see only part of them.
        """

        def make(index: int) -> Any:
            own = making.Config(copy.deepcopy(recipe.spec.env_config))
            own.worker_index, own.vector_index = runner, index
            return recipe.make_env(own)

        # A thread that waits for its simulator lets the others go on.
        is_apart = recipe.spec.simulator and count > 1
        self._map: Callable[..., Iterator[Any]] = ThreadPoolExecutor(count).map if is_apart else map
        self._envs = list(self._map(make, range(count)))
        observations, actions = recipe.encoding.observations, recipe.encoding.actions
        self._encode, self._dtype = observations.quick_encoder()
        self._shape = count, *(observations.space.shape or ())
        self._decode = actions.decode_rows
        self._middle = self._half_range = None
        space = actions.space
        if (
            recipe.settings.normalize_actions
            and isinstance(space, spaces.Box)
            and space.is_bounded()
        ):
            self._half_range = (space.high - space.low) / 2
            self._middle = space.low + self._half_range
        self._info_keys = recipe.spec.info_keys
        self.returns = [0.0] * count  # Of the episodes under way.
        shares = (np.arange(count) + np.random.random()) / count if stagger_steps else np.zeros(0)
        self._cut_at = {n: math.ceil(share * stagger_steps) for n, share in enumerate(shares)}
        self._steps = 0
        self._began_at = [0] * count
        self._lengths: set[int] = set()  # Of the episodes that have ended by themselves.

    @property
    def have_one_length(self) -> bool:
        return len(self._lengths) == 1

    def reset(self, seed: int | None) -> Array:
        obs = np.empty(self._shape, self._dtype)
        seeds = [None if seed is None else seed + index for index in range(len(self._envs))]
        for index, observation in enumerate(self._map(_reset, self._envs, seeds)):
            obs[index] = self._encode(observation) if self._encode else observation
        self.returns = [0.0] * len(self._envs)
        return obs

    def step(
        self, actions: Array
    ) -> tuple[Array, list[float], list[bool], dict[int, tuple[Array, Result | None]]]:
        """Observations, rewards and terminations; and, by index, each ended episode's last
        observation and, unless it was cut, its result."""
        obs, encode, returns = np.empty(self._shape, self._dtype), self._encode, self.returns
        rewards, terminations, ends = [], [], dict[int, tuple[Array, Result | None]]()
        self._steps += 1
        outcomes = self._map(_step, self._envs, self._for_envs(actions))
        for index, (observation, reward, terminated, truncated, info) in enumerate(outcomes):
            obs[index] = encode(observation) if encode else observation
            rewards.append(float(reward))
            terminations.append(terminated)
            returns[index] += rewards[-1]
            if terminated or truncated:
                result = {"episode_return": returns[index], **info_numbers(info, self._info_keys)}
                ends[index] = obs[index].copy(), result
                returns[index] = 0.0
                self._lengths.add(self._steps - self._began_at[index])
        if self._cut_at:
            self._stagger(obs, ends)
        if ends:
            ended = [self._envs[index] for index in ends]
            for index, observation in zip(ends, self._map(_reset, ended), strict=True):
                obs[index] = encode(observation) if encode else observation
                self._began_at[index] = self._steps
        return obs, rewards, terminations, ends

    def _stagger(self, obs: Array, ends: dict[int, tuple[Array, Result | None]]) -> None:
        for index, at in list(self._cut_at.items()):
            if index not in ends and at <= self._steps:
                ends[index], self.returns[index] = (obs[index].copy(), None), 0.0
            if index in ends:
                del self._cut_at[index]

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _for_envs(self, actions: Array) -> Any:
        scaled = actions if self._middle is None else self._middle + actions * self._half_range
        return self._decode(scaled)
