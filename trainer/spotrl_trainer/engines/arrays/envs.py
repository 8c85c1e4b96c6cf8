"""A batch of environments: arrays in, and arrays out, with a row for each."""

import copy
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from spotrl_trainer.engines.arrays.buffers.rollout import Array
from spotrl_trainer.engines.arrays.recipe import Recipe
from spotrl_trainer.envs import vector
from spotrl_trainer.envs.results import Result, info_numbers
from spotrl_trainer.errors import UserError

_LEAST_NATIVE = 8  # Environments. Below it, NumPy's overhead outweighs a vector form's gain.

Ends = dict[int, tuple[Array, Result | None]]


class VecStep(NamedTuple):
    obs: Array  # Where an episode has ended, the next one's first.
    rewards: Any
    terminated: Any
    ends: Ends  # By row: an ended episode's last observation and, unless it was cut, its result.
    skipped: Array | None = None  # Rows whose step was only a reset. Each is also in `ends`.


def for_training(recipe: Recipe, runner: int) -> "Copies | Vectors":
    spec, count = recipe.spec, recipe.settings.num_envs_per_env_runner
    is_plain = not (spec.env_wrappers or spec.simulator or spec.head_only_learns or spec.info_keys)
    if recipe.vector_size:
        batches = [recipe.env(runner, 0, count).vector]
        while sum(batch.count for batch in batches) < count:
            batches.append(recipe.env(runner, len(batches), count).vector)
        return Vectors(recipe, batches)
    if (
        is_plain
        and recipe.may_be_native
        and count >= _LEAST_NATIVE
        and (native := vector.native(spec.env or "", copy.deepcopy(spec.env_config), count))
    ):
        return Vectors(recipe, [native])
    return Copies(recipe, count, runner, recipe.settings.stagger_steps)


def _reset(env: Any, seed: int | None = None) -> Any:
    return env.reset(seed=seed)[0]


def _step(env: Any, action: Any) -> Any:
    return env.step(action)


class _Batch:
    def __init__(self, recipe: Recipe, count: int) -> None:
        observations = recipe.encoding.observations
        self.count = count
        self._encode, self._dtype = observations.quick_encoder()
        self._shape = count, *(observations.space.shape or ())
        self._decode = recipe.decode
        self._info_keys = recipe.spec.info_keys
        self._steps = 0
        self._began_at = [0] * count
        self._lengths: set[int] = set()  # Of the episodes that have ended by themselves.

    @property
    def have_one_length(self) -> bool:
        return len(self._lengths) == 1


class Copies(_Batch):
    """Copies of a plain environment, as in `DummyVecEnv`: each resets in the step that ends it."""

    def __init__(self, recipe: Recipe, count: int, runner: int, stagger_steps: int = 0) -> None:
        """Each first episode is cut somewhere within `stagger_steps`.

        Episodes of one length would otherwise keep in step, and a batch see only part of them.
        """
        super().__init__(recipe, count)
        # A thread that waits for its simulator lets the others go on.
        threaded = recipe.spec.simulator and count > 1
        self._map: Callable[..., Iterator[Any]] = ThreadPoolExecutor(count).map if threaded else map
        self._envs = list(self._map(partial(recipe.env, runner), range(count)))
        self.returns = [0.0] * count  # Of the episodes under way.
        self._cut_at: dict[int, int] = {}
        if stagger_steps:
            shares = (np.arange(count) + np.random.random()) / count
            self._cut_at = {n: math.ceil(share * stagger_steps) for n, share in enumerate(shares)}

    def reset(self, seed: int | None) -> Array:
        obs = np.empty(self._shape, self._dtype)
        seeds = [None if seed is None else seed + index for index in range(len(self._envs))]
        for index, observation in enumerate(self._map(_reset, self._envs, seeds)):
            obs[index] = self._encode(observation) if self._encode else observation
        self.returns = [0.0] * len(self._envs)
        return obs

    def step(self, actions: Array) -> VecStep:
        obs, encode, returns = np.empty(self._shape, self._dtype), self._encode, self.returns
        rewards, terminations, ends = [], [], Ends()
        self._steps += 1
        outcomes = self._map(_step, self._envs, self._decode(actions))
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
        return VecStep(obs, rewards, terminations, ends)

    def _stagger(self, obs: Array, ends: Ends) -> None:
        for index, at in list(self._cut_at.items()):
            if index not in ends and at <= self._steps:
                ends[index], self.returns[index] = (obs[index].copy(), None), 0.0
            if index in ends:
                del self._cut_at[index]

    def close(self) -> None:
        for env in self._envs:
            env.close()


class Vectors(_Batch):
    """The user's own vector environments. Usually there is just one."""

    def __init__(self, recipe: Recipe, batches: list[vector.Vector]) -> None:
        super().__init__(recipe, sum(batch.count for batch in batches))
        offsets = np.cumsum([0, *(batch.count for batch in batches)]).tolist()
        self._batches = list(zip(offsets, batches, strict=False))
        self._returns = np.zeros(self.count)

    def reset(self, seed: int | None) -> Array:
        obs = np.empty(self._shape, self._dtype)
        for offset, batch in self._batches:
            self._fill(obs[offset:], batch, batch.reset(None if seed is None else seed + offset)[0])
        return obs

    def step(self, actions: Array) -> VecStep:
        obs, decoded, ends = np.empty(self._shape, self._dtype), self._decode(actions), Ends()
        rewards, terminated = np.empty(self.count), np.empty(self.count, bool)
        skipped = None
        self._steps += 1
        for offset, batch in self._batches:
            rows = slice(offset, offset + batch.count)
            step = batch.step(batch.batch(decoded[rows]))
            self._fill(obs[rows], batch, step.observations)
            rewards[rows], terminated[rows] = step.rewards, step.terminated
            if step.skipped is not None:
                skipped = np.zeros(self.count, bool) if skipped is None else skipped
                skipped[rows] = step.skipped
                rewards[skipped] = 0
            self._returns[rows] += rewards[rows]
            for index, final in step.final_obs.items():
                info = info_numbers(step.info_of(index), self._info_keys) if self._info_keys else {}
                ends[offset + index] = self._ended(offset + index, final, info)
        if skipped is not None:
            for row in np.flatnonzero(skipped).tolist():
                ends[row], self._began_at[row] = (obs[row], None), self._steps
        if not (np.isfinite(rewards).all() and np.isfinite(obs).all()):
            raise UserError(
                "env: its `step` gave a NaN or an infinity; it must give finite numbers"
            )
        return VecStep(obs, rewards, terminated, ends, skipped)

    def close(self) -> None:
        for _, batch in self._batches:
            batch.env.close()

    def _ended(self, row: int, final: Any, info: Result) -> tuple[Array, Result]:
        result = {"episode_return": float(self._returns[row]), **info}
        self._lengths.add(self._steps - self._began_at[row])
        self._returns[row], self._began_at[row] = 0, self._steps
        return np.asarray(self._encode(final) if self._encode else final, self._dtype), result

    def _fill(self, rows: Array, batch: vector.Vector, observations: Any) -> None:
        if not self._encode:
            rows[: batch.count] = observations
            return
        for index in range(batch.count):
            rows[index] = self._encode(batch.row(observations, index))
