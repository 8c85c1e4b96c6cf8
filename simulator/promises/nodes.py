"""Nodes join, report, save when warned and leave in time; those that cannot are replaced."""

import json
from collections.abc import Iterator

from simulator.machines import Machine
from simulator.promises.check import SILENT_S, SOON_S, Check, Facts, Lapse, require
from simulator.s3 import Item
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import EXPORT, HEAD_HOST, PRIMARY, Event, Job, Record

_FILES = (keys.IP, keys.READY, keys.HEARTBEAT, keys.TERMINATION, keys.TOKEN)
_START_UP_S = _ALONE_S = 30 * 60
_JOIN_S = 15 * 60


class Nodes(Check):
    def __init__(self, world: Facts) -> None:
        super().__init__(world)
        self._written_at_s: dict[tuple[str, str], float] = {}  # By boot and file.
        self._heads: set[str] = set()

    def object_changed(self, key: str, item: Item | None) -> None:
        if "/nodes/" not in key:
            return
        _, run, _, job, host, boot, name = key.split("/")
        record, now_s = self.world.records.get(run), self.world.clock.seconds
        machine = next((m for m in self.machines.ever_of_job[job] if m.node.boot == boot), None)
        if record is None or record.deleting or machine is None:
            return
        if item is None:
            expired = now_s - self._heard_s(boot) > 3595
            require(expired or machine.troubled, f"11: {key} was deleted too soon")
            return
        gap_s = now_s - self._written_at_s.get((boot, name), -1e9)
        self._written_at_s[boot, name] = now_s
        leads = machine.host.slot == PRIMARY and host == HEAD_HOST
        if name == keys.HEARTBEAT and self.world.spotless and not machine.work.script.crashes:
            require(gap_s >= 50, "11: a node writes more heartbeats than it needs to")
        elif name in (keys.TOKEN, keys.READY) and self.world.spotless and leads:
            require(gap_s > 1e8, f"11: a head wrote its {name} twice")
        elif name == keys.IP:
            require(bool(json.loads(item.body)["port"]) == leads, "1: only a leader has a port")
        elif name == keys.TERMINATION:
            self._check_leaving(record, machine, json.loads(item.body))

    def _check_leaving(self, record: Record, machine: Machine, ending: dict[str, object]) -> None:
        job, work, boot = record.jobs.get(machine.host.job), machine.work, machine.node.boot
        if ending["outcome"] == "dismissed" and job and job.wanted and self.world.spotless:
            leads = record.live_head and record.live_head.boot == boot
            headless = machine.age_s >= _ALONE_S and not leads
            require(machine.troubled or headless, f"4: a wanted node left: {ending['reason']}")
        require(ending["outcome"] != "signalled" or machine.signalled, "11: nothing signalled it")
        if ending["outcome"] == "system_error" and not (machine.at_fault or ending["corrupt"]):
            require(machine.age_s >= _JOIN_S, f"10: a node failed early: {ending['reason']}")
        holds_epoch = record.head and record.head.boot == boot
        if holds_epoch and self.world.spotless and not machine.at_fault and work.progress.iteration:
            files = self.world.s3.keys(keys.RunKeys(record.name).checkpoints)
            manifests = [key for key in files if key.endswith(keys.CHECKPOINT_MANIFEST)]
            saved = [json.loads(self.world.s3.items[key].body)["progress"] for key in manifests]
            safe = work.progress.iteration in {progress["iteration"] for progress in saved}
            require(safe or record.ended, "11: a head with warning left without saving")

    def record_changed(self, before: Record, record: Record, events: list[Event]) -> None:
        if record.head:
            self._heads.add(record.head.boot)
        if (head := record.live_head) and (job := record.jobs.get(head.job)):
            taken_back = job.interrupted_at and job.interrupted_at > head.started_at
            require(not taken_back, "5: a head whose machine was taken back counts as live")
        if record.epoch > before.epoch:
            require(record.epoch == before.epoch + 1, "1: an epoch was left out")
            old = before.head and self.machines.boot(before.head)
            if old and old.healthy and old.host.job in before.jobs:
                gone = old not in self.machines.of_job.get(old.host.job, [])
                require(gone or not self.world.spotless, "1: two heads are training")
        for event in events:
            boots = self.machines.ever_of_job.get(event.job or "", [])
            if event.text.endswith("went silent; its log may say why") and self.world.spotless:
                self._check_silence(boots)
            if "twice limits.stall" in event.text and event.kind == "failure" and before.head:
                still_s = self.since_s(before.progressed_at or before.head.granted_at)
                require(still_s > 2 * record.spec.limits.stall.total_seconds(), "4: it had time")
            if event.kind == "ready" and event.job:
                ready = [b for b in boots if (b.node.boot, keys.READY) in self._written_at_s]
                joined = {b.host.name for b in ready}
                expected = {b.host.name for b in boots}
                if event.slot == PRIMARY:
                    leads = "training in" in event.text
                    expected = {HEAD_HOST} if leads else expected - {HEAD_HOST}
                require(expected and joined >= expected, f"11: not so: {event.text}")
        for warning in record.warnings.keys() & {"stalled", "unsaved"}:
            at_fault = before.head and self.machines.boot(before.head).at_fault
            require(at_fault or not self.world.spotless, f"4: a sound head is called {warning}")

    def _check_silence(self, boots: list[Machine]) -> None:
        """Three minutes without a file, and then two more looks."""
        newest = {boot.host.name: boot for boot in boots}
        telling = [b for b in boots if b is newest[b.host.name] or not b.said]
        heard_s = {
            host: max(self._heard_s(b.node.boot) for b in telling if b.host.name == host)
            for host in newest
        }
        quiet_s = self.world.clock.seconds - min(heard_s.values())
        require(quiet_s > 180 + 2 * 50, "4: a machine was called silent too soon")

    def _heard_s(self, boot: str) -> float:
        return max(self._written_at_s.get((boot, name), -1e9) for name in _FILES)

    def lapses(self, record: Record) -> Iterator[Lapse]:
        if not record.jobs:
            return
        for key in self.world.s3.keys(keys.RunKeys(record.name).nodes):
            boot = key.split("/")[5]
            leads = record.head and record.head.boot == boot
            if key.endswith(keys.IP) and not leads and record.state != "queued":
                yield f"11: {boot}, last heard at {self._heard_s(boot)}, is kept", 3600 + SOON_S
        for job in record.jobs.values():
            for machine in self.machines.of_job.get(job.name, []):
                if not machine.ending:
                    yield from self._of_machine(record, job, machine)

    def _of_machine(self, record: Record, job: Job, machine: Machine) -> Iterator[Lapse]:
        boot, script = machine.node.boot, machine.work.script
        leader = job.slot == PRIMARY and machine.host.name == HEAD_HOST
        if machine.is_training:
            require(boot in self._heads, "1: a boot trains without an epoch")
        if machine.frozen or machine.cut_off:
            heard = (boot, keys.IP) in self._written_at_s
            if job.wanted:
                yield f"11: {boot} is silent", (0 if heard else _START_UP_S) + SILENT_S + SOON_S
            return
        if machine.signalled or not job.wanted:
            yield f"6: {boot} should have left", 110 if boot in self._heads else 30
            return
        yield f"11: {boot} is quiet since {self._written_at_s.get((boot, keys.HEARTBEAT))}", 70
        if job.phase != "running":
            yield f"5: {boot} is up, but its job is {job.phase}", self.prompt_s
        if record.live_head and record.live_head.boot == boot:
            yield from self._of_head(record, machine)
        elif leader and job.role == "current" and not record.training_ending:
            yield f"6: {boot} is not given an epoch", 180 + SOON_S
        elif not leader and job.slot != EXPORT and self._has_healthy_head(record):
            if not script.can_join:
                yield f"11: {boot} cannot join epoch {record.epoch}, and stays", _JOIN_S + 30
            elif machine.following != (record.head and record.head.boot):
                yield f"11: {boot} has not joined epoch {record.epoch}", 30
            elif job.ready_epoch != record.epoch and self.machines.are_healthy(job.name):
                yield f"5: {boot} has joined epoch {record.epoch} unnoticed", self.prompt_s

    def _has_healthy_head(self, record: Record) -> bool:
        machines, head = self.machines, record.live_head
        return bool(head and machines.is_alive(head) and machines.boot(head).healthy)

    def _of_head(self, record: Record, head: Machine) -> Iterator[Lapse]:
        script, stall_s = head.work.script, record.spec.limits.stall.total_seconds()
        if script.hung and record.spec.head_only_learns and record.short_since:
            return  # It could not progress anyway, so nothing tells.
        if script.hung:
            yield f"11: {head.node.boot} hangs, and is not replaced", 2 * stall_s + 2 * SOON_S
            if "stalled" not in record.warnings:
                yield f"5: {head.node.boot} hangs, with no warning", stall_s + 2 * SOON_S
            return
        has_begun = head.work._report.ready  # One that only learns may wait for a secondary.
        if has_begun and record.state not in ("training", "stopping", "paused"):
            yield f"5: {head.node.boot} trains, but the run is {record.state}", self.prompt_s
        if head.work.progress.iteration > record.progress.iteration:
            yield f"5: the status is still at iteration {record.progress.iteration}", SOON_S
        if not script.can_checkpoint and "unsaved" not in record.warnings:
            yield f"5: {head.node.boot} saves nothing, with no warning", stall_s + 3 * SOON_S
        if (heartbeat := head.work._report.heartbeat).progress is None:  # It has not iterated yet.
            return
        warning = not record.training_ending and heartbeat.export_warning
        if warning and warning != record.warnings.get("export"):
            yield "5: a warning about the export is not shown", SOON_S
        more_crashes = heartbeat.progress.env_crashes > record.progress.env_crashes
        if heartbeat.last_env_crash and (more_crashes or not record.last_env_crash):
            yield f"5: {heartbeat.last_env_crash} of the environment is not shown", SOON_S
