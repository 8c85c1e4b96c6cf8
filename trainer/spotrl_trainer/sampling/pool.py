"""Fills each batch from whichever runners are alive, in shares that follow their speed.

RLlib sees the whole fleet as one local runner (`fleet_runner`). The size of a batch and
the updates per sample therefore never depend on the machines, and weights and filter statistics
travel with every order, so no runner can be out of date.
"""

import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import ray
from ray.exceptions import ActorDiedError, OutOfMemoryError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from spotrl_contract.spec.model import Spec
from spotrl_trainer.machine.ray_node import NODE_LABEL
from spotrl_trainer.machine.tasks import MachineError, UserError
from spotrl_trainer.sampling.runner import Crash, Piece, Result, Runner

log = logging.getLogger(__name__)

_ROLL_CALL_S = 1.0
_MOST_RUNNERS = 10_000
# With a slow environment, progress still shows, and a newcomer gets work within the same batch.
_LONGEST_PIECE_S = 60
_CRASHES_PER_RUNNER = 5  # In one iteration. More, and the environment is broken, not flaky.


@dataclass(eq=False)
class _Member:
    node_id: str
    node: str
    index: int
    number: int
    actor: Any = None
    stage: Literal["starting", "preparing", "idle", "sampling", "evaluating"] = "starting"
    task: Any = None
    death: RayError | None = None
    ordered: int = 0
    due_at: float = 0.0
    steps_per_s: float | None = None


_Arrival = tuple[_Member, Piece]


