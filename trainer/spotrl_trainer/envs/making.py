"""Makes the spec's environment."""

import copy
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

from spotrl_contract.spec.checks.simulators import ADDRESS, RPC
from spotrl_trainer import serialization
from spotrl_trainer.envs import agents, env_snapshot, seeding, vector
from spotrl_trainer.envs.compat import old_libraries, packages
from spotrl_trainer.envs.compat.adapter import Adapter
from spotrl_trainer.envs.env_snapshot import EnvSnapshot
from spotrl_trainer.envs.external.simulator import Settings, Simulator
from spotrl_trainer.envs.normalize import normalizers
from spotrl_trainer.envs.spaces import masks, versions
from spotrl_trainer.envs.spaces.leaves import MASK, Space
from spotrl_trainer.envs.spaces.masks import Masked
from spotrl_trainer.envs.wrappers import Wrappers
from spotrl_trainer.errors import UserError
from spotrl_trainer.node import env_vars, ml_root, watchdog

Env = gym.Env[Any, Any]

_LEAST_PROBE_STEPS, _MOST_PROBE_STEPS, _PROBE_S = 50, 2000, 2
_wants_scalar: dict[str, bool] = {}
_snapshot: EnvSnapshot | None = None


class Config(dict[str, Any]):
    """As RLlib hands it to an environment, which may ask for its place among the runners."""

    worker_index = vector_index = num_workers = 0
    num_envs = 1  # Asked of a vector environment's factory.


def resolve(key: str, name: str) -> Any:
    """The object that `module:name` names, in the user's source or any installed package."""
    old_libraries.offer()
    env_vars.restore_home()
    try:
        with packages.needed_by(key):
            return pkgutil.resolve_name(serialization.current_name(name))
    except (ModuleNotFoundError, AttributeError) as error:
        raise UserError(f"{key}: cannot load {name} ({error})") from error


def stand_in_with(snapshot: EnvSnapshot | None) -> None:
    """From now on this process makes only stand-ins, even where RLlib does the making."""
    global _snapshot
    _snapshot = snapshot


def make(
    name: str,
    config: dict[str, Any],
    wrappers: Wrappers = (),
    masked: dict[Any, int] | None = None,
    simulator: Settings | None = None,
    keeping: bool = False,
    version: int = versions.NEWEST,
    screening: bool = False,
) -> Any:
    """A Gymnasium environment, or `Agents`. `masked` has the size of each agent's added mask.

    Its `taken_over` names the wrappers whose work is left to spotrl's filters, and its `vector` is
    the batch that it is the first of, if that may be stepped in its place. With `screening`, one
    that would train or export wrongly is refused.
    """
    env_vars.restore_home()
    placed = Config(ml_root.relocated(config))
    vars(placed).update(getattr(config, "__dict__", {}))
    taken_over = _snapshot.taken_over if _snapshot else []
    batch: vector.Vector | None = None

    def create() -> Any:
        nonlocal batch
        with packages.needed_by("env"):
            env = _wrapped(create_as_written(name, placed), wrappers)
        batch = env.vector if isinstance(env, vector.FirstOf) else None
        if version > versions.SECOND and not agents.kind_of(env):
            taken_over[:] = normalizers.take_over(env)
        if screening and not agents.kind_of(env):
            normalizers.refuse_others(env)
        return env

    seeded = seeding.of_next_copy(create)

    def connect(address: str) -> Any:
        placed[ADDRESS] = address
        return _adapted(seeded(), masked, keeping)

    def here() -> Any:
        env, kind = seeded(), repr((name, config, wrappers))
        if kind not in _wants_scalar and _has_one_element_action(env):
            _close(env)  # It may hold something that two cannot.
            _wants_scalar[kind] = _wants_a_number(create)
            env = seeded()
        return _adapted(env, masked, keeping, _wants_scalar.get(kind, False))

    if _snapshot:
        env = _adapted(_snapshot.stand_in(), masked)
    elif simulator:
        env = seeding.isolated(Simulator(simulator).serve(connect), in_threads=True)
    else:
        env = seeding.isolated(watchdog.watched(here)())
        env.reset, env.step = watchdog.watched(env.reset), watchdog.watched(env.step)
    env.taken_over = taken_over
    env.vector = None if masked or keeping or simulator else batch
    return env


def _has_one_element_action(env: Any) -> bool:
    space = None if agents.kind_of(env) else Adapter(env).action_space
    return isinstance(space, spaces.Box) and space.shape == (1,)


