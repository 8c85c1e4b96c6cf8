"""Gives NumPy 2 and gym 0.26 back what code written for earlier versions relies on.

Nothing changes for code that needs none of it: gym is changed only once something imports it, and
NumPy gives out an old name only to code that would otherwise fail on it.
"""

import dis
import functools
import io
import sys
from contextlib import redirect_stderr
from importlib.machinery import ModuleSpec, PathFinder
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
def offer() -> None:
    """Call it before any of the user's code is imported."""
    missing = np.__getattr__

    def old_name(name: str) -> Any:
        caller = sys._getframe(1)  # noqa: SLF001
        # `hasattr(np, "float")` only asks, and gets NumPy's own answer unless gym is in use.
        only_asks = "CALL" in dis.opname[caller.f_code.co_code[caller.f_lasti]]
        needed = name in _NUMPY and (not only_asks or "gym" in sys.modules)
        return _NUMPY[name] if needed else missing(name)

    vars(np)["__getattr__"] = old_name
    if "gym" in sys.modules:
        _restore_gym(sys.modules["gym"])
    else:
        sys.meta_path.insert(0, _GymFinder())


class _GymFinder:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name) if name == "gym" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_restore(gym: Any) -> None:
                with redirect_stderr(io.StringIO()):  # It prints a notice.
                    execute(gym)
                _restore_gym(gym)

            spec.loader.exec_module = execute_and_restore
        return spec  # type: ignore[no-any-return]


def _restore_gym(gym: Any) -> None:
    """gym's own wrappers, and so `gym.make`, would otherwise insist on the newer API."""
    if hasattr(gym.Env, "seed"):  # An image of the user's own may hold an older one.
        return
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
