"""Samples rows in proportion to their priorities (Schaul et al., 2016)."""

import numpy as np

from spotrl_trainer.engines.arrays.buffers.rollout import Array

_BRANCHES = 32  # A wide tree is a few calls of NumPy deep, where a binary one is twenty.


class SumTree:
    def __init__(self, size: int) -> None:
        self._levels: list[Array] = []  # From the leaves up. Each is [parents, branches].
        while not self._levels or size > 1:
            size = -(-size // _BRANCHES)
            self._levels.append(np.zeros((size, _BRANCHES), np.float32))
        self.leaves = self._levels[0].reshape(-1)

    def set(self, indices: Array, values: Array | float) -> None:
        """Sums are made anew from their parts, so that rounding never adds up."""
        self.leaves[indices] = values
        for below, above in zip(self._levels, self._levels[1:], strict=False):
            indices = indices // _BRANCHES
            above.reshape(-1)[indices] = below[indices].sum(1)

    def sample(self, count: int, random: np.random.Generator) -> Array:
        """Never a leaf of zero. Each level takes a new random number, so rounding cannot add up."""
        indices = np.zeros(count, np.int64)
        for level in reversed(self._levels):
            sums = level[indices].cumsum(1)
            points = sums[:, -1:] * (1 - random.random((count, 1), np.float32))
            indices = indices * _BRANCHES + (sums >= points).argmax(1)
        return indices
