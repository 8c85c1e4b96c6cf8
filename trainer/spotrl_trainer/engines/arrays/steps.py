"""The form in which runners hand over what they have sampled."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Steps:
    """Each array but `finals` is [environments, times, ...]. No observation is there twice.

    A step's next observation is that of the following time, unless the step is `last`: its episode
    has ended, or the fragment has. Those steps' next observations are in `finals`, in the same order.
    """

    observations: Array
    chosen: dict[str, Array]  # "actions", and whatever else the algorithm notes as it acts.
    rewards: Array
    terminated: Array  # Nothing follows, as opposed to a time limit.
    ended: Array
    finals: Array
    source: tuple[str, int]  # The worker, and the fragment's place among its fragments.

    @property
    def last(self) -> Array:
        last = self.ended.copy()
        last[:, -1] = True
        return last


def rows(values: Array) -> Array:
    """With environments and times as one axis."""
    return values.reshape(-1, *values.shape[2:])


def as_inputs(observations: torch.Tensor) -> torch.Tensor:
    """Images stay bytes until they reach the network."""
    return observations / 255 if observations.dtype == torch.uint8 else observations
