"""One boot's side of the protocol. It does no waiting, so the simulator runs it unchanged."""

import logging
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Protocol

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.file import File
from spotrl_contract.protocol.node_files import (
    Heartbeat,
    IpConfig,
    Outcome,
    Ready,
    Termination,
    Traffic,
)
from spotrl_contract.protocol.record import EXPORT, HEAD_HOST, PRIMARY, Head, Record
from spotrl_contract.storage import record_store
from spotrl_contract.storage.bucket import Bucket, MissingError, UnavailableError
from spotrl_trainer.node.host import Host
from spotrl_trainer.node.redaction import redact_report

log = logging.getLogger(__name__)

HEARTBEAT = timedelta(seconds=55)
NEWS = timedelta(seconds=5)  # A crash or a warning does not wait for the next heartbeat.
POLL_WAITING = timedelta(seconds=0.5)
POLL_WORKING = timedelta(seconds=3)
ALONE = timedelta(minutes=30)  # Without a record, an epoch or a head.
JOIN = timedelta(minutes=15)  # Longer than the coordinator takes to replace a silent head.
REJOIN = timedelta(seconds=5)
WIND_DOWN = timedelta(seconds=100)  # Inside SageMaker's 120 s.


@dataclass(frozen=True)
class Report:
    """What the work has to say."""

    ready: Ready | None = None
    heartbeat: Heartbeat = field(default_factory=Heartbeat)
    ending: Termination | None = None
    # Without one, a follower's `ending` only means that it has lost the cluster.
    has_task: bool = False


class Work(Protocol):
    """What a boot runs: real processes, or the simulator's script."""

    port: int

    def prepare(self, record: Record) -> None: ...
    def warm_up(self, token: str) -> None: ...
    def lead(self, record: Record) -> None: ...
    def follow(self, head: Head, epoch: int, token: str) -> None: ...
    def export(self, record: Record) -> None: ...
    def report(self) -> Report: ...
    def wind_down(self) -> None: ...
    def halt(self) -> None: ...


def _news(heartbeat: Heartbeat) -> object:
    return (
        heartbeat.export_warning,
        heartbeat.last_env_crash,
        heartbeat.warnings,
        heartbeat.baselines,
    )


