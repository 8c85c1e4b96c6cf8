"""The user's actions as networks make them: choices counted from 0, and a flat Box of amounts."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from spotrl_contract.protocol.node_files import DIVERGED
from spotrl_trainer.envs.spaces import leaves, versions
from spotrl_trainer.envs.spaces.leaves import Path, Space
from spotrl_trainer.errors import UserError

_NO_BOUND = 1e15  # Or more. People write `sys.maxsize`, 1e30 or a type's largest value for "none".


@dataclass(frozen=True)
class Leaf:
    space: Any  # The user's.
    most_choices: int  # An integer Box with more values is an amount, and is rounded.
    version: int = versions.NEWEST

    @cached_property
    def size(self) -> int:
        return math.prod(self.space.shape)

    @cached_property
    def bounds(self) -> tuple[Any, Any]:
        """The least and the greatest value of each element, flat and in the user's type."""
        space = self.space
        if isinstance(space, spaces.Box):
            both = space.low, space.high
        elif isinstance(space, spaces.MultiBinary):
            both = np.zeros(self.size), np.ones(self.size)
        else:
            counts: Any = space.n if isinstance(space, spaces.Discrete) else space.nvec
            both = space.start, space.start + (counts - 1)
        return np.ravel(both[0]).astype(space.dtype), np.ravel(both[1]).astype(space.dtype)

    @cached_property
    def is_whole(self) -> bool:
        return bool(self.space.dtype.kind != "f")

    @cached_property
    def counts(self) -> list[int]:
        """How many choices each element has. An amount has none."""
        if not self.is_whole:
            return []
        counts = [int(high) - int(low) + 1 for low, high in zip(*self.bounds, strict=True)]
        too_many = isinstance(self.space, spaces.Box) and max(counts) > self.most_choices
        return [] if too_many else counts

    @property
    def plain(self) -> Any:
        space = self.space
        if self.counts:
            one = isinstance(space, spaces.Discrete)
            return spaces.Discrete(self.counts[0]) if one else spaces.MultiDiscrete(self.counts)
        dtype: Any = np.float64 if space.dtype == np.float64 else np.float32
        low, high = (bound.astype(np.float64) for bound in self.bounds)
        low = np.where(np.ravel(space.bounded_below) & (low > -self._huge), low, -np.inf)
        high = np.where(np.ravel(space.bounded_above) & (high < self._huge), high, np.inf)
        low, high = low.astype(dtype), high.astype(dtype)
        return spaces.Box(low, high, dtype=dtype)

    @property
    def _huge(self) -> float:
        dtype = self.space.dtype
        if self.version <= versions.SECOND or (self.is_whole and dtype.itemsize < 4):
            return math.inf
        return min(float((np.iinfo if self.is_whole else np.finfo)(dtype).max), _NO_BOUND)

    def decode(self, rows: Any) -> Any:
        """[rows, size] as the network made them, to [rows, *shape] inside the user's space."""
        low, high = self.bounds
        if not self.counts and np.isnan(rows).any():
            raise UserError(f"the policy's action is NaN; {DIVERGED}")
        if self.counts:
            rows = rows + low.astype(np.int64)
        elif self.is_whole:
            rows = np.rint(rows).clip(*inner_bounds(low, high, np.float64))
        else:
            rows = np.minimum(np.maximum(rows, low), high)
        rows = rows.astype(self.space.dtype).reshape(-1, *self.space.shape)
        if self.space.shape or isinstance(self.space, spaces.Discrete):
            return rows
        return [np.array(row) for row in rows]  # Any other space of no axes holds 0-d arrays.


