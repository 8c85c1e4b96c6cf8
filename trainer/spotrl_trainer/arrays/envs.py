"""Several environments, stepped together. One whose episode ends begins the next in that step."""

import copy
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from spotrl_contract.spec.model import Spec
from spotrl_trainer.arrays.steps import Array
from spotrl_trainer.envs import making
from spotrl_trainer.envs.encoding import Encoding, is_pixels
from spotrl_trainer.errors import UserError
from spotrl_trainer.sampling.sampler import Result, result_of


class Envs:
    def __init__(self, spec: Spec, config: Any, count: int, runner: int, filtered: bool) -> None:
        assert spec.env
        self._envs: list[Any] = []
        for place in range(count):
            own = making.Config(copy.deepcopy(spec.env_config))
            own.worker_index, own.vector_index = runner, place
            self._envs.append(making.make(spec.env, own))
        encoding = Encoding(
            self._envs[0].observation_space, self._envs[0].action_space, as_is=False
        )
        keeps_bytes = is_pixels(encoding.raw) and not filtered
        plain = isinstance(encoding.raw, spaces.Box) and len(encoding.raw.shape) == 1
        self._encode = None if plain or keeps_bytes else encoding.encode
        self._shape = count, *(encoding.space.shape or ())
        self._dtype = np.uint8 if keeps_bytes else np.float32
        self._space = space = encoding.actions
        self._half_range = None
        if config.normalize_actions and isinstance(space, spaces.Box) and space.is_bounded():
            self._half_range = (space.high - space.low) / 2
        self._config = config
        self._info_keys = spec.info_keys
        self._returns = [0.0] * count

    def reset(self, seed: int | None) -> Array:
        seen = np.empty(self._shape, self._dtype)
        for place, env in enumerate(self._envs):
            observation = env.reset(seed=None if seed is None else seed + place)[0]
            seen[place] = self._encode(observation) if self._encode else observation
        self._returns = [0.0] * len(self._envs)
        return seen

    def step(
        self, actions: Array
    ) -> tuple[Array, list[float], list[bool], dict[int, tuple[Array, Result]]]:
        """Observations, rewards and terminations; and, by place, each ended episode's last
        observation and its result."""
        seen, encode, returns = np.empty(self._shape, self._dtype), self._encode, self._returns
        rewards, terminations, ends = [], [], {}
        for place, (env, action) in enumerate(
            zip(self._envs, self._for_envs(actions), strict=True)
        ):
            observation, reward, terminated, truncated, info = env.step(action)
            seen[place] = encode(observation) if encode else observation
            rewards.append(float(reward))
            terminations.append(terminated)
            returns[place] += rewards[-1]
            if terminated or truncated:
                ends[place] = seen[place].copy(), result_of(returns[place], info, self._info_keys)
                returns[place] = 0.0
                observation = env.reset()[0]
                seen[place] = encode(observation) if encode else observation
        if not math.isfinite(total := sum(rewards)):
            raise UserError(f"it gave a reward of {total}")
        return seen, rewards, terminations, ends

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _for_envs(self, actions: Array) -> Array:
        """A copy, since an environment may change its action in place."""
        space = self._space
        if not isinstance(space, spaces.Box):
            return actions.reshape(-1, *(space.shape or ())).astype(space.dtype)
        if self._half_range is not None:
            actions = space.low + (actions + 1) * self._half_range
        if self._half_range is not None or self._config.clip_actions:
            actions = np.minimum(np.maximum(actions, space.low), space.high)
        return actions.astype(space.dtype)
