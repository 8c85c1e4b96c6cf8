"""What a committed record calls for. Each action is safe to repeat, and safe to do late."""

from datetime import datetime

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Job, Record
from spotrl_coordinator.decide import deadlines
from spotrl_coordinator.decide.facts import Observation
from spotrl_coordinator.decide.run import checkpoints


def stops(record: Record, before: Record, now: datetime, retrying: bool) -> list[Job]:
    """Jobs that hold machines come first."""
    due = [
        job
        for job in record.jobs.values()
        if _needs_stop(job, now)
        if not _needs_stop(before.jobs.get(job.name), now) or _may_retry(job, now, retrying)
    ]
    return sorted(due, key=lambda job: job.phase != "running")


def launches(record: Record, before: Record, now: datetime, retrying: bool) -> list[Job]:
    planned = (job for job in record.jobs.values() if job.wanted and job.phase == "planned")
    return [j for j in planned if j.name not in before.jobs or _may_retry(j, now, retrying)]


def _needs_stop(job: Job | None, now: datetime) -> bool:
    if job is None or job.wanted or job.phase == "planned":
        return False
    return job.stop_sent_at is None or now - job.stop_sent_at > deadlines.STOP_AGAIN


def _may_retry(job: Job, now: datetime, retrying: bool) -> bool:
    """A call is made by the step that called for it, and after that only by the sweep."""
    return retrying and now >= (job.retry_at or now)


def garbage(record: Record, seen: Observation) -> list[str]:
    """Only ids under the high-water mark go, so a stalled step cannot delete a newer one."""
    kept = {checkpoint.id for checkpoint in record.checkpoints}
    unlisted = (u for u in seen.uploads if u.id <= record.high_water and u.id not in kept)
    unneeded = [key for upload in unlisted for key in upload.keys]
    if seen.backlog:  # The nodes' files have not been acted on yet.
        return unneeded
    head = record.head
    for boot in (boot for boots in seen.boots.values() for boot in boots):
        if seen.now - boot.seen_at > deadlines.NODE_FILES and not (head and head.boot == boot.id):
            folder = keys.RunKeys(record.name).boot(boot.job, boot.host, boot.id)
            unneeded += [folder + name for name in boot.written_at]
    return unneeded


def replay_needed_from(before: Record, record: Record) -> str | None:
    """The oldest replay segment that the recent checkpoints need, when that has moved on."""

    def oldest(of: Record) -> str:
        return min((kept.replay_from or "" for kept in checkpoints.recent(of)), default="")

    return oldest(record) if oldest(record) > oldest(before) else None


def may_have_unlisted_files(before: Record, record: Record) -> bool:
    """A command's checkpoint was pruned, or its last head may have left half of one."""
    kept = {checkpoint.id for checkpoint in record.checkpoints}
    pruned = any(checkpoint.id not in kept for checkpoint in before.checkpoints)
    return bool(record.spec.command and (pruned or (record.ended and not before.ended)))


def is_over(record: Record) -> bool:
    return record.ended and not record.jobs and not record.unannounced
