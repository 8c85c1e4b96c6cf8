"""The one boundary between the user's spaces and the few plain forms that networks know."""

from dataclasses import dataclass
from typing import Any

from gymnasium import spaces

from spotrl_trainer.envs.spaces import leaves, versions
from spotrl_trainer.envs.spaces.actions import Actions
from spotrl_trainer.envs.spaces.leaves import Space
from spotrl_trainer.envs.spaces.observations import Observations
from spotrl_trainer.errors import UserError

KEY = "encoding"  # In a checkpoint and in a card: one of `versions`.
_FIXED = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


@dataclass(frozen=True)
class Encoding:
    observations: Observations
    actions: Actions


def version_of(saved: dict[str, Any] | None) -> int:
    """From a checkpoint's policy or its training state."""
    return int(saved.get(KEY, versions.FIRST)) if saved else versions.NEWEST


def require_fixed_size(observations: Space, actions: Space) -> None:
    for root, whole in (("observation", observations), ("action", actions)):
        found = leaves.of(whole)
        for path, space in found.items():
            if not isinstance(space, _FIXED):
                name, kind = leaves.dotted(root, *path), type(space).__name__
                remedy = "drop it or turn it into numbers, with a wrapper in `env_wrappers`"
                remedy = "add `env_wrappers: [minigrid]`" if kind == "MissionSpace" else remedy
                raise UserError(f"env: {name} is a {kind}, which has no fixed size; {remedy}")
            if 0 in (space.shape or ()):
                raise UserError(f"env: {leaves.dotted(root, *path)} has no elements; remove it")
        if len({leaves.dotted(*path) for path in found}) < max(len(found), 1):
            raise UserError(f"env: the {root}s {whole} need leaves, each with a name of its own")
