"""The nodes that follow the head: when they are wanted, and what too few of them mean."""

from spotrl_contract.protocol.record import HEAD_HOST, PRIMARY, Job, Pause, Record, Wait
from spotrl_contract.spec.model import Machines, Secondaries
from spotrl_coordinator.decide import deadlines
from spotrl_coordinator.decide.draft import Draft


def _groups(record: Record) -> dict[str, Secondaries]:
    return {f"secondary.{n}": group for n, group in enumerate(record.spec.secondary)}


def _slots(key: str, group: Machines) -> list[str]:
    """One job for each machine, since a job of several loses them all at once."""
    return [f"{key}.{n}" for n in range(group.count)]


def wanted(draft: Draft) -> list[str]:
    record, groups = draft.record, _groups(draft.record)
    if pause := record.pause:
        # A job that waits for a machine is free, so one is left to tell when capacity is back.
        rested = draft.now >= pause.at + groups[pause.group].capacity_wait
        return [f"{pause.group}.0"] if rested else []
    slots = [slot for key, group in groups.items() for slot in _slots(key, group)]
    headless_since = record.slots[PRIMARY].empty_since
    if headless_since is None:
        return slots
    if draft.now - headless_since < deadlines.HEADLESS:
        return [slot for slot in slots if slot in record.slots]
    return []


def watch(draft: Draft) -> None:
    if not draft.training:
        return
    for job in draft.record.jobs.values():
        if job.wanted:
            _take_ready(draft, job)
    if draft.record.pause is None:
        _enforce_min_count(draft)
    if draft.record.pause:
        _await_capacity(draft, draft.record.pause)


def _take_ready(draft: Draft, job: Job) -> None:
    record = draft.record
    boots = draft.live_boots(job)
    if job.slot == PRIMARY:
        boots.pop(HEAD_HOST, None)
    joined = sum(bool(b.ready and b.ready.epoch == record.epoch) for b in boots.values())
    if joined and joined == job.count - (job.slot == PRIMARY) and job.ready_epoch != record.epoch:
        job.ready_epoch, job.ready_at = record.epoch, job.ready_at or draft.now
        who = "its other hosts " if job.slot == PRIMARY else ""
        draft.note("ready", f"{who}joined epoch {record.epoch}", job)
    if job.slot != PRIMARY and job.ready_at and draft.now - job.ready_at > deadlines.PROVEN:
        record.slots[job.slot].failures = 0


def _enforce_min_count(draft: Draft) -> None:
    record = draft.record
    running = {job.slot for job in record.jobs.values() if job.wanted and job.phase == "running"}
    for key, group in _groups(record).items():
        slots = _slots(key, group)
        lost = [s.given_up for name, s in record.slots.items() if name in slots and s.given_up]
        if group.count - len(lost) < group.min_count:
            draft.end(PRIMARY, "failed", f"{key} cannot reach its min_count: {lost[0]}")
        elif record.live_head and len(running.intersection(slots)) < group.min_count:
            since = record.short_since = record.short_since or draft.now
            until = since + group.capacity_wait * len(group.options)
            what = f"{key} to have {group.min_count} machines (min_count)"
            if draft.now < until:
                draft.waits.append(Wait(what=what, since=since, until=until))
            else:
                record.pause, record.short_since = Pause(group=key, at=draft.now), None
                record.starved_since = record.starved_since or draft.now
                draft.note("run", f"pausing, after waiting in vain for {what}")
            return
    record.short_since = None
    record.starved_since = None if record.live_head else record.starved_since


def _await_capacity(draft: Draft, pause: Pause) -> None:
    record, name = draft.record, f"{pause.group}.0"
    scout, slot = draft.job(name), record.slots.get(name)
    until = (record.starved_since or pause.at) + record.spec.limits.wait
    until = max(until, record.pace.due_at if record.pace else until)
    if draft.now >= until:
        reason = f"{pause.group} stayed below its min_count for all of limits.wait"
        draft.end(PRIMARY, "stopped", f"{reason}; resume with other instance types")
    elif scout and scout.phase == "running" and scout.since > pause.at:
        record.pause = None
        draft.note("run", f"{pause.group} has capacity again")
    elif slot and slot.given_up:
        draft.end(PRIMARY, "failed", f"{pause.group} cannot reach its min_count: {slot.given_up}")
    else:
        draft.waits.append(Wait(what=f"capacity for {pause.group}", since=pause.at, until=until))
