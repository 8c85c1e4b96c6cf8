"""Makes the spec's environment."""

import importlib.util
import inspect
import pkgutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from spotrl_trainer.envs import old_libraries
from spotrl_trainer.envs.adapter import Adapter
from spotrl_trainer.errors import UserError
from spotrl_trainer.machine import ml_root

Env = gym.Env[Any, Any]
Space = spaces.Space[Any]

_LEAST_PROBE_STEPS, _MOST_PROBE_STEPS, _PROBE_S = 50, 2000, 2
_wants_scalar: dict[str, bool] = {}


class Config(dict[str, Any]):
    """As RLlib hands it to an environment, which may ask for its place among the runners."""

    worker_index = vector_index = num_workers = 0


def resolve(key: str, name: str) -> Any:
    """The object that `module:name` names, in the user's source or any installed package."""
    old_libraries.offer()
    try:
        return pkgutil.resolve_name(name)
    except (ModuleNotFoundError, AttributeError) as error:
        remedy = "is it in `source`, or in its requirements.txt?"
        raise UserError(f"{key}: cannot load {name} ({error}); {remedy}") from error


def make(name: str, config: dict[str, Any]) -> Env:
    placed = Config(ml_root.relocated(config))
    vars(placed).update(getattr(config, "__dict__", {}))
    create = partial(create_as_written, name, placed)
    if _is_multi_agent(env := create()):
        if not inspect.signature(env.reset).parameters:
            remedy = (
                "give it `reset(seed, options)`, a `step` of five values, and `possible_agents`"
            )
            raise UserError(f"env: {type(env).__name__} has RLlib's old multi-agent API; {remedy}")
        return env  # type: ignore[no-any-return]
    adapted, kind = Adapter(env), repr((name, config))
    if not (isinstance(adapted.action_space, spaces.Box) and adapted.action_space.shape == (1,)):
        return adapted
    if kind not in _wants_scalar:
        _close(env)  # It may hold something that two cannot.
        _wants_scalar[kind] = _wants_a_number(create)
        env = create()
    return Adapter(env, _wants_scalar[kind])


def create_as_written(name: str, config: dict[str, Any]) -> Any:
    module, _, inner = name.rpartition(":")
    if module and inner.replace(".", "_").isidentifier():
        return call(resolve("env", name), config)
    if module:
        resolve("env", module)  # It registers the id.
    if inner not in gym.registry and importlib.util.find_spec("gym"):
        old_gym = resolve("env", "gym")
        if inner in old_gym.envs.registry:
            return old_gym.make(inner, **config)
    try:
        return gym.make(inner, **config)
    except gym.error.Error as error:
        raise UserError(f"env: {error}") from error


def call(factory: Callable[..., Any], config: dict[str, Any]) -> Any:
    """With the whole config, if its first parameter is for that, and otherwise with keywords."""
    parameters = list(inspect.signature(factory).parameters.values())
    first = next((p for p in parameters[:1] if p.kind <= p.POSITIONAL_OR_KEYWORD), None)
    if first is None or first.name in config or isinstance(first.default, str | int | float):
        return factory(**config)
    keywords = any(each.name in config or each.kind == each.VAR_KEYWORD for each in parameters)
    named_so = "config" in first.name or "cfg" in first.name
    whole = named_so or first.default is first.empty or (config and not keywords)
    return factory(config) if whole else factory(**config)


def _wants_a_number(create: Callable[[], Any]) -> bool:
    """NumPy 1 took a one-element array wherever a number would do."""
    complaint = _complaint(create(), scalar_action=False)
    about_arrays = "with a sequence" in complaint or "Python scalars" in complaint
    return about_arrays and not _complaint(create(), scalar_action=True)


def _complaint(env: Any, scalar_action: bool) -> str:
    """What goes wrong in an episode or so. Anything else will come again in training."""
    probe, until = Adapter(env, scalar_action), time.monotonic() + _PROBE_S
    try:
        probe.reset()
        for step in range(_MOST_PROBE_STEPS):
            ended = any(probe.step(probe.action_space.sample())[2:4])
            if (ended and step >= _LEAST_PROBE_STEPS) or time.monotonic() > until:
                break
            if ended:
                probe.reset()
    except Exception as error:
        return repr(error)
    finally:
        _close(env)
    return ""


def _close(env: Any) -> None:
    with suppress(Exception):
        env.close()


def _is_multi_agent(env: Any) -> bool:
    """RLlib's MultiAgentEnv, without importing it."""
    return hasattr(getattr(env, "unwrapped", env), "get_observation_space")


def agent_spaces(env: Any) -> dict[Any, tuple[Space, Space]]:
    """Each agent's observation and action space. A single agent is named None."""
    if not _is_multi_agent(env):
        return {None: (env.observation_space, env.action_space)}
    inner = env.unwrapped
    agents = inner.possible_agents or inner.agents
    return {
        name: (inner.get_observation_space(name), inner.get_action_space(name)) for name in agents
    }
