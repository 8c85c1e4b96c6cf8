"""What a model's inputs were like, for whoever serves it to hold a request to."""

from typing import Any

import numpy as np
from gymnasium import spaces

from spotrl_trainer.envs.spaces import leaves
from spotrl_trainer.envs.spaces.actions import Leaf
from spotrl_trainer.envs.spaces.encoding import Encoding

_MOST_LISTED = 1000  # Numbers. A larger input has one range for all, and no sample.


def of_inputs(encoding: Encoding, extremes: Any, played: list[Any]) -> dict[str, Any]:
    """From the filter's `extremes`, if it has any, and the observations that were `played`."""
    observations, found, start = encoding.observations, {}, 0
    names = leaves.input_names(observations.raw, encoding.actions.raw)
    for path, part in observations.parts.items():
        space, place = part.space, slice(start, start := start + int(np.prod(part.shape)))
        if not isinstance(space, spaces.Box) or leaves.is_mask(path):
            bounds = (0, 1) if leaves.is_mask(path) else Leaf(space, 0).bounds
            low, high = (np.resize(own, space.shape).tolist() for own in bounds)
            found[names[path]] = {"low": low, "high": high, "is_choice": True}
            continue
        values = [np.asarray(leaves.at(own, path), np.float64) for own in played]
        if extremes and not (part.axes or observations.as_is):
            values += [
                (np.ravel(own)[place] * part.divisor).reshape(space.shape) for own in extremes
            ]
        axis = None if part.axes or values[0].size > _MOST_LISTED else 0
        found[names[path]] = {
            "low": np.min(values, axis).tolist(),
            "high": np.max(values, axis).tolist(),
        }
    return found


def sample_request(batch: dict[str, Any]) -> dict[str, Any] | None:
    """From a batch of one."""
    if sum(values.size for values in batch.values()) > _MOST_LISTED:
        return None
    named = {name: values[0].tolist() for name, values in batch.items()}
    return {"instances": [named if len(named) > 1 else next(iter(named.values()))]}
