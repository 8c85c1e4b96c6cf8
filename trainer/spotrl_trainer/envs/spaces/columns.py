"""Observations and actions as the columns of a table: `observation.0`, `action.speed`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from spotrl_trainer.envs.spaces import leaves
from spotrl_trainer.envs.spaces.leaves import Path, Space


def names(root: str, space: Space) -> dict[Path, list[str]]:
    """By leaf. The elements of an array are counted through."""
    sizes = {path: math.prod(leaf.shape or ()) for path, leaf in leaves.of(space).items()}
    return {
        path: [leaves.dotted(root, *path, *([n] if size > 1 else [])) for n in range(size)]
        for path, size in sizes.items()
    }


def values(root: str, space: Space, value: Any) -> dict[str, Any]:
    return {
        name: number
        for path, own in names(root, space).items()
        for name, number in zip(own, np.ravel(leaves.at(value, path)), strict=True)
    }


def arrays(root: str, space: Space, table: Mapping[str, Any]) -> dict[Path, Any]:
    """By leaf, [rows, *shape]. Raises KeyError for a column that the table lacks."""

    def column(name: str) -> Any:
        return table[f"{name}.0"] if name not in table and f"{name}.0" in table else table[name]

    shapes = {path: leaf.shape for path, leaf in leaves.of(space).items()}
    return {
        path: np.column_stack([column(name) for name in own]).reshape(-1, *shapes[path])
        for path, own in names(root, space).items()
    }
