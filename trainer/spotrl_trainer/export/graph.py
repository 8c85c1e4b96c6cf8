"""What `Encoding` does around a network, in operators that both formats have."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from spotrl_trainer.envs.spaces import leaves
from spotrl_trainer.envs.spaces.actions import Actions, Leaf, inner_bounds
from spotrl_trainer.envs.spaces.leaves import Path
from spotrl_trainer.envs.spaces.observations import Observations, Part, is_pixels

_ROUNDING = 3e-5  # Of a deviation. The check of a model allows its actions 1e-4.


def constant(values: Any, dtype: Any = np.float32) -> Tensor:
    return torch.tensor(np.array(values, dtype))


def input_for(space: Any, is_fine: bool = False) -> dict[str, Any]:
    """Pixels stay bytes, and other integers are int64. Floats are float32 unless `is_fine`."""
    floats = "float64" if is_fine else "float32"
    dtype = "uint8" if is_pixels(space) else floats if space.dtype.kind == "f" else "int64"
    return {"shape": [int(size) for size in space.shape], "dtype": dtype}


def too_fine_for_float32(
    observations: Observations, obs: list[Any], mean: Any, deviation: Any
) -> set[Path]:
    """The parts that come as float64, and vary so little that rounding would change an action."""
    if observations.as_is or observations.dtype != np.float64:
        return set()
    lossy = np.abs(mean) * np.finfo(np.float32).eps > _ROUNDING * deviation
    ends = np.cumsum([np.prod(part.shape) for part in observations.parts.values()])
    by_part = zip(observations.parts, np.split(lossy, ends[:-1]), strict=True)
    return {
        path
        for path, own in by_part
        if own.any()
        and any(leaves.at(observation, path).dtype == np.float64 for observation in obs)
    }


def observed(observations: Observations, inputs: tuple[Tensor, ...]) -> Any:
    """`inputs` are in the order of the parts."""
    if observations.as_is:
        return leaves.nested(observations.raw, dict(zip(observations.parts, inputs, strict=True)))
    dtype = getattr(torch, observations.dtype.__name__)
    pairs = zip(observations.parts.values(), inputs, strict=True)
    each = [_encoded(part, values, dtype) for part, values in pairs]
    return each[0] if observations.only else torch.cat([part.flatten(1) for part in each], dim=1)


def _encoded(part: Part, values: Tensor, dtype: torch.dtype) -> Tensor:
    if isinstance(part.space, spaces.Discrete | spaces.MultiDiscrete):
        leaf = Leaf(part.space, most_choices=0)
        starts = leaf.bounds[0].tolist()
        return one_hot(values.reshape(-1, leaf.size), starts, leaf.counts).to(dtype)
    values = values.permute(0, *(1 + axis for axis in part.axes)) if part.axes else values
    return values.to(dtype).reshape(-1, *part.shape) / constant(part.divisor).to(dtype)


def one_hot(values: Tensor, starts: list[int], counts: list[int]) -> Tensor:
    choices = [
        n for first, count in zip(starts, counts, strict=True) for n in range(first, first + count)
    ]
    repeated = values.index_select(1, constant(np.repeat(range(len(counts)), counts), np.int64))
    return (repeated == constant(choices, np.int64)).float()


def most_likely(actions: Actions, parameters: Tensor, squashed: bool) -> list[Tensor]:
    """[rows, size] for each leaf of the network's own space."""
    found, start = [], 0
    for space in _plain_leaves(actions):
        if isinstance(space, spaces.Box):  # The means, and then the deviations.
            mean = parameters[:, start : start + space.shape[0]]
            found.append(torch.tanh(mean) if squashed else mean)
            start += 2 * space.shape[0]
        else:
            counts = Leaf(space, most_choices=0).counts
            each = parameters[:, start : start + sum(counts)].split(counts, dim=1)
            found.append(torch.stack([logits.argmax(1) for logits in each], dim=1))
            start += sum(counts)
    return found


def decoded(actions: Actions, plain: list[Tensor], normalized: bool) -> list[Tensor]:
    """From one tensor for each leaf of the network's space, to one for each of the user's."""
    rows = []
    for space, values in zip(_plain_leaves(actions), plain, strict=True):
        values = values.reshape(-1, *(space.shape or (1,)))
        if normalized and isinstance(space, spaces.Box) and space.is_bounded():
            values = constant(space.low) + (values + 1) * constant((space.high - space.low) / 2)
        rows.append(values)
    own = list(actions.leaves.values())
    rows = list(rows[0].split([leaf.size for leaf in own], dim=1)) if actions.is_joined else rows
    return list(map(_inside, own, rows))


def _plain_leaves(actions: Actions) -> list[Any]:
    found = leaves.of(actions.space)
    return [found[path] for path in sorted(found)]


def _inside(leaf: Leaf, rows: Tensor) -> Tensor:
    space, usual = leaf.space, np.dtype(np.int64 if leaf.is_whole else np.float32)
    if leaf.counts:
        rows = rows.long() + constant(leaf.bounds[0], np.int64)
    else:
        low, high = inner_bounds(*leaf.bounds, np.float32)
        if (low > high).any():
            rows, (low, high) = rows.double(), inner_bounds(*leaf.bounds, np.float64)
            usual = space.dtype
        rows = rows.round() if leaf.is_whole else rows
        rows = rows.maximum(constant(low, low.dtype)).minimum(constant(high, high.dtype))
    dtype = usual if np.can_cast(usual, space.dtype) else space.dtype
    return rows.to(getattr(torch, dtype.name)).reshape(-1, *space.shape)