class Node:
    def __init__(self, host: Host, bucket: Bucket, work: Work, now: Callable[[], datetime]) -> None:
        self._host = host
        self._bucket = bucket
        self._work = work
        self._now = now
        self._keys = keys.RunKeys(host.run)
        self._started_at = self._read_at = self._busy_at = self._polled_at = now()
        self.boot = f"{self._started_at:%Y%m%dT%H%M%S%f}-{secrets.token_hex(2)}"
        self._leads = host.slot == PRIMARY and host.name == HEAD_HOST
        self._token = secrets.token_hex(32)
        self._record: Record | None = None
        self._etag = ""
        self._prepared = self._working = False
        self._epoch: int | None = None
        self._join_again_at = self._started_at
        self._written: dict[str, bytes] = {}
        self._heartbeat_at = self._started_at
        self._news = _news(Heartbeat())
        self._joined: tuple[int, int] | None = None  # An epoch, and the host's traffic before it.
        self._report = Report()
        self._leaving: tuple[Termination, datetime] | None = None

    def tick(self, signalled: bool) -> Termination | None:
        """Returns why the boot has ended, once it has."""
        try:
            if ending := self._advance(signalled):
                return self.leave(ending)
        except (UnavailableError, record_store.DamagedError) as error:
            log.warning("%s", error)
        return None

    def leave(self, ending: Termination) -> Termination:
        self._work.halt()
        ending = redact_report(ending).model_copy(
            update={"epoch": self._epoch, "heartbeat": self._report.heartbeat}
        )
        for _ in range(3):
            try:
                self._write(keys.TERMINATION, ending)
                break
            except UnavailableError as error:
                log.warning("%s", error)
        return ending

    def _advance(self, signalled: bool) -> Termination | None:
        now, self._report = self._now(), self._work.report()
        if signalled:
            self._dismiss("signalled", "SageMaker is stopping or reclaiming the machine")
        elif now - self._read_at > ALONE:
            self._dismiss("dismissed", "the run's record could not be read for 30 minutes")
        if ending := self._ending(now):
            return ending
        record = self._poll(now)
        head = record.head if record else None
        if self._leaving and self._holds_epoch and not (head and head.boot == self.boot):
            return self._leaving[0]  # The run has gone on without it: there is nothing to save.
        if record is None or self._leaving:
            return None
        job = record.jobs.get(self._host.job)
        if job is None or not job.wanted:
            self._dismiss("dismissed", "the run no longer wants this job")
            return None
        if self._leads:
            self._lead(record, now)
        elif self._host.slot == EXPORT:
            self._export(record)
        else:
            self._follow(record, now)
        if not self._leaving:
            self._tell(now)
        return None

    @property
    def _holds_epoch(self) -> bool:
        return self._leads and self._epoch is not None

    @property
    def _follows(self) -> bool:
        return not self._leads and self._host.slot != EXPORT

    @property
    def _winds_down(self) -> bool:
        return self._report.has_task if self._follows else self._holds_epoch

    def _ending(self, now: datetime) -> Termination | None:
        own = self._report.ending if self._report.has_task or not self._follows else None
        if self._leaving is None:
            return own
        planned, deadline = self._leaving
        if own and own.outcome == "finished":
            return own
        return planned if own or not self._winds_down or now >= deadline else None

    def _dismiss(self, outcome: Outcome, reason: str) -> None:
        if self._leaving is None:
            self._leaving = Termination(outcome=outcome, reason=reason), self._now() + WIND_DOWN
            if self._winds_down:
                self._work.wind_down()

    def _poll(self, now: datetime) -> Record | None:
        gap = POLL_WORKING if self._report.ready else POLL_WAITING
        if self._record and now - self._polled_at < gap:
            return self._record
        self._polled_at = now
        try:
            if stored := self._bucket.get(self._keys.status, record_store.MAX_BYTES, self._etag):
                self._record, self._etag = record_store.parse(stored), stored.etag
        except MissingError:
            self._record = None
        if self._record is None:
            self._dismiss("dismissed", "the run has no record")
        self._read_at = now
        return self._record

    def _announce(self, record: Record) -> None:
        if not self._prepared:
            self._work.prepare(record)
            if self._leads:
                self._work.warm_up(self._token)
            self._prepared, self._busy_at = True, self._now()
        if self._leads:
            self._write(keys.TOKEN, self._token.encode())
        elif keys.IP in self._written:
            return
        ip = IpConfig(
            address=self._host.address,
            started_at=self._started_at,
            port=self._work.port if self._leads else 0,
            replaces_epoch=record.epoch if self._leads else None,
        )
        self._write(keys.IP, ip)

    def _lead(self, record: Record, now: datetime) -> None:
        head = record.head
        if head and head.boot == self.boot and not head.lost:
            if self._epoch is None:
                self._epoch = record.epoch
                self._work.lead(record)
        elif self._epoch is not None or (head and head.boot == self.boot):
            self._dismiss("dismissed", "this head has been replaced")
        elif head and head.job == self._host.job and head.started_at > self._started_at:
            self._dismiss("dismissed", "a later boot of this job is the head")
        elif self._prepared and now - self._busy_at > ALONE:
            self._dismiss("dismissed", "no epoch was granted for 30 minutes")
        else:
            self._announce(record)

    def _export(self, record: Record) -> None:
        self._announce(record)
        if not self._working:
            self._working = True
            self._work.export(record)

    def _follow(self, record: Record, now: datetime) -> None:
        self._announce(record)
        head, report = record.live_head, self._report
        if self._working and (head is None or record.epoch != self._epoch or report.ending):
            self._work.halt()
            self._working = False
            self._report = Report()
            self._join_again_at = now + REJOIN if report.ending else now
        elif self._working and report.ready:
            self._busy_at = now
        if head is None:
            if now - self._busy_at > ALONE:
                self._dismiss("dismissed", "there was no head for 30 minutes")
        elif record.epoch == self._epoch and now - max(self._busy_at, head.granted_at) > JOIN:
            where = f"{head.address}:{head.port}"
            remedy = "check that the security group allows all traffic from itself"
            self._dismiss("system_error", f"could not join the head at {where}; {remedy}")
        elif not self._working and (now >= self._join_again_at or record.epoch != self._epoch):
            token = self._bucket.get(self._keys.boot(head.job, HEAD_HOST, head.boot) + keys.TOKEN)
            self._epoch = record.epoch
            if token:
                self._working = True
                if not self._joined or self._joined[0] != record.epoch:
                    self._joined = record.epoch, self._host.network_bytes()
                self._work.follow(head, record.epoch, token.body.decode())

    def _tell(self, now: datetime) -> None:
        if self._report.ready:
            self._write(keys.READY, self._report.ready)
        heartbeat, age = self._report.heartbeat, now - self._heartbeat_at
        news = _news(heartbeat) != self._news and age >= NEWS
        if news or age >= HEARTBEAT:
            self._written.pop(keys.HEARTBEAT, None)
            self._write(keys.HEARTBEAT, heartbeat.model_copy(update={"traffic": self._traffic()}))
            self._heartbeat_at = now
            self._news = _news(heartbeat)

    def _traffic(self) -> Traffic | None:
        """Its code and its inputs came from S3, which is free, and before it joined."""
        if not self._joined:
            return None
        epoch, before = self._joined
        size_bytes = max(self._host.network_bytes() - before, 0)
        return Traffic(address=self._host.address, epoch=epoch, size_bytes=size_bytes)

    def _write(self, name: str, content: File | bytes) -> None:
        body = content if isinstance(content, bytes) else redact_report(content).to_bytes()
        if self._written.get(name) != body:
            folder = self._keys.boot(self._host.job, self._host.name, self.boot)
            self._bucket.put(folder + name, body)
            self._written[name] = body
