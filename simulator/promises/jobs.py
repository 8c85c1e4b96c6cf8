"""One head, no job that the record does not name, and none stopped or left billing wrongly."""

from collections.abc import Iterator

from simulator.promises.check import Check, Lapse, require
from spotrl_contract.protocol.record import PRIMARY, Event, Job, Record


class Jobs(Check):
    def sagemaker_called(self, operation: str, name: str, record: Record) -> None:
        job = record.jobs.get(name)
        if operation == "create_training_job":
            require(job, f"1: {name} was created, but the record does not name it")
        elif operation == "stop_training_job":
            require(not (job and job.wanted), f"4: {name} was stopped while it was wanted")

    def lapses(self, record: Record) -> Iterator[Lapse]:
        for job in record.jobs.values():
            if not job.wanted and job.name in self.world.sagemaker.live:
                yield f"3: {job.name} is unwanted, and has not been stopped", 600

    def record_changed(self, before: Record, record: Record, events: list[Event]) -> None:
        require(record.epoch >= before.epoch, "1: the epoch went back")
        if record.epoch == before.epoch and record.head and before.head:
            require(record.head.boot == before.head.boot, "1: two boots were given one epoch")
        if before.live_head and (record.epoch > before.epoch or not record.live_head):
            self._check_deposed(before, record)
        for name, job in before.jobs.items():
            if name not in record.jobs:
                require(name not in self.world.sagemaker.live, f"1: {name} left the record alive")
            elif job.wanted and not record.jobs[name].wanted:
                self._check_released(record, job)
        if record.ended:
            require(record.reason, "5: an ending has no reason")
            require(not any(j.wanted for j in record.jobs.values()), "3: a job is still wanted")
        elif record.state != "training":
            require(record.waiting, f"5: a run is {record.state}, and waits for nothing")
        records = self.world.records.values()
        holding = sum(bool(record.admitted_at) and not record.ended for record in records)
        require(holding <= self.world.most_runs, "12: more runs hold machines than are allowed")

    def _check_deposed(self, before: Record, record: Record) -> None:
        assert before.head
        job = record.jobs.get(before.head.job)
        machines = self.machines.of_job.get(before.head.job, [])
        head = next((m for m in machines if m.node.boot == before.head.boot), None)
        if head and job and job.wanted:
            require(not head.healthy, "1: a healthy head was deposed")
        elif head and job and job.released_at and not (head.ending or job.interrupted_at):
            silent = before.jobs[job.name].wanted and any(machine.at_fault for machine in machines)
            waited = self.since_s(job.released_at) > 180
            require(silent or waited, "6: a stopped head had too little time to save")

    def _check_released(self, record: Record, job: Job) -> None:
        machines = self.machines.of_job.get(job.name, [])
        primary = record.slots.get(PRIMARY)
        needless = record.training_ending or record.pause or job.role == "standby"
        headless = job.slot != PRIMARY and primary and primary.empty_since
        other_market = any(j.spot != job.spot and j.slot == job.slot for j in record.jobs.values())
        changed_market = other_market and (record.pace or not job.spot)
        # A job may get its machine, or recover by itself, just after its last Describe.
        settled = job.phase == "running" and machines and all(m.age_s > 60 for m in machines)
        left_behind = job.zone and job.cross_zone_bytes
        if settled and not (needless or headless or changed_market or left_behind):
            require(not all(m.healthy for m in machines), f"4: the healthy {job.name} was released")
