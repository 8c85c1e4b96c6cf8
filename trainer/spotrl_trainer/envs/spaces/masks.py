"""An action mask from `info` or `action_masks()`, put where a Dict observation would have it."""

from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from spotrl_trainer.envs.spaces.leaves import MASK, Space
from spotrl_trainer.errors import UserError


def widened(space: Space, size: int) -> spaces.Dict:
    own = space.spaces if isinstance(space, spaces.Dict) else {"observation": space}
    return spaces.Dict([*own.items(), (MASK, spaces.MultiBinary(size))])


def added(observation: Any, mask: Any, size: int) -> dict[Any, Any]:
    """Where a step gives no mask, every action is allowed."""
    allowed = np.ones(size, np.int8) if mask is None else flat(mask)
    if allowed.size != size:
        raise UserError(f"its action mask has {allowed.size} entries, and must have {size}")
    own = observation if isinstance(observation, dict) else {"observation": observation}
    return own | {MASK: allowed}


def flat(mask: Any) -> Any:
    """Gymnasium has a tuple of masks for a MultiDiscrete, and Stable-Baselines3 one long mask."""
    joined = np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)
    return (joined != 0).astype(np.int8)


def size(mask: Any) -> int:
    """0 for what is no mask, such as a list of the legal actions."""
    with suppress(TypeError, ValueError):
        joined = np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)
        return joined.size if np.isin(joined, (0, 1)).all() else 0
    return 0


def of(env: gym.Env[Any, Any], info: dict[Any, Any]) -> Any:
    if MASK in info:
        return info[MASK]
    try:
        own = env.get_wrapper_attr("action_masks")
    except AttributeError:
        return None
    return own() if callable(own) else own


def first_of(env: gym.Env[Any, Any]) -> Any:
    """None if it offers none. An old `reset` has no `info`, so one step is tried too."""
    info = env.reset()[1]
    try:
        mask = of(env, info)
    except TypeError:  # A method of that name, but for another purpose.
        return np.zeros(0)
    with suppress(Exception):  # The action is a guess. Any other fault will come again in training.
        mask = of(env, env.step(env.action_space.sample())[4]) if mask is None else mask
    return mask


class Masked(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], size: int) -> None:
        super().__init__(env)
        self.observation_space = widened(env.observation_space, size)
        self._size = size

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        return added(observation, of(self.env, info), self._size), info

    def step(self, action: Any) -> Any:
        observation, *outcome, info = self.env.step(action)
        return added(observation, of(self.env, info), self._size), *outcome, info
