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

_ROLL_CALL_S = 1.0
_GATHERING_S = 0.3

Answer = RolloutFragment | Crash | list[Result]


@dataclass(eq=False)
class Member:
    """A runner, as the head knows it. Only the pool changes one."""

    node_id: str
    node: str
    index: int  # On its node.
    number: int  # In the cluster.
    runner: Any = None
    stage: Literal["starting", "preparing", "idle", "sampling", "evaluating"] = "starting"
    task: Any = None
    death: RunnerLostError | None = None
    ordered: int = 0
    due_at: float = 0.0
    steps_per_s: float | None = None


class Pool:
    def __init__(self, cluster: Cluster) -> None:
        self.members: list[Member] = []  # The first is on the head, unless that only learns.
        self._cluster = cluster
        self._plan: Plan | None = None
        self._seeds = random.Random()
        self._counted_at = 0.0

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Starts a runner on each node as it joins, while the caller does something else."""
        done = threading.Event()

        def gather() -> None:
            self._roll_call()
            while not done.wait(_GATHERING_S):
                self._roll_call()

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
            while not self.members:
                time.sleep(_GATHERING_S)
                self._roll_call()
            member = self.members[0]
            with suppress(RunnerLostError):
                self._give(member, "call", work, timeout_s + STARTING_S)
                return self._await(member)
            self._cluster.kill(member.runner)
            self._spawn(member)
            with suppress(RunnerLostError):  # Or its machine is lost, and no one is to blame.
                return Crash.of_death(self._await(member), out_of_memory=False)
            self.members = [other for other in self.members if other is not member]

    def _give(self, member: Member, method: str, *arguments: Any, **options: Any) -> None:
        member.task = self._cluster.call(member.runner, method, *arguments, **options)

    def _await(self, member: Member) -> Any:
        while not self._cluster.finished([member.task], _GATHERING_S):
            self._roll_call()
        reply = self._cluster.result(member.task)
        self._give(member, "predecessors_stack")  # It is still starting, and this is now empty.
        return reply

    def start_workers(self, plan: Plan, epoch: int) -> None:
        """Runners that were working to another plan get new workers."""
        self._plan = plan
        self._seeds.seed(f"{plan.seed} {epoch}")
        for member in self.members:
            if member.stage != "starting":
                self._prepare(member)
        self._roll_call()

    def close(self) -> None:
        while self.members:
            self._cluster.kill(self.members.pop().runner)

    def share(self, policy: Policy) -> Any:
        return self._cluster.share(policy)

    def order_sample(self, member: Member, policy: Any, steps: int, **options: Any) -> None:
        assert self._plan
        expected_s = steps / member.steps_per_s if member.steps_per_s else 0.5
        # A worker stops only after a step of all its environments, so it is asked for less.
        least = steps if self._plan.streaming else steps - self._plan.envs + 1
        timeout_s = self._plan.env_timeout_s + (
            5 * expected_s if member.steps_per_s else STARTING_S
        )
        member.stage = "sampling"
        member.ordered = steps
        member.due_at = time.monotonic() + 1 + 2 * expected_s
        self._give(member, "sample", policy, least, timeout_s, **options)

    def order_evaluation(self, member: Member, policy: Policy, episodes: int) -> None:
        assert self._plan
        member.stage = "evaluating"
        self._give(member, "evaluate", policy, episodes, self._plan.env_timeout_s)

    def collect(self, wait_s: float) -> Iterator[tuple[Member, Answer]]:
        """Waits so long for answers. A runner that has crashed or died is replaced."""
        if time.monotonic() - self._counted_at > _ROLL_CALL_S:
            self._roll_call()
        busy = {member.task: member for member in self.members if member.task}
        if not busy:
            time.sleep(0 if self.members else wait_s)
            return
        for task in self._cluster.finished(list(busy), wait_s):
            member = busy[task]
            try:
                answer = self._receive(member, self._cluster.result(task))
            except RunnerLostError as error:
                self._replace(member, error)
                continue
            if answer is not None:
                yield member, answer

    def _receive(self, member: Member, reply: Answer | str | None) -> Answer | None:
        if isinstance(reply, str):
            # Only now is it certain that its predecessor died, and not its machine.
            death, member.death = member.death, None
            died = reply or (death and death.died)
            self._prepare(member)
            return Crash.of_death(reply, bool(death and death.out_of_memory)) if died else None
        member.stage = "idle"
        member.task = None
        if isinstance(reply, Crash):
            self._prepare(member)
        elif isinstance(reply, RolloutFragment) and reply.steps:
            speed, known = reply.steps / reply.seconds, member.steps_per_s
            member.steps_per_s = (speed + known) / 2 if known else speed
        return reply

    def _roll_call(self) -> None:
        self._counted_at = time.monotonic()
        alive, head_id = {node.id: node for node in self._cluster.nodes()}, self._cluster.head_id
        for member in [member for member in self.members if member.node_id not in alive]:
            log.info("lost runner %d on %s", member.index, member.node)
            self.members.remove(member)
        cpus_each = max(self._plan.cpus_each, 0.01) if self._plan else 1
        most = self._plan.most_runners if self._plan else 0
        for node_id, node in sorted(alive.items(), key=lambda item: item[0] != head_id):
            # A learner that works while the runners do has one of the head's cores to itself.
            shares_head = node_id == head_id and self._plan and self._plan.streaming
            cpus = node.cpus - 1 if shares_head else node.cpus
            present = sum(member.node_id == node_id for member in self.members)
            for index in range(present, max(int(cpus / cpus_each), 1)):
                if index == 0 or len(self.members) < most:
                    taken = {member.number for member in self.members}
                    number = min(set(range(1, len(taken) + 2)) - taken)
                    self.members.append(Member(node_id, node.name, index, number))
                    self._spawn(self.members[-1])

    def _spawn(self, member: Member) -> None:
        member.runner = self._cluster.spawn(member.node_id, member.index)
        member.stage = "starting"
        self._give(member, "predecessors_stack")

    def _prepare(self, member: Member) -> None:
        assert self._plan
        seed = None if self._plan.seed is None else self._seeds.randrange(2**30)
        make_worker = partial(self._plan.make_worker, member.number, seed)
        member.stage = "preparing"
        self._give(member, "prepare", make_worker, self._plan.env_timeout_s + STARTING_S)

    def _replace(self, member: Member, error: RunnerLostError) -> None:
        if member.stage == "starting":
            self.members.remove(member)  # The next roll call tries again, if its node lives.
            if member.node_id == self._cluster.head_id:
                raise MachineError(f"a runner could not start: {error}")
            return
        self._cluster.kill(member.runner)
        member.death = error
        self._spawn(member)
