"""Vector environments of Gymnasium, Stable-Baselines3 and EnvPool, behind one interface.

Only training on the array engine steps the whole batch. All else sees `FirstOf` it.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array

from spotrl_trainer.envs.compat import adapter
from spotrl_trainer.envs.spaces import leaves
from spotrl_trainer.envs.spaces.actions import Actions
from spotrl_trainer.errors import UserError

SIZE = "num_envs"  # A factory's parameter.

_TRIAL_EPISODES, _TRIAL_STEPS = 5, 300


class Stepped(NamedTuple):
    observations: Any  # To act on next, except where the next step will be `skipped`.
    rewards: Any
    terminated: Any
    truncated: Any
    final_obs: dict[int, Any]  # By index: the last observation of an episode that has ended.
    skipped: Any  # Where the step only began an episode, and is no transition. Or None.
    info_of: Callable[[int], dict[str, Any]]


class Vector:
    """Gymnasium's, in each of its ways of resetting. EnvPool's resets in the next step."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.count: int = getattr(env, SIZE, None) or len(env)
        self.observation_space, self.action_space = (
            adapter.converted(getattr(env, f"single_{name}", None) or getattr(env, name), env, name)
            for name in ("observation_space", "action_space")
        )
        mode = getattr(env, "metadata", {}).get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(mode)
        self._ended = np.zeros(self.count, bool)

    def reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        """Returns the observations, and the first environment's `info`."""
        self._ended = np.zeros(self.count, bool)
        takes_seed = seed is not None and not hasattr(self.env, "async_reset")  # EnvPool does not.
        observations, infos = self.env.reset(seed=seed) if takes_seed else self.env.reset()
        return observations, _info_at(infos, 0)

    def step(self, actions: Any) -> Stepped:
        obs, rewards, terminated, truncated, infos = self.env.step(actions)
        skipped = self._ended if self._mode == AutoresetMode.NEXT_STEP else None
        self._ended = np.logical_or(terminated, truncated)
        ended = np.flatnonzero(self._ended).tolist()
        if self._mode == AutoresetMode.SAME_STEP:
            final_obs = {index: infos["final_obs"][index] for index in ended}
        else:
            final_obs = {index: self.row(obs, index) for index in ended}
        if self._mode == AutoresetMode.DISABLED and ended:
            obs = self.env.reset(options={"reset_mask": self._ended})[0]

        def info_of(index: int) -> dict[str, Any]:
            return _info_at(infos.get("final_info", infos) if index in final_obs else infos, index)

        return Stepped(obs, rewards, terminated, truncated, final_obs, skipped, info_of)

    def row(self, observations: Any, index: int) -> Any:
        space = self.observation_space
        if isinstance(space, gym.spaces.Box):
            return np.array(observations[index])
        own = {path: copy.copy(leaves.at(observations, path)[index]) for path in leaves.of(space)}
        return leaves.nested(space, own)

    def batch(self, actions: Any) -> Any:
        """From one action for each environment."""
        if isinstance(actions, np.ndarray):
            return actions
        return concatenate(
            self.action_space, actions, create_empty_array(self.action_space, self.count)
        )

    def render(self) -> Any:
        return self.env.render()[0]


def _info_at(infos: dict[str, Any], index: int) -> dict[str, Any]:
    """Gymnasium marks the environments that have a `key` in `_key`."""
    return {
        key: values[index]
        for key, values in infos.items()
        if isinstance(values, np.ndarray | list | tuple)
        and not key.startswith("_")
        and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }


class _VecEnv(Vector):
    """Stable-Baselines3's."""

    def reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.env.seed(seed)
        return self.env.reset(), dict(getattr(self.env.unwrapped, "reset_infos", [{}])[0])

    def step(self, actions: Any) -> Stepped:
        obs, rewards, dones, infos = self.env.step(actions)
        final_obs = {n: infos[n]["terminal_observation"] for n in np.flatnonzero(dones).tolist()}
        truncated = np.zeros(self.count, bool)
        truncated[[n for n in final_obs if infos[n].get("TimeLimit.truncated")]] = True
        return Stepped(
            obs, rewards, dones & ~truncated, truncated, final_obs, None, infos.__getitem__
        )

    def render(self) -> Any:
        return self.env.get_images()[0]


