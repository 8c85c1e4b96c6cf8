"""Keeps each job's last known state, and says when it is worth a Describe."""

from datetime import datetime
from typing import Literal

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import EXPORT, Job, Record
from spotrl_coordinator.decide import deadlines
from spotrl_coordinator.decide.draft import Draft, reset_back_off
from spotrl_coordinator.decide.facts import Boot, CallResult, JobReport, newest_by_host
from spotrl_coordinator.decide.run import capacity


def silent(job: Job, boots: list[Boot], now: datetime) -> bool:
    """Whether any host of a job that has its machines is overdue with a sign of life."""
    newest = newest_by_host(boots)  # An earlier boot's termination is no sign of life.
    telling = (b for b in boots if b is newest[b.host] or keys.TERMINATION not in b.written_at)
    heard = {boot.host: boot.seen_at for boot in sorted(telling, key=lambda boot: boot.seen_at)}
    started = [at for at in heard.values() if at >= job.since.replace(microsecond=0)]
    if len(started) < job.count and now > deadlines.boots_by(job):
        return True
    return any(now - at > deadlines.SILENCE for at in started)


def check_due(record: Record, job: Job, boots: list[Boot], now: datetime) -> bool:
    checked_at = job.checked_at or job.since
    if job.phase != "planned" and any(_restarted(boot, job, boots) for boot in boots):
        return True
    if job.role == "standby" and any(boot.seen_at > checked_at for boot in boots):
        return True  # Before it takes over: the files may be from a machine that it has lost.
    if job.checked_at and now - job.checked_at < deadlines.CHECK_GAP:
        return False
    if not job.wanted:
        return True
    if job.phase == "running":
        exited = any(keys.TERMINATION in b.written_at for b in newest_by_host(boots).values())
        late = job.slot == EXPORT and now - job.since > deadlines.LONGEST_EXPORT
        return exited or late or silent(job, boots, now)
    if capacity.moves_on_at(record, job) <= now:
        return True
    overdue = any(wait.until <= now for wait in record.waiting)
    return job.phase == "waiting" and (overdue or now - checked_at > deadlines.WAITING_CHECK_GAP)


def _restarted(boot: Boot, job: Job, boots: list[Boot]) -> bool:
    """A host's second boot means an interruption, which only Describe can count."""
    second = any(other.host == boot.host and other is not boot for other in boots)
    announced_at = boot.written_at.get(keys.IP)
    return second and announced_at is not None and announced_at > (job.checked_at or job.since)


def track(draft: Draft) -> None:
    for job in draft.record.jobs.values():
        if call := draft.seen.calls.get(job.name):
            _take_call(draft, job, call)
        report = draft.seen.reports.get(job.name)
        if report and report.status != "absent":
            _take_report(draft, job, report)
        elif job.phase != "running":
            _take_files(draft, job)
        if report:
            job.checked_at = draft.now


def _take_call(draft: Draft, job: Job, call: CallResult) -> None:
    if call.outcome == "created":
        if job.phase == "planned":
            _enter(draft, job, "waiting", draft.now)
    elif call.outcome == "stopping":
        job.stop_sent_at = draft.now
        reset_back_off(job)
    elif call.outcome == "impossible":
        if job.phase == "planned" and job.wanted:
            capacity.rule_out(draft, job, call.message)
    elif job.phase == "planned" or not job.wanted:
        job.failed_calls += 1
        job.retry_at = draft.now + deadlines.after_failed_call(job.failed_calls)
        job.obstacle = call.message
        job.quota_in_use = call.outcome == "quota_in_use"


def _take_report(draft: Draft, job: Job, report: JobReport) -> None:
    for _ in range(job.interruptions, report.interruptions):
        draft.record.interruptions += 1
        draft.note("interruption", "its spot machine was taken back", job)
    job.interruptions = max(job.interruptions, report.interruptions)
    job.interrupted_at, job.machine_s = report.interrupted_at, report.machine_s
    job.downloaded_at = report.downloaded_at
    if report.status in ("waiting", "running"):
        _enter(draft, job, report.status, report.since)


def _take_files(draft: Draft, job: Job) -> None:
    """A file newer than the last Describe proves a machine, and saves the call."""
    known_at = job.checked_at or job.since.replace(microsecond=0)
    fresh = [boot.seen_at for boot in draft.boots(job) if boot.seen_at >= known_at]
    if fresh:
        _enter(draft, job, "running", min(fresh))


def _enter(draft: Draft, job: Job, phase: Literal["waiting", "running"], since: datetime) -> None:
    if job.phase == "planned":
        job.quota_in_use = False
        reset_back_off(job)
    if phase == "running" and (job.phase != "running" or since > job.since):
        draft.note("machine", f"has its {job.instance_type}", job)
    if phase != job.phase or since > job.since:
        job.silent_checks, job.ready_epoch, job.ready_at = 0, None, None
    job.phase, job.since = phase, since
