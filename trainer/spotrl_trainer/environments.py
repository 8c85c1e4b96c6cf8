"""Makes the spec's environment."""

import inspect
import pkgutil
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from spotrl_trainer.tasks import UserError

Env = gym.Env[Any, Any]
Space = spaces.Space[Any]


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


def agent_spaces(env: Any) -> dict[Any, tuple[Space, Space]]:
    """Each agent's observation and action space. A single agent is named None."""
    inner = env.unwrapped
    if not hasattr(inner, "get_observation_space"):  # RLlib's MultiAgentEnv, without importing it.
        return {None: (env.observation_space, env.action_space)}
    agents = inner.possible_agents or inner.agents
    return {
        name: (inner.get_observation_space(name), inner.get_action_space(name)) for name in agents
    }