def of(env: Any) -> Vector | None:
    """By its methods, so that no library need be imported."""
    core = getattr(env, "unwrapped", env)
    is_pool = hasattr(core, "async_reset") and hasattr(core, "recv")
    if not (is_pool or hasattr(core, "single_action_space") or hasattr(core, "step_async")):
        return None
    names = *_layers(env), *_inner_normalizers(core)
    if name := next((name for name in names if "Normalize" in name), None):
        raise UserError(
            f"env: {name} learns statistics that no checkpoint or model would have; remove it, "
            "since spotrl normalises observations and rewards itself"
        )
    return _VecEnv(env) if hasattr(core, "env_is_wrapped") else Vector(env)


def _layers(env: Any) -> Iterator[str]:
    while env is not None:
        yield type(env).__name__
        own = getattr(env, "__dict__", {})
        env = own.get("venv", own.get("env"))


def _inner_normalizers(core: Any) -> Iterator[str]:
    """Around each of its environments, which may be in other processes."""
    ask: Any = getattr(core, "call", None) or getattr(core, "env_method", None)
    for name, sign in ("NormalizeObservation", "obs_rms"), ("NormalizeReward", "return_rms"):
        with suppress(Exception):  # A native vector has no environments to ask.
            if any(ask("has_wrapper_attr", sign)):
                yield name


class FirstOf(gym.Env[Any, Any]):
    """The first of a vector's environments. Any others are kept going, and are ignored."""

    def __init__(self, vector: Vector) -> None:
        self.vector = vector
        self.observation_space, self.action_space = vector.observation_space, vector.action_space
        self._has_mask = any(map(leaves.is_mask, leaves.of(self.observation_space)))
        self._actions = Actions(self.action_space)
        self._observations: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._observations, info = self.vector.reset(seed)
        return self.vector.row(self._observations, 0), info

    def step(self, action: Any) -> Any:
        vector = self.vector
        others = [
            self._allowed(n, action) if self._has_mask else action for n in range(1, vector.count)
        ]
        step = vector.step(vector.batch([action, *others]))
        self._observations = step.observations
        obs = step.final_obs[0] if 0 in step.final_obs else vector.row(step.observations, 0)
        return obs, step.rewards[0], step.terminated[0], step.truncated[0], step.info_of(0)

    def _allowed(self, index: int, otherwise: Any) -> Any:
        observation = self.vector.row(self._observations, index)
        allowed = self._actions.allowed(self.observation_space, observation)
        return otherwise if allowed is None else self._actions.best(allowed)

    def render(self) -> Any:
        return self.vector.render()

    def close(self) -> None:
        self.vector.env.close()


def native(name: str, config: dict[str, Any], count: int) -> Vector | None:
    """A Gymnasium id's own vector form, if a trial shows it to behave as the plain one does."""
    if name not in gym.registry or gym.spec(name).vector_entry_point is None:
        return None

    def make(count: int) -> Vector:
        return Vector(gym.make_vec(name, count, "vector_entry_point", **config))

    with suppress(Exception), closing(FirstOf(make(1))) as ours, gym.make(name, **config) as plain:
        same_spaces = all(
            getattr(ours, name) == getattr(plain, name)
            for name in ("observation_space", "action_space")
        )
        pairs = (
            zip(_played(ours, n), _played(plain, n), strict=True) for n in range(_TRIAL_EPISODES)
        )
        if same_spaces and all(np.allclose(*both, atol=1e-5) for own in pairs for both in own):
            return make(count)
    return None


def _played(env: gym.Env[Any, Any], seed: int) -> Iterator[Any]:
    space = copy.deepcopy(env.action_space)
    space.seed(seed)
    yield env.reset(seed=seed)[0]
    for _ in range(_TRIAL_STEPS):
        observation, *rest, _ = env.step(space.sample())
        yield np.append(observation, np.array(rest, float))
        if any(rest[1:]):
            return
