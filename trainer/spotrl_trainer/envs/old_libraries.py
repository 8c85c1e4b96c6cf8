"""Gives NumPy 2 and gym 0.26 back what code written for earlier versions relies on."""

import functools
import io
from contextlib import redirect_stderr, suppress
from typing import Any

import numpy as np

_NUMPY = {
    "float": float, "int": int, "complex": complex, "object": object, "str": str,
    "bool8": np.bool_, "float_": np.float64, "complex_": np.complex128, "int0": np.intp,
    "string_": np.bytes_, "unicode_": np.str_, "Inf": np.inf, "Infinity": np.inf, "infty": np.inf,
    "PINF": np.inf, "NINF": -np.inf, "NaN": np.nan, "NAN": np.nan, "product": np.prod,
    "cumproduct": np.cumprod, "alltrue": np.all, "sometrue": np.any, "round_": np.round,
    "row_stack": np.vstack, "trapz": np.trapezoid, "mat": np.asmatrix,
    "in1d": lambda values, among: np.isin(np.ravel(values), among),
    "asscalar": lambda array: array.item(),
    "asfarray": lambda values, dtype=float: np.asarray(values, dtype),
}  # fmt: skip


class _Random(np.random.Generator):
    """gym's `np_random` was once a RandomState, and answers to the methods of both."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np.random.RandomState(self.bit_generator), name)


def has_info(reset: Any) -> bool:
    """Whether this is what the newer API's `reset` returns."""
    return type(reset) is tuple and len(reset) == 2 and isinstance(reset[1], dict)


@functools.cache
def restore() -> None:
    for name, value in _NUMPY.items():
        vars(np).setdefault(name, value)
    with suppress(ModuleNotFoundError), redirect_stderr(io.StringIO()):  # It prints a notice.
        import gym

        if not hasattr(gym.Env, "seed"):  # An image of the user's own may hold an older one.
            _restore_gym(gym)


def _restore_gym(gym: Any) -> None:
    """gym's own wrappers, and so `gym.make`, would otherwise insist on the newer API."""
    seeded = gym.utils.seeding.np_random

    def np_random(seed: int | None = None) -> Any:
        generator, seed = seeded(seed)
        return _Random(generator.bit_generator), seed

    def make(id: Any, *arguments: Any, make: Any = gym.make, **options: Any) -> Any:
        options["disable_env_checker"] = True
        try:
            return make(id, *arguments, **options)
        except gym.error.DeprecatedEnv:  # Such as Pendulum-v0. Without a version, it is the newest.
            return make(id.rpartition("-v")[0], *arguments, **options)

    def limited_step(self: Any, action: Any) -> Any:
        *result, ended, info = self.env.step(action)
        self._elapsed_steps += 1
        if self._elapsed_steps < self._max_episode_steps:
            return *result, ended, info
        old = {"TimeLimit.truncated": not ended} if len(result) == 2 else {}
        return *result, True, (info or {}) | old

    def observed_reset(self: Any, **options: Any) -> Any:
        result = self.env.reset(**options)
        new = has_info(result)
        return (self.observation(result[0]), result[1]) if new else self.observation(result)

    def observed_step(self: Any, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        return self.observation(observation), *rest

    def rewarded_step(self: Any, action: Any) -> Any:
        observation, reward, *rest = self.env.step(action)
        return observation, self.reward(reward), *rest

    gym.utils.seeding.np_random = np_random
    gym.Env.seed = lambda self, seed=None: []
    gym.Wrapper.seed = lambda self, seed=None: self.env.seed(seed)
    gym.make = make
    gym.wrappers.TimeLimit.step = limited_step
    gym.ObservationWrapper.reset, gym.ObservationWrapper.step = observed_reset, observed_step
    gym.RewardWrapper.step = rewarded_step
