"""Keeps a runner on each core of whichever nodes are alive, and carries orders and answers."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from spotrl_trainer.envs.results import Result
from spotrl_trainer.errors import MachineError
from spotrl_trainer.node.watchdog import STARTING_S
from spotrl_trainer.rollout.cluster import Cluster, RunnerLostError
from spotrl_trainer.rollout.crashes import Crash
from spotrl_trainer.rollout.sampler import Plan, Policy, RolloutFragment

log = logging.getLogger(__name__)

_SYNC_EVERY_S = 1.0
_GATHERING_S = 0.3

Answer = RolloutFragment | Crash | list[Result]


@dataclass(eq=False)
class RunnerHandle:
    """A runner, as the head knows it. Only the pool changes one."""

    node_id: str
    node: str
    index: int  # On its node.
    number: int  # In the cluster.
    process: Any = None  # The cluster's handle.
    stage: Literal["starting", "preparing", "idle", "sampling", "evaluating"] = "starting"
    task: Any = None
    death: RunnerLostError | None = None
    ordered: int = 0
    due_at: float = 0.0
    steps_per_s: float | None = None


class Pool:
    def __init__(self, cluster: Cluster) -> None:
        self.runners: list[RunnerHandle] = []  # The first is on the head, unless that only learns.
        self._cluster = cluster
        self._plan: Plan | None = None
        self._seeds = random.Random()
        self._synced_at = 0.0

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Starts a runner on each node as it joins, while the caller does something else."""
        done = threading.Event()

        def gather() -> None:
            self._sync_nodes()
            while not done.wait(_GATHERING_S):
                self._sync_nodes()

        with ThreadPoolExecutor(1) as thread:
            gathered = thread.submit(gather)
            try:
                yield
            finally:
                done.set()
            gathered.result()

    def call(self, work: Callable[[], Any], timeout_s: float) -> Any:
        """Before `start_workers`: what `work` returns on the first runner, or its Crash."""
        while True:
            while not self.runners:
                time.sleep(_GATHERING_S)
                self._sync_nodes()
            runner = self.runners[0]
            with suppress(RunnerLostError):
                self._submit(runner, "call", work, timeout_s + STARTING_S)
                return self._await(runner)
            self._cluster.kill(runner.process)
            self._spawn(runner)
            with suppress(RunnerLostError):  # Or its machine is lost, and no one is to blame.
                return Crash.of_death(self._await(runner), out_of_memory=False)
            self.runners = [other for other in self.runners if other is not runner]

    def _submit(self, runner: RunnerHandle, method: str, *arguments: Any, **options: Any) -> None:
        runner.task = self._cluster.call(runner.process, method, *arguments, **options)

    def _await(self, runner: RunnerHandle) -> Any:
        while not self._cluster.finished([runner.task], _GATHERING_S):
            self._sync_nodes()
        reply = self._cluster.result(runner.task)
        self._submit(runner, "predecessors_stack")  # Restores the task that a starting runner has.
        return reply

    def start_workers(self, plan: Plan, epoch: int) -> None:
        """Runners that were working to another plan get new workers."""
        self._plan = plan
        self._seeds.seed(f"{plan.seed} {epoch}")
        for runner in self.runners:
            if runner.stage != "starting":
                self._prepare(runner)
        self._sync_nodes()

    def close(self) -> None:
        while self.runners:
            self._cluster.kill(self.runners.pop().process)

    def share(self, policy: Policy) -> Any:
        return self._cluster.share(policy)

    def order_sample(self, runner: RunnerHandle, policy: Any, steps: int, **options: Any) -> None:
        assert self._plan
        expected_s = steps / runner.steps_per_s if runner.steps_per_s else 0.5
        # A worker stops only after a step of all its environments, so it is asked for less.
        least = steps if self._plan.streaming else steps - self._plan.envs + 1
        timeout_s = self._plan.env_timeout_s + (
            5 * expected_s if runner.steps_per_s else STARTING_S
        )
        runner.stage = "sampling"
        runner.ordered = steps
        runner.due_at = time.monotonic() + 1 + 2 * expected_s
        self._submit(runner, "sample", policy, least, timeout_s, **options)

    def order_evaluation(self, runner: RunnerHandle, policy: Policy, episodes: int) -> None:
        assert self._plan
        runner.stage = "evaluating"
        self._submit(runner, "evaluate", policy, episodes, self._plan.env_timeout_s)

    def collect(self, wait_s: float) -> Iterator[tuple[RunnerHandle, Answer]]:
        """Waits up to `wait_s` for answers. A runner that has crashed or died is replaced."""
        if time.monotonic() - self._synced_at > _SYNC_EVERY_S:
            self._sync_nodes()
        busy = {runner.task: runner for runner in self.runners if runner.task}
        if not busy:
            time.sleep(0 if self.runners else wait_s)
            return
        for task in self._cluster.finished(list(busy), wait_s):
            runner = busy[task]
            try:
                answer = self._receive(runner, self._cluster.result(task))
            except RunnerLostError as error:
                self._replace(runner, error)
                continue
            if answer is not None:
                yield runner, answer

    def _receive(self, runner: RunnerHandle, reply: Answer | str | None) -> Answer | None:
        if isinstance(reply, str):
            # Only now is it certain that its predecessor died, and not its machine.
            death, runner.death = runner.death, None
            died = reply or (death and death.died)
            self._prepare(runner)
            return Crash.of_death(reply, bool(death and death.out_of_memory)) if died else None
        runner.stage = "idle"
        runner.task = None
        if isinstance(reply, Crash):
            self._prepare(runner)
        elif isinstance(reply, RolloutFragment) and reply.steps:
            speed, known = reply.steps / reply.seconds, runner.steps_per_s
            runner.steps_per_s = (speed + known) / 2 if known else speed
        return reply

    def _sync_nodes(self) -> None:
        self._synced_at = time.monotonic()
        alive, head_id = {node.id: node for node in self._cluster.nodes()}, self._cluster.head_id
        for runner in [runner for runner in self.runners if runner.node_id not in alive]:
            log.info("lost runner %d on %s", runner.index, runner.node)
            self.runners.remove(runner)
        cpus_each = max(self._plan.cpus_each, 0.01) if self._plan else 1
        most = self._plan.most_runners if self._plan else 0
        for node_id, node in sorted(alive.items(), key=lambda item: item[0] != head_id):
            # A learner that works while the runners do has one of the head's cores to itself.
            shares_head = node_id == head_id and self._plan and self._plan.streaming
            cpus = node.cpus - 1 if shares_head else node.cpus
            present = sum(runner.node_id == node_id for runner in self.runners)
            for index in range(present, max(int(cpus / cpus_each), 1)):
                if index == 0 or len(self.runners) < most:
                    taken = {runner.number for runner in self.runners}
                    number = min(set(range(1, len(taken) + 2)) - taken)
                    self.runners.append(RunnerHandle(node_id, node.name, index, number))
                    self._spawn(self.runners[-1])

    def _spawn(self, runner: RunnerHandle) -> None:
        runner.process = self._cluster.spawn(runner.node_id, runner.index)
        runner.stage = "starting"
        self._submit(runner, "predecessors_stack")

    def _prepare(self, runner: RunnerHandle) -> None:
        assert self._plan
        seed = None if self._plan.seed is None else self._seeds.randrange(2**30)
        make_worker = partial(self._plan.make_worker, runner.number, seed)
        runner.stage = "preparing"
        self._submit(runner, "prepare", make_worker, self._plan.env_timeout_s + STARTING_S)

    def _replace(self, runner: RunnerHandle, error: RunnerLostError) -> None:
        if runner.stage == "starting":
            self.runners.remove(runner)  # The next sync tries again, if its node lives.
            if runner.node_id == self._cluster.head_id:
                raise MachineError(f"a runner could not start: {error}")
            return
        self._cluster.kill(runner.process)
        runner.death = error
        self._spawn(runner)
