"""Makes an environment of any API, returning loosely typed values, a proper Gymnasium one."""

import inspect
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from spotrl_trainer.envs.compat.old_libraries import has_info
from spotrl_trainer.envs.compat.stand_in import StandIn
from spotrl_trainer.envs.spaces import conforming
from spotrl_trainer.envs.spaces.conforming import MismatchError
from spotrl_trainer.errors import UserError


class _Scalar(np.float64):
    """A one-element action that NumPy takes as a number, and that still has an `[0]`."""

    def __getitem__(self, index: Any) -> Any:
        return np.array([float(self)])[index]

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Any:
        return iter([float(self)])

    def clip(self, *bounds: Any, **options: Any) -> Any:
        return _Scalar(np.array([float(self)]).clip(*bounds, **options)[0])


class _Foreign(StandIn, gym.Env[Any, Any]):
    """Stands for a `gym` environment, or any object with the same methods."""

    def __init__(self, env: Any) -> None:
        self.observation_space = converted(
            getattr(env, "observation_space", None), env, "observation_space"
        )
        self.action_space = converted(getattr(env, "action_space", None), env, "action_space")
        self._env = env
        self._core = getattr(env, "unwrapped", env)

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self._env, name)

    def render(self) -> Any:
        return picture(self._env)

    def close(self) -> None:
        getattr(self._env, "close", lambda: None)()


def picture(env: Any) -> Any:
    core = getattr(env, "unwrapped", env)
    with suppress(AttributeError):
        core.render_mode = "rgb_array"
    by_argument = "mode" in inspect.signature(core.render).parameters
    return core.render(mode="rgb_array") if by_argument else core.render()


def converted(space: Any, env: Any, name: str) -> Any:
    """A space of `gym`'s as one of Gymnasium's."""
    if isinstance(space, spaces.Space):
        return space
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, space.shape, space.dtype.type)
    if "Discrete" in kinds:
        return spaces.Discrete(space.n, start=space.start)
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec)
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if "Dict" in kinds:
        return spaces.Dict({key: converted(part, env, name) for key, part in space.spaces.items()})
    if "Tuple" in kinds:
        return spaces.Tuple(converted(part, env, name) for part in space.spaces)
    raise UserError(f"env: the {name} of {type(env).__name__} is {space!r}, not a gym space")


def _accepts(method: Any, name: str) -> bool:
    parameters = inspect.signature(method).parameters
    return name in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values())


class Adapter(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Any, scalar_action: bool = False, final: bool = False) -> None:
        """It is `final` if none of the user's wrappers follows it."""
        super().__init__(env if isinstance(env, gym.Env) else _Foreign(env))
        self.adapted, self._core = env, getattr(env, "unwrapped", env)
        self._final = final
        self._scalar_action, self._space = scalar_action, self.observation_space
        if scalar_action:  # The environment may check its action against its own space.
            space = self._core.action_space
            space.contains = lambda value: type(space).contains(
                space, np.ravel(value).astype(space.dtype)
            )
        self._reset_takes_seed = _accepts(env.reset, "seed") and _accepts(self._core.reset, "seed")

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        given = {} if options is None else {"options": options}
        if seed is not None and self._reset_takes_seed:
            given["seed"] = seed
        elif seed is not None and callable(getattr(self.adapted, "seed", None)):
            self.adapted.seed(int(seed))
        result = self.adapted.reset(**given)
        observation, info = result if has_info(result) else (result, {})
        try:
            return conforming.observation(self._space, observation, self._final), info
        except MismatchError as mismatch:
            raise mismatch.blaming(self._core, "reset") from None

    def step(self, action: Any) -> Any:
        result = self.adapted.step(_Scalar(np.ravel(action)[0]) if self._scalar_action else action)
        try:
            match result:
                case observation, reward, terminated, truncated, info:
                    pass
                case observation, reward, done, info:
                    truncated = isinstance(info, dict) and info.get("TimeLimit.truncated", False)
                    terminated = done and not truncated
                case _:
                    raise MismatchError("", result, "(observation, reward, done, info)")
            reward = conforming.reward(reward, self._final)
            observation = conforming.observation(self._space, observation, self._final)
        except MismatchError as mismatch:
            raise mismatch.blaming(self._core, "step") from None
        info = info if isinstance(info, dict) else {}
        return observation, reward, bool(terminated), bool(truncated), info

    def render(self) -> Any:
        return picture(self.env)
