"""Wrappers that learn statistics. Each copy of an environment would learn its own, and no
checkpoint or model would have them. So spotrl's filters take their place, or they are refused.

What a wrapper does is found by trying a copy of it on made-up steps.
"""

import copy
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from spotrl_trainer.envs.compat.adapter import Adapter, converted
from spotrl_trainer.envs.spaces import leaves
from spotrl_trainer.errors import UserError

# By the name that gym and Gymnasium have for a wrapper: the setting that does its work.
SETTINGS: dict[str, dict[str, Any]] = {
    "NormalizeObservation": {"observation_filter": "MeanStdFilter"},
    "NormalizeReward": {"normalize_rewards": True},
}
_REMEDY = "remove it, and set `config.observation_filter: MeanStdFilter` or `normalize_rewards`"
_LIBRARIES = ("gym", "gymnasium", "stable_baselines3", "spotrl_trainer")
_STEPS = 40  # In a made-up episode. A stack of frames has forgotten the last one by its end.


def take_over(env: Any) -> list[str]:
    """Bypasses the known normalisers, and any clip of what they give. Returns their names."""
    layers, bypassed = list(_wrappers(env))[::-1], []
    for place, wrapper in enumerate(layers):
        name = type(wrapper).__name__
        learns = _is_of_a_library(wrapper) and getattr(wrapper, "update_running_mean", True)
        if name in SETTINGS and learns:
            outer = (layer for layer in layers[place + 1 :] if _may_change_steps(layer))
            bypassed += [wrapper, *(layer for layer in outer if _is_clip(layer, after=name))]
    for wrapper in sorted(bypassed, key=layers.index):
        wrapper.reset, wrapper.step = wrapper.env.reset, wrapper.env.step
        wrapper.observation_space = wrapper.env.observation_space
    return [type(wrapper).__name__ for wrapper in bypassed]


def refuse_others(env: Any) -> None:
    for wrapper in filter(_may_change_steps, _wrappers(env)):
        if "step" not in vars(wrapper) and _learns(wrapper):
            raise UserError(
                f"env: {type(wrapper).__name__} learns statistics from earlier episodes, which "
                f"neither a checkpoint nor the model would have; {_REMEDY}"
            )


def _wrappers(env: Any) -> Iterator[Any]:
    """Outermost first."""
    while hasattr(inner := getattr(env, "__dict__", {}).get("env"), "step"):
        yield env
        env = env.adapted if isinstance(env, Adapter) else inner


def _is_of_a_library(wrapper: Any) -> bool:
    return type(wrapper).__module__.partition(".")[0] in _LIBRARIES


def _may_change_steps(wrapper: Any) -> bool:
    """The libraries' monitors and recorders, which write files, are not tried."""
    name = type(wrapper).__name__
    return "Observation" in name or "Reward" in name or not _is_of_a_library(wrapper)


def _is_clip(wrapper: Any, after: str) -> bool:
    """Whether it clips the output of the normaliser `after`. Any other change raises UserError."""
    if type(wrapper).__name__ in SETTINGS:
        return False
    part = int(after == "NormalizeReward")
    small, large = (_passes_on(wrapper, part, size) for size in (2, 10_000))
    if not small or not (large or _passes_on(wrapper, 1 - part, 10_000)):
        raise UserError(
            f"env: {type(wrapper).__name__} changes what {after} gives, so spotrl's own filter, "
            f"which is saved and is in the model, cannot take that one's place; put {after} last"
        )
    return not large


def _passes_on(wrapper: Any, part: int, size: float) -> bool:
    """`part` is 0 for observations, and 1 for rewards."""
    given = np.float32(1.25 * size)
    steps = _probe(wrapper, [given], spread=0)
    return bool(steps) and given in steps[-1][part].astype(np.float32)


def _learns(wrapper: Any) -> bool:
    """Whether an episode depends on what the last one showed, by more than any noise."""
    last = [_flat(tuple(_probe(wrapper, [size, 1], spread=1)[-10:])) for size in (1, 1, 100)]
    if len({values.size for values in last}) > 1 or not last[0].size:
        return False
    noise, effect = (np.abs(last[0] - other).mean() for other in last[1:])
    return bool(effect > 10 * noise + 1e-3 * np.abs(last[0]).mean())


def _probe(wrapper: Any, sizes: list[Any], spread: float) -> list[tuple[Any, Any]]:
    """What a copy gives over an episode of each size, or nothing if it cannot be tried."""
    for is_old in (False, True):
        with suppress(Exception):
            source, steps = _FakeEnv(wrapper.env, spread, is_old), []
            shared = {id(layer.env): layer.env for layer in _wrappers(wrapper)}
            tried = copy.deepcopy(wrapper, shared | {id(wrapper.env): source})
            actions = copy.deepcopy(converted(wrapper.action_space, wrapper, "action_space"))
            actions.seed(0)
            for size in sizes:
                source.size = size
                tried.reset()
                for _ in range(_STEPS):
                    observation, reward, *_ = tried.step(actions.sample())
                    steps.append((_flat(observation), _flat(reward)))
            return steps
    return []


def _flat(value: Any) -> Any:
    if isinstance(value, dict | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return np.concatenate([np.zeros(0), *(_flat(p) for p in parts if not isinstance(p, str))])
    return np.ravel(value).astype(float)


class _FakeEnv:
    """Stands for what a wrapper wraps. Its numbers are about as large as `size`."""

    size = 1.0

    def __init__(self, env: Any, spread: float, is_old: bool) -> None:
        self._env, self._spread, self._is_old = env, spread, is_old
        self._space = copy.deepcopy(converted(env.observation_space, env, "observation_space"))
        self._space.seed(0)
        self.np_random = np.random.default_rng(0)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, **_: Any) -> Any:
        return self._observation() if self._is_old else (self._observation(), {})

    def step(self, action: Any) -> Any:
        ends = [False] if self._is_old else [False, False]
        return self._observation(), float(self._numbers(())), *ends, {}

    def _numbers(self, shape: tuple[int, ...]) -> Any:
        return self.size * (1 + self._spread * self.np_random.random(shape))

    def _observation(self) -> Any:
        values = {
            path: np.asarray(self._numbers(leaf.shape), leaf.dtype)
            if isinstance(leaf, spaces.Box)
            else leaf.sample()
            for path, leaf in leaves.of(self._space).items()
        }
        return leaves.nested(self._space, values)
