"""The form in which runners hand over what they have sampled."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

Array = np.ndarray[Any, Any]

_STEP_FIELDS = "obs", "actions", "rewards", "terminated"


@dataclass(frozen=True)
class Rollout:
    """Each array but `final_obs` is [environments, times, ...]. Each observation is stored once.

    A step's next observation is that of the next time, unless the step is `last`: its episode has
    ended, or the rollout has. Those steps' next observations are in `final_obs`, in the same order.
    The fields' names are keys in replay logs.
    """

    obs: Array
    actions: Array
    rewards: Array
    terminated: Array
    done: Array  # Terminated or truncated.
    final_obs: Array
    source: tuple[str, int]  # The worker, and this rollout's number among that worker's.
    dist_inputs: Array | None = None  # On-policy: of the distribution that gave each action.
    has_fixed_horizon: bool = False  # Whether all of the worker's episodes have been of one length.
    skipped: Array | None = None  # Steps that were only a reset. Each is also `done`.
    states: Array | None = None  # A recurrent policy's, before each step.
    next_states: Array | None = None  # And after it.

    @property
    def last(self) -> Array:
        last = self.done.copy()
        last[:, -1] = True
        return last

    @property
    def not_skipped(self) -> Array | slice:
        """Indexes the real steps of a `flattened` array."""
        return slice(None) if self.skipped is None else ~flattened(self.skipped)

    def without_skipped(self) -> "Rollout":
        """Joins all environments into one, truncating each where its rollout ended."""
        if self.skipped is None:
            return self
        kept, last = ~self.skipped, self.last
        return Rollout(
            **{name: getattr(self, name)[kept][None] for name in _STEP_FIELDS},
            done=last[kept][None],
            final_obs=self.final_obs[kept[last]],
            source=self.source,
        )


def flattened(values: Array) -> Array:
    """From [environments, times, ...] to [steps, ...]."""
    return values.reshape(-1, *values.shape[2:])


def preprocess_obs(obs: torch.Tensor) -> torch.Tensor:
    """Images stay bytes until they reach the network."""
    return obs / 255 if obs.dtype == torch.uint8 else obs
