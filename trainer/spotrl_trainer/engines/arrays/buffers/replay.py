"""The replay buffer: a ring of arrays, in which each observation is stored once.

A row holds an observation and, once it is known, the step that was taken from it and the row that
came next. So an episode goes on from one rollout to the next, whatever other runners send between.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from spotrl_contract.spec.settings.algorithms import OffPolicySettings
from spotrl_trainer.engines.arrays.buffers.rollout import Array, Rollout, flattened
from spotrl_trainer.engines.arrays.buffers.sum_tree import SumTree

_NO_STEP = -1
_BATCHES_AT_ONCE = 32


class ReplayBuffer:
    def __init__(self, settings: OffPolicySettings, seed: int | None) -> None:
        config, n_step = settings.replay_buffer_config, settings.n_step
        self.capacity = int(config.capacity)
        self._gamma = np.float32(settings.gamma)
        self._n_steps = (n_step, n_step + 1) if isinstance(n_step, int) else tuple(n_step)
        self._random = np.random.default_rng(seed)
        self._alpha, self._beta = config.alpha, config.beta
        self._tree = SumTree(self.capacity) if "Prioritized" in config.type else None
        self._max_priority = 1.0
        self._min_leaf = np.float32(1)
        self._written = 0  # Rows, ever.
        self._columns: dict[str, Array] = {}
        self._next = np.full(self.capacity, _NO_STEP, np.int32)
        # By worker: its last rollout's number, and the rows at which its environments now stand.
        self._open: dict[str, tuple[int, Array]] = {}

    @property
    def size_bytes(self) -> int:
        arrays = [*self._columns.values(), self._next, *([self._tree.leaves] if self._tree else [])]
        return sum(array.nbytes for array in arrays)

    @property
    def steps(self) -> int:
        return int(np.count_nonzero(self._next != _NO_STEP))

    def add(self, rollout: Rollout, first_serial: int) -> None:
        """A step's serial is its place among all of the run's. Saved priorities go by it."""
        step_rows, final_rows = self._claim_rows(rollout)
        next_rows = np.roll(step_rows, -1, 1)
        next_rows[rollout.last] = final_rows
        step_rows, final_rows = flattened(step_rows) % self.capacity, final_rows % self.capacity
        columns = {
            "obs": flattened(rollout.obs),
            "actions": flattened(rollout.actions),
            "rewards": flattened(rollout.rewards).astype(np.float64),  # Raw, so of any size.
            "terminated": flattened(rollout.terminated),
            "serials": first_serial + np.arange(len(step_rows)),
        }
        for name, values in columns.items():
            if name not in self._columns:  # The system gives it memory only as it fills.
                self._columns[name] = np.zeros((self.capacity, *values.shape[1:]), values.dtype)
            self._columns[name][step_rows] = values
        self._columns["obs"][final_rows] = rollout.final_obs
        self._next[step_rows] = flattened(next_rows) % self.capacity
        self._next[final_rows] = _NO_STEP
        if self._tree:
            self._tree.set(step_rows, self._max_priority**self._alpha)
            self._tree.set(final_rows, 0)

    def _claim_rows(self, rollout: Rollout) -> tuple[Array, Array]:
        """For its steps and for its final observations, counted from the first row ever written.

        They are claimed in order of time, so that a row is overwritten before those it leads to.
        """
        worker, number = rollout.source
        envs, times = rollout.rewards.shape
        last, room = rollout.last, self.capacity - 2 * rollout.rewards.size
        previous, open_rows = self._open.get(worker, (None, np.full(envs, _NO_STEP)))
        continues = (open_rows >= max(self._written - room, 0)) & (previous == number - 1)
        needs = np.stack([np.ones_like(last), last], 2)  # [envs, times, step or final]
        needs[continues, 0, 0] = False
        claimed = self._written + needs.cumsum().reshape(envs, times, 2) - 1
        claimed[continues, 0, 0] = open_rows[continues]
        self._written += int(needs.sum())
        self._open[worker] = number, np.where(rollout.done[:, -1], _NO_STEP, claimed[:, -1, 1])
        return claimed[:, :, 0], claimed[:, :, 1][last]

    def sample(self, size: int, count: int) -> Iterator[tuple[Array, dict[str, Array]]]:
        """Yields `count` batches, with their rows. "obs" is the observations, then the next ones.

        Uniform batches are sampled many at once, which is faster. Priorities change too often.
        """
        at_once = 1 if self._tree else _BATCHES_AT_ONCE
        for done in range(0, count, at_once):
            batches = min(at_once, count - done)
            starts = self._sample_rows(batches * size).reshape(batches, size)
            ends, fields = self._n_step_returns(starts)
            for n, obs_rows in enumerate(np.concatenate([starts, ends], 1)):
                observations = {"obs": self._columns["obs"].take(obs_rows, 0)}
                yield starts[n], observations | {name: field[n] for name, field in fields.items()}

    def _n_step_returns(self, first: Array) -> tuple[Array, dict[str, Array]]:
        """The rows of the next observations, and a batch's other columns.

        Near an episode's end a return has fewer steps than `n_step`, where RLlib draws again.
        """
        (low, high), columns = self._n_steps, self._columns
        lengths = self._random.integers(low, high, first.shape) if high > low + 1 else low
        last, rewards = first, columns["rewards"][first]
        discounts = np.full(first.shape, self._gamma)
        for taken in range(1, max(high - 1, low)):
            ahead = self._next[last]
            continues = (self._next[ahead] != _NO_STEP) & (taken < lengths)
            last = np.where(continues, ahead, last)
            rewards += discounts * columns["rewards"][last] * continues
            discounts[continues] *= self._gamma
        weights: Array = np.ones(first.shape, np.float32)
        if self._tree:
            leaves = self._tree.leaves[first]
            weights = (min(self._min_leaf, leaves.min()) / leaves) ** np.float32(self._beta)
        return self._next[last], {
            "actions": columns["actions"].take(first, 0),
            "rewards": rewards,
            "discounts": discounts * ~columns["terminated"][last],
            "weights": weights,
        }

    def _sample_rows(self, size: int) -> Array:
        if self._tree:
            return self._tree.sample(size, self._random)
        found = np.zeros(0, np.int64)
        while len(found) < size:
            drawn = self._random.integers(min(self._written, self.capacity), size=size + size // 4)
            found = np.concatenate([found, drawn[self._next[drawn] != _NO_STEP]])
        return found[:size]

    @property
    def is_prioritised(self) -> bool:
        return self._tree is not None

    def update_priorities(self, indices: Array, errors: Array) -> None:
        """An error that is not finite counts as 1. The check on the loss will end the run."""
        assert self._tree
        priorities = np.abs(errors)
        priorities = np.maximum(np.where(np.isfinite(priorities), priorities, 1), 1e-12)
        self._max_priority = max(self._max_priority, float(priorities.max()))
        self._tree.set(indices, priorities**self._alpha)

    def rescale_weights(self) -> None:
        """Makes the largest importance weight 1. It scans the buffer, so call it seldom."""
        if self._tree and self._written:
            leaves = self._tree.leaves[: self._written]
            self._min_leaf = leaves.min(where=leaves > 0, initial=np.inf)

    def priorities(self) -> dict[str, Any] | None:
        if not (self._tree and self._columns):
            return None
        indices = np.flatnonzero(self._next != _NO_STEP)
        serials = self._columns["serials"][indices]
        leaves = np.zeros(np.ptp(serials) + 1, np.float32)
        leaves[serials - serials.min()] = self._tree.leaves[indices]
        return {"top": self._max_priority, "first_serial": int(serials.min()), "leaves": leaves}

    def set_priorities(self, saved: dict[str, Any] | None) -> None:
        if saved and self._tree and self._columns:
            self._max_priority = saved["top"]
            indices = np.flatnonzero(self._next != _NO_STEP)
            offsets = self._columns["serials"][indices] - saved["first_serial"]
            leaves = saved["leaves"][offsets.clip(0, len(saved["leaves"]) - 1)]
            known = (offsets >= 0) & (offsets < len(saved["leaves"])) & (leaves > 0)
            self._tree.set(indices[known], leaves[known])
