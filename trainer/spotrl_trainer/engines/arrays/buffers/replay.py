"""The replay buffer: a ring of arrays, in which each observation is stored once.

A row holds an observation and, once it is known, the step that was taken from it and the row that
came next. So an episode goes on from one rollout to the next, whatever other runners send between.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from spotrl_contract.spec.settings.algorithms import OffPolicySettings
from spotrl_trainer.engines.arrays.buffers.rollout import Array, Rollout, rows
from spotrl_trainer.engines.arrays.buffers.sum_tree import SumTree

_NO_STEP = -1
_DRAWN_TOGETHER = 32


class ReplayBuffer:
    def __init__(self, settings: OffPolicySettings, seed: int | None) -> None:
        own, n_step = settings.replay_buffer_config, settings.n_step
        self.capacity = int(own.capacity)
        self._gamma = np.float32(settings.gamma)
        self._n_steps = (n_step, n_step + 1) if isinstance(n_step, int) else tuple(n_step)
        self._random = np.random.default_rng(seed)
        self._alpha, self._beta = own.alpha, own.beta
        self._tree = SumTree(self.capacity) if "Prioritized" in own.type else None
        self._top_priority = 1.0
        self._least_leaf = np.float32(1)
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
        own, final_rows = self._claim_rows(rollout)
        next_rows = np.roll(own, -1, 1)
        next_rows[rollout.last] = final_rows
        own, final_rows = rows(own) % self.capacity, final_rows % self.capacity
        columns = {
            "obs": rows(rollout.obs),
            "actions": rows(rollout.actions),
            "rewards": rows(rollout.rewards).astype(np.float64),  # Raw ones may be of any size.
            "terminated": rows(rollout.terminated),
            "serials": first_serial + np.arange(len(own)),
        }
        for name, values in columns.items():
            if name not in self._columns:  # The system gives it memory only as it fills.
                self._columns[name] = np.zeros((self.capacity, *values.shape[1:]), values.dtype)
            self._columns[name][own] = values
        self._columns["obs"][final_rows] = rollout.final_obs
        self._next[own] = rows(next_rows) % self.capacity
        self._next[final_rows] = _NO_STEP
        if self._tree:
            self._tree.set(own, self._top_priority**self._alpha)
            self._tree.set(final_rows, 0)

    def _claim_rows(self, rollout: Rollout) -> tuple[Array, Array]:
        """For its steps and for its final observations, counted from the first row ever written.

        They are claimed in order of time, so that a row is overwritten before those it leads to.
        """
        worker, number = rollout.source
        envs, times = rollout.rewards.shape
        last, room = rollout.last, self.capacity - 2 * rollout.rewards.size
        previous, open_rows = self._open.get(worker, (None, np.full(envs, _NO_STEP)))
        goes_on = (open_rows >= max(self._written - room, 0)) & (previous == number - 1)
        needs = np.stack([np.ones_like(last), last], 2)  # [envs, times, step or final]
        needs[goes_on, 0, 0] = False
        claimed = self._written + needs.cumsum().reshape(envs, times, 2) - 1
        claimed[goes_on, 0, 0] = open_rows[goes_on]
        self._written += int(needs.sum())
        self._open[worker] = number, np.where(rollout.done[:, -1], _NO_STEP, claimed[:, -1, 1])
        return claimed[:, :, 0], claimed[:, :, 1][last]

    def sample(self, size: int, count: int) -> Iterator[tuple[Array, dict[str, Array]]]:
        """Each batch's rows, and the batch. Its observations are theirs, then those that followed.

        Priorities change with each update. Without them, many batches cost little more than one.
        """
        together = 1 if self._tree else _DRAWN_TOGETHER
        for done in range(0, count, together):
            many = min(together, count - done)
            firsts = self._rows(many * size).reshape(many, size)
            nexts, fields = self._returns(firsts)
            for n, both in enumerate(np.concatenate([firsts, nexts], 1)):
                observations = {"obs": self._columns["obs"].take(both, 0)}
                yield firsts[n], observations | {name: field[n] for name, field in fields.items()}

    def _returns(self, first: Array) -> tuple[Array, dict[str, Array]]:
        """The rows at which they end, and all of a batch but its observations.

        Near an episode's end a return has fewer steps than `n_step`, where RLlib draws again.
        """
        (low, high), columns = self._n_steps, self._columns
        lengths = self._random.integers(low, high, first.shape) if high > low + 1 else low
        last, rewards = first, columns["rewards"][first]
        discounts = np.full(first.shape, self._gamma)
        for taken in range(1, max(high - 1, low)):
            ahead = self._next[last]
            goes_on = (self._next[ahead] != _NO_STEP) & (taken < lengths)
            last = np.where(goes_on, ahead, last)
            rewards += discounts * columns["rewards"][last] * goes_on
            discounts[goes_on] *= self._gamma
        weights: Array = np.ones(first.shape, np.float32)
        if self._tree:
            leaves = self._tree.leaves[first]
            weights = (min(self._least_leaf, leaves.min()) / leaves) ** np.float32(self._beta)
        return self._next[last], {
            "actions": columns["actions"].take(first, 0),
            "rewards": rewards,
            "discounts": discounts * ~columns["terminated"][last],
            "weights": weights,
        }

    def _rows(self, size: int) -> Array:
        if self._tree:
            return self._tree.draw(size, self._random)
        found = np.zeros(0, np.int64)
        while len(found) < size:
            drawn = self._random.integers(min(self._written, self.capacity), size=size + size // 4)
            found = np.concatenate([found, drawn[self._next[drawn] != _NO_STEP]])
        return found[:size]

    @property
    def is_prioritised(self) -> bool:
        return self._tree is not None

    def update_priorities(self, indices: Array, errors: Array) -> None:
        """An error that is not finite keeps its priority: the loss will end the run by name."""
        assert self._tree
        sizes = np.abs(errors)
        sizes = np.maximum(np.where(np.isfinite(sizes), sizes, 1), 1e-12)
        self._top_priority = max(self._top_priority, float(sizes.max()))
        self._tree.set(indices, sizes**self._alpha)

    def rescale_weights(self) -> None:
        """The rarest step's weight is 1. Finding that step takes a pass, so it is done seldom."""
        if self._tree and self._written:
            leaves = self._tree.leaves[: self._written]
            self._least_leaf = leaves.min(where=leaves > 0, initial=np.inf)

    def priorities(self) -> dict[str, Any] | None:
        if not (self._tree and self._columns):
            return None
        indices = np.flatnonzero(self._next != _NO_STEP)
        serials = self._columns["serials"][indices]
        leaves = np.zeros(np.ptp(serials) + 1, np.float32)
        leaves[serials - serials.min()] = self._tree.leaves[indices]
        return {"top": self._top_priority, "first_serial": int(serials.min()), "leaves": leaves}

    def set_priorities(self, saved: dict[str, Any] | None) -> None:
        if saved and self._tree and self._columns:
            self._top_priority = saved["top"]
            indices = np.flatnonzero(self._next != _NO_STEP)
            offsets = self._columns["serials"][indices] - saved["first_serial"]
            leaves = saved["leaves"][offsets.clip(0, len(saved["leaves"]) - 1)]
            known = (offsets >= 0) & (offsets < len(saved["leaves"])) & (leaves > 0)
            self._tree.set(indices[known], leaves[known])
