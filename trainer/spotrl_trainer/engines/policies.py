"""Which policy each agent of an environment acts by."""

from collections.abc import Callable, Iterable
from typing import Any

from spotrl_trainer.errors import UserError

SELF_PLAY = "policy"  # The name of the one that takes every seat.


def assigned(agents: Iterable[Any], mapping: Callable[..., str] | None) -> dict[Any, str]:
    """Without a `mapping`, each has its own."""
    if mapping is None:
        return {agent: str(agent) for agent in agents}
    policy_of = {agent: mapping(agent, None) for agent in agents}
    if any(mapping(agent, None) != policy_of[agent] for agent in list(policy_of) * 20):
        raise UserError("config.policy_mapping_fn: must give an agent the same policy every time")
    return policy_of
