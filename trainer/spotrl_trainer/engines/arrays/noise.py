"""Exploration noise that is correlated in time, as in εz-greedy (Dabney et al., 2021).

Independent noise cancels out within a few steps, and so never leads far from where it began.
"""

import numpy as np
import torch
from torch import Tensor

_LONGEST_HOLD = 64  # Lengths are log-uniform, since no one time scale suits every task.


class HeldNoise:
    def __init__(self, until_steps: int) -> None:
        """Holds become rarer, and end when the run has sampled so many steps."""
        self._until_steps = until_steps
        self._held: Tensor | None = None
        self._steps_left = np.zeros((), int)  # By environment.

    def __call__(self, fresh: Tensor, steps: int) -> Tensor:
        """[environments, size]: each one's fresh noise, or the noise that it is holding."""
        if steps >= self._until_steps:
            return fresh
        count, is_over = len(fresh), np.broadcast_to(self._steps_left <= 0, len(fresh)).copy()
        held = fresh if self._held is None else self._held
        self._held = torch.where(torch.from_numpy(is_over)[:, None], fresh, held)
        holds = np.random.random(count) > steps / self._until_steps
        lengths = np.where(holds, np.floor(_LONGEST_HOLD ** np.random.random(count)), 1)
        self._steps_left = np.where(is_over, lengths, self._steps_left) - 1
        return self._held