class Fleet:
    def __init__(self) -> None:
        self.on_wait: Callable[[], None] = lambda: None  # May raise, to abandon the batch.
        self._members: list[_Member] = []
        self._arrived: list[_Arrival] = []  # Not yet part of a batch. They outlive their runners.
        self._config: Any = None
        self._counted_at = 0.0
        self._recent_crashes = 0
        self._head_id = ray.get_runtime_context().get_node_id()
        self._random = random.Random()
        self._env_timeout_s = 0.0
        self._most = 0
        self._evaluated: list[Result] | None = None
        self.proven = False  # Whether the environment has ever got through an iteration.
        self.crashes = 0
        self.last_crash: str | None = None
        self.steps_by_node: Counter[str] = Counter()
        self.pending_steps = 0  # In the batch that is being filled.
        self.results: list[Result] = []
        self.sampling_s = 0.0  # How long the learner waited.
        self.runner_s = 0.0  # How long all runners worked.

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Starts runners on nodes as they join, while the caller is busy with something else."""
        done = threading.Event()

        def gather() -> None:
            self._roll_call()
            while not done.wait(0.3):
                self._roll_call()

        with ThreadPoolExecutor(1) as pool:
            pool.submit(gather)
            try:
                yield
            finally:
                done.set()

    def configure(self, config: Any, spec: Spec, epoch: int, streaming: bool) -> None:
        """With `streaming`, runners never wait for the learner, and each sends whole fragments."""
        self._streaming = streaming
        self._config, self._info_keys = config, spec.info_keys
        self._env_timeout_s = spec.limits.env_timeout.total_seconds()
        # More runners than this would never all have a step to take.
        useful = _MOST_RUNNERS if streaming else config.get_rollout_fragment_length()
        self._most = min(spec.config.get("num_env_runners") or useful, max(useful, 2))
        if config.seed is not None:
            self._random.seed(f"{config.seed} {epoch}")
        self._roll_call()

    def end_iteration(self) -> None:
        self.proven, self._recent_crashes = True, 0
        self.steps_by_node, self.results = Counter(), []
        self.sampling_s = self.runner_s = 0.0

    def sample(self, steps: int, state: dict[str, Any], **options: Any) -> list[Piece]:
        """At least `steps`, and less than one step of each of a runner's environments more."""
        started, shared = time.monotonic(), ray.put(state)
        while True:
            self._attend()
            batch, later, missing = self._choose(steps)
            self.pending_steps = steps - missing
            # More work would only queue up behind a piece that is waiting already.
            waiting = {member for member, _ in later}
            idle = [m for m in self._members if m.stage == "idle" and m not in waiting]
            if self._streaming:
                for member in idle:
                    self._send(member, steps, steps, shared, options)
            else:
                self._order(idle, missing, shared, options)
            if missing <= 0:
                break
            self._collect()
        self._arrived, self.pending_steps = later, 0
        self.sampling_s += time.monotonic() - started
        for member, piece in batch:
            self.steps_by_node[member.node] += piece.steps
            self.results += piece.results
            self.runner_s += piece.seconds
        return [piece for _, piece in batch]

    def evaluate(self, state: dict[str, Any], episodes: int) -> list[Result]:
        """On one of the head's runners, which cannot be lost while the head lives."""
        self._evaluated = None
        while self._evaluated is None:
            self._attend()
            member = next((m for m in self._members if m.node_id == self._head_id), None)
            if member and member.stage == "idle":
                member.stage = "evaluating"
                member.task = member.actor.evaluate.remote(state, self._env_timeout_s, episodes)
            self._collect()
        return self._evaluated

    def _attend(self) -> None:
        self.on_wait()
        if time.monotonic() - self._counted_at > _ROLL_CALL_S:
            self._roll_call()

    def _choose(self, steps: int) -> tuple[list[_Arrival], list[_Arrival], int]:
        """The batch so far, the pieces that wait for a later one, and the steps still missing.

        A piece waits if it came late, after others had done its work. The head's first runner goes
        first, so that none of its pieces waits, and it is always free to make up the rest.
        """
        anchor = None if self._streaming else self._members[0]
        whole_episodes = self._config.batch_mode == "complete_episodes"
        batch, later, waiting, missing = [], [], set(), steps
        for member, piece in sorted(self._arrived, key=lambda arrival: arrival[0] is not anchor):
            fits = piece.steps - missing < self._envs or missing == steps or whole_episodes
            # A runner's pieces stay in order, since each goes on with the episodes of the last.
            if member is anchor or (fits and missing > 0 and member not in waiting):
                batch.append((member, piece))
                missing -= piece.steps
            else:
                later.append((member, piece))
                waiting.add(member)
        return batch, later, missing

    @property
    def _envs(self) -> int:
        return int(self._config.num_envs_per_env_runner)

    def _roll_call(self) -> None:
        self._counted_at = time.monotonic()
        alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        for member in [m for m in self._members if m.node_id not in alive]:
            log.info("lost runner %d on %s", member.index, member.node)
            self._members.remove(member)
        cpus_each = max(self._config.num_cpus_per_env_runner, 0.01) if self._config else 1
        for node_id, node in sorted(alive.items(), key=lambda item: item[0] != self._head_id):
            # The learner has one of the head's cores to itself.
            cpus = node["Resources"].get("CPU", 0) - (node_id == self._head_id)
            present = sum(member.node_id == node_id for member in self._members)
            for index in range(present, max(int(cpus / cpus_each), 1)):
                if index == 0 or len(self._members) < self._most:
                    taken = {member.number for member in self._members}
                    number = min(set(range(1, len(taken) + 2)) - taken)
                    member = _Member(node_id, node["Labels"][NODE_LABEL], index, number)
                    self._members.append(member)
                    self._spawn(member)

    def _spawn(self, member: _Member) -> None:
        place = NodeAffinitySchedulingStrategy(member.node_id, soft=False)
        actor_class: Any = ray.remote(Runner)
        member.actor = actor_class.options(num_cpus=0, scheduling_strategy=place).remote(
            member.index
        )
        member.stage, member.task = "starting", member.actor.last_words.remote()

    def _prepare(self, member: _Member) -> None:
        config = self._config.copy(copy_frozen=False)
        if config.seed is not None:  # RLlib's own offsets would overlap between runners.
            config.seed = self._random.randrange(2**30)
        member.stage = "preparing"
        member.task = member.actor.prepare.remote(
            config, member.number, self._info_keys, self._env_timeout_s
        )

    def _order(
        self, idle: list[_Member], missing: int, state: Any, options: dict[str, Any]
    ) -> None:
        now, envs = time.monotonic(), self._envs
        # What a runner has not delivered in time is ordered again from the others.
        missing -= sum(m.ordered for m in self._members if m.stage == "sampling" and now < m.due_at)
        idle = sorted(idle, key=lambda m: (m.steps_per_s is not None, m.due_at))
        speed = sum(member.steps_per_s or 0 for member in idle)
        for member in idle:
            if missing <= 0:
                return
            # A newcomer takes one step first, to show its speed.
            share = round(missing * member.steps_per_s / speed) if member.steps_per_s else envs
            steps = max(
                min(share, missing, int(_LONGEST_PIECE_S * (member.steps_per_s or 0))), envs
            )
            missing, speed = missing - steps, speed - (member.steps_per_s or 0)
            # A runner stops only after a step of all its environments, so it is asked for less.
            self._send(member, steps, steps - envs + 1, state, options)

    def _send(
        self, member: _Member, steps: int, least: int, state: Any, options: dict[str, Any]
    ) -> None:
        expected_s = steps / member.steps_per_s if member.steps_per_s else 0.5
        member.stage, member.ordered = "sampling", steps
        member.due_at = time.monotonic() + 1 + 2 * expected_s
        amount = {"num_timesteps": least} if self._config.batch_mode == "truncate_episodes" else {}
        timeout_s = self._env_timeout_s + 5 * expected_s
        member.task = member.actor.sample.remote(state, timeout_s, **amount, **options)

    def _collect(self) -> None:
        busy = {member.task: member for member in self._members if member.task}
        if not busy:
            return
        ray.wait(list(busy), timeout=0.1)
        for task in ray.wait(list(busy), num_returns=len(busy), timeout=0)[0]:
            member = busy[task]
            try:
                self._receive(member, ray.get(task))
            except RayError as error:
                self._replace(member, error)

    def _receive(self, member: _Member, result: Piece | Crash | list[Result] | str | None) -> None:
        if isinstance(result, str):
            # Only now is it certain that the runner died, and not its machine.
            death, member.death = member.death, None
            if result or isinstance(death, ActorDiedError | OutOfMemoryError):
                self._count(member, _cause_of_death(result, death))
            self._prepare(member)
        elif isinstance(result, Crash):
            self._count(member, result)
            self._prepare(member)
        elif isinstance(result, list):
            member.stage, member.task, self._evaluated = "idle", None, result
        else:
            member.stage, member.task = "idle", None
            if result:
                self._arrived.append((member, result))
            if result and result.steps:
                speed, known = result.steps / result.seconds, member.steps_per_s
                member.steps_per_s = (speed + known) / 2 if known else speed

    def _replace(self, member: _Member, error: RayError) -> None:
        if member.stage == "starting":
            self._members.remove(member)  # The next roll call tries again, if its node lives.
            if member.node_id == self._head_id:
                raise MachineError(f"a runner could not start: {error}")
            return
        ray.kill(member.actor)
        member.death = error
        self._spawn(member)

    def _count(self, member: _Member, crash: Crash) -> None:
        log.warning("the environment failed on %s:\n%s", member.node, crash.traceback)
        self.crashes, self.last_crash = self.crashes + 1, crash.traceback
        self._recent_crashes += 1
        summary = crash.traceback.strip().rpartition("\n")[2].rpartition("UserError: ")[2]
        summary += crash.place
        if crash.fatal or not self.proven:
            raise UserError(f"the environment failed: {summary}", crash.traceback)
        if self._recent_crashes > _CRASHES_PER_RUNNER * len(self._members):
            times = f"{self._recent_crashes} times in one iteration"
            raise UserError(f"the environment failed {times}: {summary}", crash.traceback)


def _cause_of_death(stack: str, death: RayError | None) -> Crash:
    if stack.startswith("Timeout"):
        cause = "it hung for longer than limits.env_timeout"
    elif stack:
        cause = stack.partition("\n")[0]
    elif isinstance(death, OutOfMemoryError):
        cause = "it ran out of memory; choose a larger instance type"
    else:
        cause = "its process exited or was killed, perhaps out of memory"
    return Crash(f"{stack[:6000]}\n{cause}")
