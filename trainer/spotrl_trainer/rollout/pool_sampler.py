"""Fills each batch from a pool's runners, in shares that follow their speed.

The policy travels with every order, so no runner can be out of date.
"""

import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from spotrl_trainer.envs.env_snapshot import EnvSnapshot
from spotrl_trainer.envs.results import Result
from spotrl_trainer.rollout import shares
from spotrl_trainer.rollout.crashes import Crash, Crashes
from spotrl_trainer.rollout.pool import Pool, RunnerHandle
from spotrl_trainer.rollout.sampler import OutOfTime, Plan, Policy, RolloutFragment, Sampled

Arrival = tuple[RunnerHandle, RolloutFragment]


class PoolSampler:
    def __init__(
        self, pool: Pool, plan: Plan, crashes: Crashes, snapshot: EnvSnapshot | None = None
    ) -> None:
        self.crashes = crashes
        self.snapshot = snapshot
        self.until = math.inf
        self._pool = pool
        self._plan = plan
        self._arrived: list[Arrival] = []  # In no batch yet. They outlive a runner.
        self._pending_steps = 0  # In the batch that is being filled.
        self._sampled = Sampled()

    @property
    def steps(self) -> int:
        return self._sampled.steps_by_node.total() + self._pending_steps

    def sample(
        self, policy: Policy, steps: int, poll: Callable[[], None], **options: Any
    ) -> list[RolloutFragment]:
        started, shared = time.monotonic(), self._pool.share(policy)
        if started >= self.until:
            raise OutOfTime
        if self._plan.backlog and self._arrived:
            self._collect(wait_s=0)  # Or finished runners would idle until the backlog is used.
        while True:
            poll()
            batch, later = self._split(steps)
            self._pending_steps = sum(fragment.steps for _, fragment in batch)
            # More work would only queue up behind a fragment that is waiting already.
            waiting, most = Counter(runner for runner, _ in later), self._plan.backlog
            idle = [r for r in self._pool.runners if r.stage == "idle" and waiting[r] <= most]
            is_late = time.monotonic() >= self.until
            if not is_late:
                for runner, share in self._orders(idle, steps).items():
                    self._pool.order_sample(runner, shared, share, **options)
            if self._pending_steps >= (1 if is_late else steps):
                break
            if is_late and not any(runner.stage == "sampling" for runner in self._pool.runners):
                raise OutOfTime
            self._collect()
        self._arrived = later
        self._pending_steps = 0
        self._sampled.sampling_s += time.monotonic() - started
        for runner, fragment in batch:
            self._sampled.steps_by_node[runner.node] += fragment.steps
            self._sampled.results += fragment.results
            self._sampled.runner_s += fragment.seconds
            if self.snapshot and fragment.kept:
                self.snapshot = self.snapshot.with_more(fragment.kept)
        return [fragment for _, fragment in batch]

    def evaluate(self, policy: Policy, episodes: int, poll: Callable[[], None]) -> list[Result]:
        """On the first runner. If that is lost, the next begins again."""
        while True:
            poll()
            if self._pool.runners and (first := self._pool.runners[0]).stage == "idle":
                self._pool.order_evaluation(first, policy, episodes)
            if (results := self._collect()) is not None:
                return results

    def end_iteration(self) -> Sampled:
        self.crashes.end_iteration()
        sampled, self._sampled, self._pending_steps = self._sampled, Sampled(), 0
        return sampled

    def _split(self, steps: int) -> tuple[list[Arrival], list[Arrival]]:
        """The batch so far, and the fragments that wait for a later one."""
        anchor = None if self._plan.streaming else next(iter(self._pool.runners), None)
        sizes = [(runner, fragment.steps) for runner, fragment in self._arrived]
        chosen = shares.choose(sizes, steps, anchor, self._plan)
        later = sorted(set(range(len(sizes))) - set(chosen))
        return [self._arrived[n] for n in chosen], [self._arrived[n] for n in later]

    def _orders(self, idle: list[RunnerHandle], steps: int) -> dict[RunnerHandle, int]:
        if self._plan.streaming:
            return dict.fromkeys(idle, steps)
        # What a runner has not delivered in time is ordered again from the others.
        now, runners = time.monotonic(), self._pool.runners
        coming = sum(r.ordered for r in runners if r.stage == "sampling" and now < r.due_at)
        in_turn = sorted(idle, key=lambda r: (r.steps_per_s is not None, r.due_at))
        speeds = [runner.steps_per_s for runner in in_turn]
        missing = steps - self._pending_steps - coming
        divided = shares.divide(missing, speeds, self._plan.envs, self.until - now)
        return {runner: share for runner, share in zip(in_turn, divided, strict=True) if share}

    def _collect(self, wait_s: float = 0.1) -> list[Result] | None:
        """Returns an evaluation's results, if they have come."""
        evaluated = None
        for runner, answer in self._pool.collect(wait_s):
            if isinstance(answer, Crash):
                self.crashes.add(answer, runner.node, len(self._pool.runners))
            elif isinstance(answer, RolloutFragment):
                self._arrived.append((runner, answer))
            else:
                evaluated = answer
        return evaluated
