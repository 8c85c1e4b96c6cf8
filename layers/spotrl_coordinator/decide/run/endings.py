"""What it means when a node says why it ended, goes silent, or its job ends.

Interruptions and missing capacity are free. A system error uses up a retry. A user error ends
the run. No exit code means success: only the head's termination file does.
"""

from spotrl_contract.protocol.node_files import Termination
from spotrl_contract.protocol.record import EXPORT, Job
from spotrl_contract.protocol.usage import Usage, summed
from spotrl_coordinator.decide import deadlines
from spotrl_coordinator.decide.draft import Draft, is_secondary
from spotrl_coordinator.decide.facts import JobReport, newest_by_host
from spotrl_coordinator.decide.run import capacity, changes, checkpoints, export, jobs


def apply(draft: Draft) -> None:
    for job in list(draft.record.jobs.values()):
        _take_errors(draft, job)
        report = draft.seen.reports.get(job.name)
        if report and (report.status == "ended" or _never_coming(draft, job, report)):
            _job_ended(draft, job, report)
        elif job.wanted and job.phase == "running":
            _watch_silence(draft, job, report)


def _take_errors(draft: Draft, job: Job) -> None:
    for boot in newest_by_host(draft.boots(job)).values():
        ending = boot.termination
        if not job.wanted or ending is None or ending.epoch not in (None, draft.record.epoch):
            continue
        if ending.corrupt and job.slot == EXPORT:
            checkpoints.drop_corrupt(draft, ending.corrupt)
            export.choose_again(draft, job)
        elif ending.outcome == "user_error":
            draft.end(job.slot, "failed", f"{job.slot}: {ending.reason}", ending.traceback)
            draft.release(job, "it failed")
            if ending.misfit:
                changes.undo(draft)
        elif ending.outcome == "system_error":
            draft.fail(job, ending.reason, ending.traceback)
        elif ending.outcome == "finished" and is_secondary(job.slot):
            draft.record.finished[job.slot] = draft.record.epoch
            draft.release(job, ending.reason)


def _never_coming(draft: Draft, job: Job, report: JobReport) -> bool:
    """A stalled invocation may yet create a released job, and a new one may not be listed yet."""
    if report.status != "absent" or (job.wanted and job.phase == "planned"):
        return False
    return draft.now - (job.released_at or job.since) > deadlines.STRAGGLERS


def _watch_silence(draft: Draft, job: Job, report: JobReport | None) -> None:
    if not jobs.silent(job, draft.boots(job), draft.now):
        job.silent_checks = 0
    elif report and report.status == "running" and _is_a_new_look(draft, job):
        job.silent_checks += 1
        if job.silent_checks >= deadlines.SILENT_CHECKS:
            capacity.fail(draft, job, "the machine went silent; its log may say why")
            head = draft.record.head
            if head and head.job == job.name:
                head.lost = True


def _is_a_new_look(draft: Draft, job: Job) -> bool:
    if job.silent_at and draft.now - job.silent_at < deadlines.CHECK_GAP:
        return False
    job.silent_at = draft.now
    return True


def _job_ended(draft: Draft, job: Job, report: JobReport) -> None:
    record = draft.record
    del record.jobs[job.name]
    if record.head and record.head.job == job.name:
        record.head.lost = True
    _account(draft, job, report)
    if job.wanted and (record.export if job.slot == EXPORT else draft.training):
        _explain(draft, job, report)
    if report.status == "ended":
        draft.note("job_end", f"{job.name} has ended", job)


def _explain(draft: Draft, job: Job, report: JobReport) -> None:
    endings = [b.termination for b in newest_by_host(draft.boots(job)).values() if b.termination]
    signalled = any(ending.outcome == "signalled" for ending in endings)
    if report.cause == "no_capacity":
        capacity.move_on(draft, job)
    elif report.cause == "time_limit" and job.slot == EXPORT:
        draft.fail(job, "it ran out of time; lower export.episodes if episodes are slow")
    elif report.cause == "time_limit":
        draft.note("run", "it reached SageMaker's time limit, so a new job takes over", job)
    elif report.cause == "stopped" and not is_secondary(job.slot) and job.role == "current":
        draft.end(job.slot, "stopped", f"{job.name} was stopped from outside spotrl")
    elif report.cause == "stopped" or (signalled and job.spot):
        # A reclaimed job whose process exits in time may be reported as having ended.
        draft.record.interruptions += 1
        draft.note("interruption", "its machine was taken back", job)
    elif _gave_up_on_the_head(draft, job, endings):
        draft.note("run", endings[0].reason, job)
    else:
        if report.cause == "machine_fault":
            draft.record.interruptions += 1
        reasons = filter(None, [report.failure, *(ending.reason for ending in endings)])
        capacity.fail(draft, job, next(reasons, "it ended with no reason given"))


def _gave_up_on_the_head(draft: Draft, job: Job, endings: list[Termination]) -> bool:
    """That is the primary's failure, and is counted there."""
    left = is_secondary(job.slot) and any(ending.outcome == "dismissed" for ending in endings)
    return left and draft.record.live_head is None


def _account(draft: Draft, job: Job, report: JobReport) -> None:
    if not job.machine_s:
        return
    billable_s = job.machine_s if report.billable_s is None else report.billable_s
    used = Usage(
        instance_type=job.instance_type,
        spot=job.spot,
        machine_s=job.machine_s * job.count,
        billable_s=billable_s * job.count,
        cross_zone_bytes=job.cross_zone_bytes,
    )
    draft.record.usage = summed([*draft.record.usage, used])
