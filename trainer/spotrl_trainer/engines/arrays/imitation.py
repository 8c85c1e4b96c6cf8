"""Behaviour cloning, and an anchor that keeps it from being undone while the critic is ignorant.

The anchor is the cloning loss, added to each update with a weight that decays, as in kickstarting
(Schmitt et al., 2018). At first it holds the policy still, which warms the critic up.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spotrl_trainer.engines.arrays.algorithms.base import Algorithm
from spotrl_trainer.engines.arrays.buffers.rollout import Array
from spotrl_trainer.engines.arrays.optim import Adam

KEY = "anchor"  # In a checkpoint.

_UPDATES, _MINIBATCH, _LR = 4000, 256, 5e-3
_MOST_EPOCHS = 1000
_LONGEST_S = 60
_FIRST_WEIGHT, _LAST_WEIGHT = 3.0, 0.01


def clone(algorithm: Algorithm[Any], obs: Tensor, actions: Tensor) -> None:
    """For networks that have no optimisers yet."""
    lr = _LR if obs.ndim == 2 else _LR / 10
    adam, started = Adam(algorithm.parameters(), lr, clip=1), time.monotonic()
    updates = min(_UPDATES, _MOST_EPOCHS * max(len(obs) // _MINIBATCH, 1))
    for update in range(updates):
        if (done := max(update / updates, (time.monotonic() - started) / _LONGEST_S)) > 1:
            break
        rows = torch.randint(len(obs), (_MINIBATCH,))
        adam.flat.grad.zero_()
        algorithm.imitation_loss(obs[rows], actions[rows]).backward()
        adam.schedule(0, 1 - done)
        adam.step()


@dataclass(frozen=True)
class Anchor:
    obs: Array  # Before the filter, whose statistics move on.
    actions: Array
    until_steps: int

    def pull(
        self, algorithm: Algorithm[Any], as_inputs: Callable[[Array], Tensor], steps: float
    ) -> None:
        """Adds to the gradients that are there."""
        rows = np.random.randint(len(self.obs), size=_MINIBATCH)
        weight = _FIRST_WEIGHT * (_LAST_WEIGHT / _FIRST_WEIGHT) ** (steps / self.until_steps)
        obs = as_inputs(self.obs[rows])
        actions = torch.from_numpy(self.actions[rows]).to(obs.device)
        with torch.enable_grad():
            (weight * algorithm.imitation_loss(obs, actions)).backward()