@dataclass(frozen=True)
class Actions:
    """One agent's. An exported model does the same inside itself."""

    raw: Space
    most_choices: int = 32
    apart: bool = False  # For a network that was written or begun for the user's own structure.
    version: int = versions.NEWEST

    @cached_property
    def leaves(self) -> dict[Path, Leaf]:
        """If `is_joined`, in the user's order, like a mask. Otherwise sorted, as in RLlib."""
        return self._leaves if self.is_joined else dict(sorted(self._leaves.items()))

    @cached_property
    def _leaves(self) -> dict[Path, Leaf]:
        found = leaves.of(self.raw).items()
        return {path: Leaf(space, self.most_choices, self.version) for path, space in found}

    @cached_property
    def is_joined(self) -> bool:
        """Choices become one MultiDiscrete, and amounts one Box. A mixture keeps its structure.

        Bounded and unbounded amounts are a mixture too, since only a fully bounded Box is scaled.
        """
        kinds = {"choice" if n.counts else n.plain.is_bounded() for n in self._leaves.values()}
        return not self.apart and len(kinds) == 1

    @cached_property
    def _counts(self) -> list[int]:
        return [count for leaf in self.leaves.values() for count in leaf.counts]

    @cached_property
    def space(self) -> Any:
        plain = {path: leaf.plain for path, leaf in self.leaves.items()}
        if not self.is_joined:
            return leaves.nested(self.raw, plain, (spaces.Dict, spaces.Tuple))
        if counts := self._counts:
            return spaces.MultiDiscrete(counts) if len(counts) > 1 else spaces.Discrete(counts[0])
        return spaces.flatten_space(spaces.Tuple(plain.values()))

    @property
    def mask_size(self) -> int:
        """The entries that a mask needs: one for each choice. It is 0 if none can be applied."""
        chooses = isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)
        return sum(self._counts) if chooses else 0

    def allowed(self, space: Space, observation: Any) -> Any:
        """The mask in an observation of that space, as booleans. None if it has none that fits."""
        masks = [leaves.at(observation, path) for path in leaves.of(space) if leaves.is_mask(path)]
        fits = masks and sum(map(np.size, masks)) == self.mask_size
        return np.concatenate(masks, axis=None) > 0.5 if fits else None

    def by_choice(self, values: Any) -> list[Any]:
        """Splits an array that is laid out like a mask into a part for each choice."""
        return np.split(values, np.cumsum(self._counts)[:-1])

    def best(self, scores: Any) -> Any:
        return self.decode(np.array([part.argmax() for part in self.by_choice(scores)]))

    def forbids(self, allowed: Any, encoded: Any) -> bool:
        """A choice with nothing allowed is left to the environment."""
        parts = zip(self.by_choice(allowed), encoded, strict=True)
        return any(part.any() and not part[choice] for part, choice in parts)

    def encode(self, action: Any) -> Any:
        """The inverse of `decode`, for joined actions."""
        values = [(np.ravel(leaves.at(action, path)), leaf) for path, leaf in self.leaves.items()]
        return np.concatenate(
            [own.astype(np.int64) - leaf.bounds[0] if leaf.counts else own for own, leaf in values]
        )

    def decode(self, action: Any) -> Any:
        if self.is_joined:
            return self.decode_rows(np.reshape(action, (1, -1)))[0]
        values = {
            path: leaf.decode(np.reshape(leaves.at(action, path), (1, -1)))[0]
            for path, leaf in self.leaves.items()
        }
        return leaves.nested(self.raw, values)

    def decode_rows(self, rows: Any) -> Any:
        """An action for each row, in new arrays: an environment may change its own in place."""
        if () in self.leaves:
            return self.leaves[()].decode(rows)
        start, columns = 0, {}
        for path, leaf in self.leaves.items():
            columns[path] = leaf.decode(rows[:, start : start + leaf.size])
            start += leaf.size
        return [
            leaves.nested(self.raw, dict(zip(columns, row, strict=True)))
            for row in zip(*columns.values(), strict=True)
        ]


def inner_bounds(low: Any, high: Any, dtype: Any) -> tuple[Any, Any]:
    """In a coarser type, and rounded inward. They cross if no value of that type lies between."""
    with np.errstate(over="ignore"):
        near_low, near_high = low.astype(dtype), high.astype(dtype)
    below = near_low.astype(object) < low.astype(object)  # Python compares exactly.
    above = near_high.astype(object) > high.astype(object)
    inner_low = np.where(below, np.nextafter(near_low, dtype(np.inf)), near_low)
    return inner_low, np.where(above, np.nextafter(near_high, dtype(-np.inf)), near_high)
