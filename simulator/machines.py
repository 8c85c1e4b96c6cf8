"""The stand-in's machines, each a real `Node` with scripted work."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from simulator.scripted import Script, ScriptedWork
from spotrl_contract.protocol.node_files import Outcome, Termination
from spotrl_contract.protocol.record import EXPORT, Head, Record
from spotrl_contract.storage.bucket import Bucket
from spotrl_local.sagemaker import Job
from spotrl_trainer.node.host import Host
from spotrl_trainer.node.supervisor import Node


@dataclass(eq=False)
class Machine:
    host: Host
    node: Node
    work: ScriptedWork
    started_at: datetime
    age_s: float = 0
    signalled: bool = False
    ending: Termination | None = None
    said: str | None = None  # The outcome in its termination file.
    frozen: bool = False
    cut_off: bool = False
    troubled: bool = False  # Something was done to it that may justify replacing it.
    zombie: bool = False  # It outlives its job's hold on the machine.

    @property
    def at_fault(self) -> bool:
        script = self.work.script
        faulty = script.hung or script.ending or script.export_ending or not script.can_join
        return bool(self.troubled or faulty or self.work.starved_s)

    @property
    def healthy(self) -> bool:
        return not (self.ending or self.signalled or self.at_fault)

    @property
    def is_training(self) -> bool:
        return self.host.slot != EXPORT and self.work._record is not None

    @property
    def is_finishing(self) -> bool:
        return self.work._outcome is not None and self.work._outcome.outcome == "finished"

    @property
    def following(self) -> str | None:
        """The boot whose cluster it is in."""
        return self.work._following.boot if self.work._following else None

    def fail(self, outcome: Outcome, reason: str) -> None:
        script = self.work.script
        script.ending = script.export_ending = Termination(outcome=outcome, reason=reason)


class Machines:
    def __init__(
        self, bucket_for: Callable[[Callable[[], bool]], Bucket], now: Callable[[], datetime]
    ) -> None:
        """`bucket_for` is given a function that says whether the machine is cut off."""
        self._bucket_for, self._now = bucket_for, now
        # Each boot gets a copy.
        self.script = Script(is_alive=self.is_alive, has_runners=self._has_runners)
        self.of_job: dict[str, list[Machine]] = {}
        self.ever_of_job: dict[str, list[Machine]] = defaultdict(list)
        self.zombies: list[Machine] = []
        self.addresses = 250  # How many there are to go round. With one, every boot has the same.
        self.prefix = "10.0"  # Of every address.
        self.network_of: Callable[[Job], int] = lambda job: 0
        self.bytes_per_s = 0  # That each machine sends.
        self._boots = 0
        self.linger = False  # Processes hang on their way out, so only SageMaker can end them.

    def everyone(self) -> list[Machine]:
        every = [*(m for machines in self.of_job.values() for m in machines), *self.zombies]
        return [machine for machine in every if machine.ending is None]

    def are_healthy(self, job: str) -> bool:
        return job in self.of_job and all(machine.healthy for machine in self.of_job[job])

    def boot(self, head: Head) -> Machine:
        return next(m for m in self.ever_of_job[head.job] if m.node.boot == head.boot)

    def ever_of_run(self, record: Record) -> list[Machine]:
        return [
            m for job, machines in self.ever_of_job.items() if record.id in job for m in machines
        ]

    def take_termination(self, job: str, boot: str, termination: bytes) -> None:
        for machine in self.ever_of_job[job]:
            if machine.node.boot == boot:
                machine.said = json.loads(termination)["outcome"]

    def is_alive(self, head: Head) -> bool:
        return any(m.node.boot == head.boot and not m.ending for m in self.of_job.get(head.job, []))

    def _has_runners(self, head: Head) -> bool:
        return any(
            machine.following == head.boot and not machine.frozen and machine.work.script.can_join
            for machine in self.everyone()
        )

    def tick(self) -> None:
        for machine in self.everyone():
            machine.age_s = (self._now() - machine.started_at).total_seconds()
            if not machine.frozen:
                machine.ending = machine.node.tick(machine.signalled)

    def start(self, job: Job) -> None:
        count = job["ResourceConfig"]["InstanceCount"]
        self.of_job[job["TrainingJobName"]] = [self._boot(job, n + 1) for n in range(count)]

    def _boot(self, job: Job, number: int) -> Machine:
        run, slot = job["Environment"]["SPOTRL_RUN"], job["Environment"]["SPOTRL_SLOT"]
        self._boots += 1
        network = self.network_of(job) if self.addresses > 1 else 0
        address = f"{self.prefix}.{network}.{self._boots % self.addresses + 1}"
        host = Host(Path(), run, job["TrainingJobName"], slot, f"algo-{number}", address, 4)
        host = replace(host, network_bytes=lambda: int(self.bytes_per_s * self._now().timestamp()))
        bucket = self._bucket_for(lambda: machine.cut_off)
        work = ScriptedWork(host, bucket, self._now, replace(self.script))
        machine: Machine = Machine(host, Node(host, bucket, work, self._now), work, self._now())
        self.ever_of_job[host.job].append(machine)
        return machine

    def restart_alone(self, job: Job, machine: Machine) -> None:
        machines = self.of_job[machine.host.job]
        place = machines.index(machine)
        machine.troubled = True
        machines[place] = self._boot(job, place + 1)
        machines[place].signalled = machine.signalled

    def terminate(self, name: str) -> None:
        for machine in self.of_job.get(name, []):
            machine.signalled = True

    def kill(self, name: str) -> None:
        self.zombies += [machine for machine in self.of_job.pop(name, []) if machine.zombie]

    def exit_codes(self, name: str) -> list[int | None]:
        endings = (None if self.linger else machine.ending for machine in self.of_job[name])
        return [int(ending.outcome.endswith("error")) if ending else None for ending in endings]

    def failure(self, name: str) -> str:
        return next(m.ending.reason for m in self.of_job[name] if m.ending)