def _adapted(
    env: Any, masked: dict[Any, int] | None, keeping: bool = False, scalar_action: bool = False
) -> Any:
    several = agents.kind_of(env)
    adapted: Any = several(env, masked or {}) if several else Adapter(env, scalar_action, True)
    if keeping:
        env_snapshot.keep_from(adapted, partial(_masks, adapted, masked or {}))
    return Masked(adapted, masked[None]) if masked and not several else adapted


def _masks(env: Any, masked: dict[Any, int], info: Any) -> dict[Any, Any]:
    if isinstance(env, agents.Agents):
        return {agent: info.get(agent, {}).get(MASK) for agent in masked}
    return {None: masks.of(env, info)} if masked else {}


def snapshot_of(env: Any) -> EnvSnapshot:
    """`env` must have been made without `masked`."""
    obs, info = env.reset()
    first = copy.deepcopy(env_snapshot.by_agent(env, obs))
    if isinstance(env, agents.Agents):
        return EnvSnapshot(env.spaces, (first, _masks(env, dict.fromkeys(first, 0), info)))
    is_discrete = not isinstance(env.action_space, spaces.Box)
    moment = first, {None: masks.first_of(env) if is_discrete else None}
    return EnvSnapshot(agent_spaces(env), moment, taken_over=env.taken_over)


def create_as_written(name: str, config: dict[str, Any]) -> Any:
    if name == RPC:
        return resolve("env", "spotrl_trainer.envs.external.rpc:RpcEnv")(**config)
    module, _, inner = name.rpartition(":")
    if module and inner.replace(".", "_").isidentifier():
        found = resolve("env", name)  # PettingZoo's are modules, each with a function `env`.
        return _sized(resolve("env", f"{name}.env") if inspect.ismodule(found) else found, config)
    if module := module or packages.registrar_of(inner) or "":
        resolve("env", module)  # It registers the id.
    if inner not in gym.registry and importlib.util.find_spec("gym"):
        old_gym = resolve("env", "gym")
        if inner in old_gym.envs.registry:
            return old_gym.make(inner, **config)
    try:
        with packages.needed_by("env"):
            return gym.make(inner, **config)
    except gym.error.Error as error:
        raise UserError(f"env: {error}") from error


def _wrapped(env: Any, wrappers: Wrappers) -> Any:
    for name, arguments in (pair for wrapper in wrappers for pair in wrapper.items()):
        wrapper = resolve("env_wrappers", name)
        if isinstance(wrapper, type) and issubclass(wrapper, gym.Wrapper):
            if agents.kind_of(env):
                raise UserError(f"env_wrappers: {name} is for one agent, and this has several")
            env = _as_one(env)
            env = env if isinstance(env, gym.Env) else Adapter(env)
        with packages.needed_by("env_wrappers"):
            env = wrapper(env, **ml_root.relocated(arguments))
    return _as_one(env)


def _as_one(env: Any) -> Any:
    return vector.FirstOf(whole) if (whole := vector.of(env)) else env


def _sized(factory: Callable[..., Any], config: dict[str, Any]) -> Any:
    """A factory of vector environments is told how many are wanted, unless the spec tells it."""
    if vector.SIZE in inspect.signature(factory).parameters and vector.SIZE not in config:
        env = call(partial(factory, num_envs=getattr(config, vector.SIZE, 1)), config)
        if vector.of(env):
            return env
        _close(env)  # The parameter means something else.
    return call(factory, config)


def call(factory: Callable[..., Any], config: dict[str, Any]) -> Any:
    """With the whole config, if its first parameter is for that, and otherwise with keywords."""
    parameters = list(inspect.signature(factory).parameters.values())
    first = next((p for p in parameters[:1] if p.kind <= p.POSITIONAL_OR_KEYWORD), None)
    if first is None or first.name in config or isinstance(first.default, str | int | float):
        return factory(**config)
    keywords = any(
        parameter.name in config or parameter.kind == parameter.VAR_KEYWORD
        for parameter in parameters
    )
    named_so = "config" in first.name or "cfg" in first.name
    whole = named_so or first.default is first.empty or (config and not keywords)
    return factory(config) if whole else factory(**config)


def _wants_a_number(create: Callable[[], Any]) -> bool:
    """NumPy 1 took a one-element array wherever a number would do."""
    error = _probe_error(create(), scalar_action=False)
    about_arrays = "with a sequence" in error or "Python scalars" in error
    return about_arrays and not _probe_error(create(), scalar_action=True)


def _probe_error(env: Any, scalar_action: bool) -> str:
    """The error that about an episode of random play raises, or "" if there is none."""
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


def agent_spaces(env: Any) -> dict[Any, tuple[Space, Space]]:
    """Each agent's observation and action space. A single agent is named None."""
    if isinstance(env, agents.Agents):
        return env.spaces
    return {None: (env.observation_space, env.action_space)}
