"""What a storm does to machines, to AWS and to runs, and how it brings the races about."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from simulator.machines import Machine
from simulator.s3 import Request
from simulator.world import World
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import IpConfig
from spotrl_contract.protocol.record import EXPORT, HEAD_HOST, Record


class Strikes:
    def __init__(self, world: World, types: list[str], upload: Callable[[str], None]) -> None:
        self._world = world
        self._random = world.random
        self._types = types
        self._upload = upload
        self._hooks: list[tuple[str, str, Callable[[Request], float]]] = []
        self.withheld: set[tuple[str, bool]] = set()
        self.steered: set[str] = set()  # Runs that need not succeed.
        world.before_call = self._run_hook

    @property
    def on_machines_and_runs(self) -> list[Callable[[], None]]:
        return [
            *[self._interrupt] * 4, *[self._trouble] * 3, *[self._steer] * 2, *[self._withhold] * 2,
            self._zombify, self._corrupt, self._restart_one_host, self._stop_from_outside,
            self._go_back, self._delete_and_upload_again, self._stop_an_export,
        ]  # fmt: skip

    @property
    def on_aws(self) -> list[Callable[[], None]]:
        return [
            *[self._black_out] * 2, self._take_s3_down, *[self._restart_unseen] * 2,
            self._stall_a_create,
            self._stall_a_marker, self._stall_a_prune, self._upload_meanwhile,
        ]  # fmt: skip

    def stop(self) -> None:
        self.withheld.clear()
        self._hooks.clear()

    def _victim(self) -> Machine | None:
        of_jobs = self._world.machines.of_job.values()
        machines = [machine for job in of_jobs for machine in job if not machine.ending]
        return self._random.choice(machines) if machines else None

    def _run(self) -> Record | None:
        records = list(self._world.records.values())
        return self._random.choice(records) if records else None

    def _for_a_while(self, target: object, switch: str, seconds: float = 0) -> float:
        setattr(target, switch, True)
        seconds = seconds or self._random.uniform(10, self._random.choice([600] * 5 + [2400]))
        self._world.clock.after(seconds, lambda: setattr(target, switch, False))
        return seconds

    def _when(self, condition: Callable[[], object], action: Callable[[], object]) -> None:
        def look(tries: int = 100) -> None:
            if condition():
                action()
            elif tries:
                self._world.clock.after(5, lambda: look(tries - 1))

        look()

    def _reclaim(self, job: str, warning_s: float) -> None:
        self._world.reclaimed.append(job)
        self._world.sagemaker.interrupt(job, warning_s)

    def _interrupt(self) -> None:
        if victim := self._victim():
            self._reclaim(victim.host.job, self._random.choice([0, 0, 7, 120, 120]))

    def _restart_one_host(self) -> None:
        if victim := self._victim():
            self._world.machines.restart_alone(self._world.sagemaker.jobs[victim.host.job], victim)

    def _zombify(self) -> None:
        """SageMaker restarts the job, but the old process lives on, and comes back."""
        if victim := self._victim():
            victim.zombie = victim.troubled = True
            self._for_a_while(victim, "frozen")
            self._reclaim(victim.host.job, 0)

    def write_for_a_dead_boot(self) -> None:
        """It began just before or after the head, and its `ip.json` lands only now."""
        if (record := self._run()) and (head := record.live_head):
            later, epoch = self._random.choice([(1, record.epoch - 1), (-1, record.epoch)])
            at = head.started_at + timedelta(seconds=later)
            ask = IpConfig(address="10.0.0.9", port=1, started_at=at, replaces_epoch=epoch)
            boot = keys.RunKeys(record.name).boot(head.job, HEAD_HOST, f"{at:%Y%m%dT%H%M%S%f}-dead")
            self._world.spotless = False
            self._world.s3.write(boot + keys.IP, ask.to_bytes())

    def _trouble(self) -> None:
        if (victim := self._victim()) is None:
            return
        script, kind = victim.work.script, self._random.randrange(-1, 12)
        if kind <= 0:
            script.crashes += 1
            script.export_warning = self._random.choice([None, "there will be no SavedModel"])
            return
        victim.troubled = True
        match kind:
            case 1 | 2:
                script.hung = True
            case 3 | 4 | 5:
                victim.fail("system_error", "a segfault")
            case 6:
                victim.fail("user_error", "a bug")
                self.steered.add(victim.host.run)
            case 7:
                script.can_join = script.can_checkpoint = False
                self.steered.add(victim.host.run)
            case 8:
                victim.frozen = True  # For good: only a Stop call ends its bill.
            case _:
                self._for_a_while(victim, "frozen" if kind == 9 else "cut_off")

    def _withhold(self) -> None:
        self.withheld ^= {(name, True) for name in self._types if self._random.random() < 0.7}

    def _corrupt(self) -> None:
        world, record = self._world, self._run()
        if record and record.latest and len(record.checkpoints) > 1:
            key = keys.RunKeys(record.name).checkpoint(record.latest) + keys.TRAINING_STATE
            world.s3.write(key, bytes(len(world.s3.items[key].body)))
            world.corrupted.add((record.name, record.latest))
            self.steered.add(record.name)  # It may be the only one left when the export comes.
            head = record.live_head
            if head and head.job in world.sagemaker.live and self._random.random() < 0.5:
                self._reclaim(head.job, 0)

    def _stop_from_outside(self) -> None:
        if self._random.random() < 0.4 and (victim := self._victim()):
            self._stop(victim)

    def _stop_an_export(self) -> None:
        """An export is so short that chance alone would seldom hit one."""

        def exporting() -> list[Machine]:
            firsts = (machines[0] for machines in self._world.machines.of_job.values())
            return [first for first in firsts if first.host.slot == EXPORT and not first.ending]

        if self._random.random() < 0.3:
            self._when(exporting, lambda: self._stop(exporting()[0]))

    def _stop(self, victim: Machine) -> None:
        job = self._world.sagemaker.jobs[victim.host.job]
        if job["TrainingJobStatus"] == "InProgress":
            self.steered.add(victim.host.run)
            self._world.stopped_outside.add(victim.host.job)
            self._world.sagemaker.call("StopTrainingJob", job)

    def _ask(self, kind: keys.RequestKind, record: Record) -> None:
        random = self._random
        asked: dict[str, Any] = {"id": str(random.random())}
        if kind != "stop" and random.random() < 0.6:
            ids = [checkpoint.id for checkpoint in record.checkpoints]
            asked["checkpoint"] = random.choice(["best", "000099-00000099", *ids, *ids])
        if kind == "resume" and random.random() < 0.7:
            asked["stop"] = {"iterations": record.progress.iteration + random.randrange(1, 15)}
        if kind == "resume" and float(asked["id"]) < 0.4:
            asked["env_config"] = {"level": asked["id"]}
        self.steered.add(record.name)
        self._world.request(kind, record.name, **asked)

    def _steer(self) -> None:
        if record := self._run():
            self._ask(self._random.choice(keys.REQUEST_KINDS), record)

    def _go_back(self) -> None:
        if record := self._run():
            records = self._world.records
            self._ask("stop", record)
            self._when(
                lambda: record.name in records and records[record.name].ended,
                lambda: self._ask("resume", records[record.name]),
            )

    def _delete_and_upload_again(self) -> None:
        world, record = self._world, self._run()
        if record and record.ended and not record.jobs and self._random.random() < 0.5:
            world.request("delete", record.name)
            request = keys.RunKeys(record.name).request("delete")
            self._when(lambda: request not in world.s3.items, lambda: self._upload(record.name))

    def _black_out(self) -> None:
        parts = ["coordinator_down", "sns_down", "creates_throttled"]
        self._world.spotless = False
        self._for_a_while(self._world.faults, self._random.choice(parts))

    def _take_s3_down(self) -> None:
        """Nodes come back later than the coordinator, since their calls must time out first."""
        faults, self._world.spotless = self._world.faults, False
        if not faults.s3_down_for_nodes:
            seconds = self._for_a_while(faults, "s3_down")
            self._for_a_while(faults, "s3_down_for_nodes", seconds + self._random.uniform(0, 60))

    def _restart_unseen(self) -> None:
        """A head finishes, and loses its machine before the coordinator or SageMaker knows."""
        world = self._world

        def finished() -> list[Machine]:
            heads = (machines[0] for machines in world.machines.of_job.values())
            return [head for head in heads if head.is_training and head.is_finishing]

        def restart() -> None:
            head = finished()[0]
            self._for_a_while(world.faults, "coordinator_down")
            world.spotless = False
            for _ in range(100):  # No time passes here, so a head that cannot write never ends.
                if head.ending or head.frozen or head.at_fault or world.faults.s3_down:
                    break
                head.ending = head.node.tick(head.signalled)
            self._reclaim(head.host.job, 0)

        self._when(finished, restart)

    def _intercept(self, operation: str, prefix: str, action: Callable[[Request], float]) -> None:
        """Acts at the coordinator's next such call, and holds it for the seconds returned."""
        self._hooks.append((operation, prefix, action))

    def _run_hook(self, operation: str, request: Request) -> None:
        first = request["Delete"]["Objects"][0] if "Delete" in request else request
        for hook in self._hooks:
            hooked, prefix, action = hook
            if hooked == operation and first.get("Key", "").startswith(prefix):
                self._hooks.remove(hook)
                self._world.spotless = False
                faults = self._world.faults
                faults.stalled += 1
                self._world.clock.sleep(action(first))
                faults.stalled -= 1
                return

    def _stall_a_create(self) -> None:
        def stop_its_run(request: Request) -> float:
            self._ask("stop", self._world.record(request["Environment"]["SPOTRL_RUN"]))
            return self._random.uniform(50, 85)

        self._intercept("create_training_job", "", stop_its_run)

    def _stall_a_marker(self) -> None:
        def resume_its_run(request: Request) -> float:
            if record := self._world.records.get(keys.run_of(request["Key"])):
                self._ask("resume", record)
            return self._random.uniform(5, 30)

        self._intercept("delete_objects", keys.ACTIVE, resume_its_run)

    def _stall_a_prune(self) -> None:
        self._intercept("delete_objects", keys.RUNS, lambda _: self._random.uniform(20, 80))

    def _upload_meanwhile(self) -> None:
        def upload_again(_: Request) -> float:
            self._upload("again")
            return 0

        if self._random.random() < 0.5:
            self._intercept("delete_object", keys.JOBS, upload_again)
            self._upload("again")
