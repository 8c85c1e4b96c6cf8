"""Makes the spec's environment."""

import inspect
import pkgutil
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from spotrl_trainer.tasks import UserError

Env = gym.Env[Any, Any]


def resolve(key: str, name: str) -> Any:
    """The object that `module:name` names, in the user's source or any installed package."""
    try:
        return pkgutil.resolve_name(name)
    except (ModuleNotFoundError, AttributeError) as error:
        raise UserError(f"{key}: cannot load {name} ({error}); is it in `source`?") from error


def make(name: str, config: dict[str, Any]) -> Env:
    if not name.partition(":")[2].replace(".", "_").isidentifier():
        try:
            return gym.make(name, **config)
        except gym.error.Error as error:
            raise UserError(f"env: {error}") from error
    factory = resolve("env", name)
    parameters = list(inspect.signature(factory).parameters)
    takes_whole = parameters[:1] and parameters[0] not in config and "config" in parameters[0]
    env: Env = factory(config) if takes_whole else factory(**config)
    return env


def is_image(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3


class Encoded(gym.ObservationWrapper[Any, Any, Any]):
    """RLlib's own networks take one float vector or image. Exported models do this themselves."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        raw = env.observation_space
        self._scale = 255 if is_image(raw) and raw.dtype == np.uint8 else 1
        shape = raw.shape if is_image(raw) else (spaces.flatdim(raw),)
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float32)

    def observation(self, observation: Any) -> Any:
        raw = self.env.observation_space
        values = observation if isinstance(raw, spaces.Box) else spaces.flatten(raw, observation)
        encoded = np.array(values, np.float32).reshape(self.observation_space.shape or ())
        return encoded / np.float32(255) if self._scale == 255 else encoded
