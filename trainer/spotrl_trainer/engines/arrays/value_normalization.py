"""`normalize_values`: the critic's last layer takes care of the offset and the scale of returns.

Gradient descent is slow to learn either, and slowest where the discount is near 1. Between batches
the critic is in the rewards' own units, so nothing here is saved or sent to runners.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from spotrl_trainer.engines.arrays.buffers.rollout import Array, Rollout

_LEAST_DEVIATION = 1e-4


def without_fixed_ends(
    rollout: Rollout, values: Array, final_values: Array
) -> tuple[Rollout, Array]:
    """If all episodes have one length, terminations bootstrap from the mean value, and not from 0.

    Any constant leaves the best policy the same. But a critic that cannot see the time would have a
    large TD error at every drop to 0.
    """
    if not rollout.has_fixed_horizon:
        return rollout, final_values
    final_values = np.where(rollout.terminated[rollout.last], values.mean(), final_values)
    return replace(rollout, terminated=np.zeros_like(rollout.terminated)), final_values


def center(last_layer: nn.Linear, batch: dict[str, Tensor]) -> None:
    """Adds to every value the constant that makes the mean advantage zero.

    Each advantage falls by its `offset_weight` times that constant. Dropping the mean of the
    advantages instead would leave a bias wherever an episode or a rollout ends.
    """
    weights = batch.pop("offset_weights")
    offset = batch["advantages"].mean() / weights.mean().clamp(min=_LEAST_DEVIATION)
    batch["advantages"] -= offset * weights
    batch["returns"] += offset * (1 - weights)
    last_layer.bias.add_(offset)


@contextmanager
def standardized(last_layer: nn.Linear, batch: dict[str, Tensor]) -> Iterator[None]:
    """Standardises returns, and the critic with them, as in PopArt (van Hasselt et al., 2016)."""
    returns = batch["returns"]
    mean, std = returns.mean(), returns.std(correction=0).clamp(min=_LEAST_DEVIATION)
    batch["returns"] = (returns - mean) / std
    last_layer.weight.div_(std)
    last_layer.bias.sub_(mean).div_(std)
    try:
        yield
    finally:
        last_layer.weight.mul_(std)
        last_layer.bias.mul_(std).add_(mean)
