"""Agents act at their own times, and come and go. This puts their steps into a plain rollout."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from spotrl_trainer.engines.arrays.buffers import frames
from spotrl_trainer.engines.arrays.buffers.rollout import Array, Rollout

Row = dict[str, Array]  # "obs", and what the policy gave for it.


@dataclass
class Stream:
    """One agent's steps in one episode. A step's reward is all that comes before its next turn."""

    state: Tensor
    rows: list[Row] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)


class RolloutBuilder:
    """Joins one policy's streams end to end, as if they were episodes of one environment."""

    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._rewards: list[float] = []
        self._ends: list[tuple[int, bool, Array]] = []  # Last row, terminated, final obs.

    def end(self, stream: Stream, terminated: bool, final_obs: Array | None) -> None:
        """Without a `final_obs`, a truncated stream bootstraps from its last observation."""
        if stream.rows:
            final_obs = stream.rows[-1]["obs"] if final_obs is None else final_obs
            self._take(stream, len(stream.rows), terminated, final_obs)

    def cut(self, stream: Stream) -> None:
        """At a rollout's end. The last step may have rewards to come, so it waits for the next."""
        if len(stream.rows) > 1:
            self._take(stream, len(stream.rows) - 1, False, stream.rows[-1]["obs"])

    def rollout(self) -> Rollout | None:
        if not self._rows:
            return None
        indices, terminations, final_obs = zip(*self._ends, strict=True)
        done, terminated = np.zeros((2, 1, len(self._rows)), bool)
        done[0, list(indices)], terminated[0, list(indices)] = True, terminations
        columns: dict[str, Any] = {
            n: np.array([[row[n] for row in self._rows]]) for n in self._rows[0]
        }
        return Rollout(
            obs=frames.sent_once(columns.pop("obs")),
            **columns,
            rewards=np.array([self._rewards]),
            terminated=terminated,
            done=done,
            final_obs=np.array(final_obs),
            source=("", 0),
        )

    def _take(self, stream: Stream, count: int, terminated: bool, final_obs: Array) -> None:
        self._rows += stream.rows[:count]
        self._rewards += stream.rewards[:count]
        self._ends.append((len(self._rows) - 1, terminated, final_obs))
        del stream.rows[:count], stream.rewards[:count]
