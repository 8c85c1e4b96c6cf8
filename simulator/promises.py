"""The promises of docs/recovery.md, checked against what is really so in the simulated world."""

import json
from datetime import datetime, timedelta

from simulator.machines import Machines
from simulator.s3 import S3
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import PRIMARY, Job, Record
from spotrl_contract.storage import record_store
from spotrl_contract.storage.bucket import Stored
from spotrl_local.sagemaker import SageMaker

_SOON = timedelta(minutes=10)


class BrokenPromise(BaseException):
    """Not an Exception, so that the code under test cannot catch it."""


def _require(holds: object, promise: str) -> None:
    if not holds:
        raise BrokenPromise(promise)


class Promises:
    def __init__(self, s3: S3, sagemaker: SageMaker, machines: Machines, most_runs: int) -> None:
        self._s3, self._sagemaker, self._machines = s3, sagemaker, machines
        self._most_runs = most_runs
        self.records: dict[str, Record] = {}
        self._calm_since: datetime | None = None

    def time_passed(self, now: datetime, calm: bool) -> None:
        self._calm_since = (self._calm_since or now) if calm else None
        for record in self.records.values():
            for job in record.jobs.values():
                if job.released_at and self._calm_since and job.name in self._sagemaker.live:
                    late = now - max(job.released_at, self._calm_since) > _SOON
                    _require(not late, f"3: {job.name} is unwanted, and has not been stopped")

    def object_changed(self, key: str) -> None:
        if not key.startswith(keys.RUNS):
            return
        run, item = keys.run_of(key), self._s3.items.get(key)
        if key == keys.RunKeys(run).status and item and b'"state_since"' in item.body:
            before, record = (
                self.records.get(run),
                record_store.parse(Stored(key, item.etag, len(item.body), item.at, item.body)),
            )
            self.records[run] = record
            self._check_record(record)
            if before and before.id == record.id:
                self._check_change(before, record)
        elif key == keys.RunKeys(run).status and item is None:
            self.records.pop(run, None)
        elif item is None and run in self.records and "/checkpoints/" in key:
            listed = {each.id for each in self.records[run].checkpoints}
            _require(key.split("/")[3] not in listed, f"2: {key} was deleted while in the record")

    def sagemaker_called(self, operation: str, name: str) -> None:
        run = self._sagemaker.jobs[name]["Environment"]["SPOTRL_RUN"]
        job = self.records[run].jobs.get(name)
        if operation == "create_training_job":
            _require(job, f"1: {name} was created, but the record does not name it")
        elif operation == "stop_training_job":
            _require(not (job and job.wanted), f"4: {name} was stopped while it was wanted")

    def _check_record(self, record: Record) -> None:
        run_keys = keys.RunKeys(record.name)
        if record.latest:
            folder = run_keys.checkpoint(record.latest)
            _require(self._whole(folder, keys.CHECKPOINT_MANIFEST), f"2: {folder} is not whole")
        for each in (record.latest, record.best, record.export and record.export.checkpoint):
            _require(not each or record.checkpoint(each), f"2: {each} is not among the checkpoints")
        if record.ended:
            _require(record.reason, "5: an ending has no reason")
            _require(
                not any(job.wanted for job in record.jobs.values()), "3: a job is still wanted"
            )
        elif record.state != "training" and record.revision:
            _require(record.waiting, f"5: a run is {record.state}, and waits for nothing")
        if record.model:
            _require(self._whole(record.model.prefix, keys.MODEL_MANIFEST), "7: no whole model")
            made_from = self._s3.items[record.model.prefix + "model.onnx"].body.decode()
            _require(made_from == record.model.checkpoint, "7: the model is of another checkpoint")
        _require(record.model or record.state != "succeeded" or record.export_ending, "7: no model")
        holding = sum(bool(r.admitted_at) and not r.ended for r in self.records.values())
        _require(holding <= self._most_runs, "more runs hold machines than the stack allows")

    def _check_change(self, before: Record, record: Record) -> None:
        _require(record.epoch >= before.epoch, "1: the epoch went back")
        if record.epoch == before.epoch and record.head and before.head:
            _require(record.head.boot == before.head.boot, "1: two boots were given one epoch")
        if before.live_head and (record.epoch > before.epoch or not record.live_head):
            self._check_deposed(before, record)
        if (record.latest or "") < (before.latest or "") and record.generation == before.generation:
            said = any("corrupt" in event.text for event in record.events[-20:])
            _require(said, "2: latest went back, and the record does not say why")
        for name, job in before.jobs.items():
            if name not in record.jobs:
                _require(name not in self._sagemaker.live, f"1: {name} left the record alive")
            elif job.wanted and not record.jobs[name].wanted:
                self._check_released(record, job)

    def _check_deposed(self, before: Record, record: Record) -> None:
        assert before.head
        job = record.jobs.get(before.head.job)
        for machine in self._machines.of_job.get(before.head.job, []):
            if machine.node.boot == before.head.boot and job and job.wanted:
                _require(not machine.healthy, "1: a healthy head was deposed")

    def _check_released(self, record: Record, job: Job) -> None:
        machines = self._machines.of_job.get(job.name, [])
        primary = record.slots.get(PRIMARY)
        needless = record.training_ending or record.pause or job.role == "standby"
        headless = job.slot != PRIMARY and primary and primary.empty_since
        other_market = any(j.spot != job.spot and j.slot == job.slot for j in record.jobs.values())
        changed_market = other_market and (record.pace or not job.spot)
        # A job may get its machine, or recover by itself, just after the Describe that doomed it.
        settled = job.phase == "running" and machines and all(m.age_s > 60 for m in machines)
        if settled and not (needless or headless or changed_market):
            _require(
                not all(m.healthy for m in machines), f"4: the healthy {job.name} was released"
            )

    def _whole(self, folder: str, manifest: str) -> bool:
        item = self._s3.items.get(folder + manifest)
        return item is not None and all(
            folder + f in self._s3.items for f in json.loads(item.body)["files"]
        )
