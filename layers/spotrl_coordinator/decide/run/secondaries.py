"""The nodes that follow the head: when they are wanted, and what too few of them mean."""

from dataclasses import dataclass

from spotrl_contract.protocol.record import HEAD_HOST, PRIMARY, Job, Pause, Record, Wait
from spotrl_contract.spec.schema.sections import Machines, Secondaries
from spotrl_coordinator.decide import deadlines
from spotrl_coordinator.decide.draft import Draft
from spotrl_coordinator.decide.run import zones


def _groups(record: Record) -> dict[str, Secondaries]:
    return {f"secondary.{n}": group for n, group in enumerate(record.spec.secondary)}


def _slots(key: str, group: Machines) -> list[str]:
    """One job for each machine, since a job of several loses them all at once."""
    return [f"{key}.{n}" for n in range(group.count)]


@dataclass(frozen=True)
class _Need:
    """So many machines, from any of these groups, without which a run pauses."""

    groups: dict[str, Secondaries]
    least: int
    why: str

    @property
    def slots(self) -> list[str]:
        return [slot for key, group in self.groups.items() for slot in _slots(key, group)]

    @property
    def probes(self) -> list[str]:
        """A paused run keeps these to learn when capacity is back, since waiting is free."""
        return [f"{key}.0" for key in self.groups]


def _needs(record: Record) -> dict[str, _Need]:
    groups = _groups(record)
    needs = {
        key: _Need({key: group}, group.min_count, "min_count") for key, group in groups.items()
    }
    if record.spec.head_only_learns:
        needs["secondary"] = _Need(groups, 1, "minimum for primary.runners: 0")
    return needs


def _finished(record: Record) -> set[str]:
    """Their commands have nothing more to do, until the head changes."""
    return {slot for slot, epoch in record.finished.items() if epoch == record.epoch}


def wanted(draft: Draft) -> list[str]:
    record, groups = draft.record, _groups(draft.record)
    if pause := record.pause:
        need = _needs(record)[pause.group]
        rested = draft.now >= pause.at + min(group.capacity_wait for group in need.groups.values())
        return need.probes if rested else []
    slots = [slot for key, group in groups.items() for slot in _slots(key, group)]
    slots = [slot for slot in slots if slot not in _finished(record)]
    headless_since = record.slots[PRIMARY].empty_since
    if headless_since is None and not (draft.seen.zones.are_several and record.head is None):
        return slots
    if headless_since is None or draft.now - headless_since < deadlines.HEADLESS:
        return [slot for slot in slots if slot in record.slots]
    return []


def watch(draft: Draft) -> None:
    if not draft.training:
        return
    for job in draft.record.jobs.values():
        if job.wanted:
            _take_ready(draft, job)
            zones.meter(draft, job)
    if draft.record.pause is None:
        _enforce_min_count(draft)
    if draft.record.pause:
        _await_capacity(draft, draft.record.pause)


def _take_ready(draft: Draft, job: Job) -> None:
    record = draft.record
    boots, hosts = draft.live_boots(job), job.count
    if job.slot == PRIMARY:
        boots.pop(HEAD_HOST, None)
        hosts -= 1
    joined = sum(bool(b.ready and b.ready.epoch == record.epoch) for b in boots.values())
    if joined and joined == hosts and job.ready_epoch != record.epoch:
        job.ready_epoch, job.ready_at = record.epoch, job.ready_at or draft.now
        who = "its other hosts " if job.slot == PRIMARY else ""
        draft.note("ready", f"{who}joined epoch {record.epoch}", job)
    if job.slot != PRIMARY and job.ready_at and draft.now - job.ready_at > deadlines.PROVEN:
        record.slots[job.slot].failures = 0


def _enforce_min_count(draft: Draft) -> None:
    record = draft.record
    running = {job.slot for job in record.jobs.values() if job.wanted and job.phase == "running"}
    filled = running | _finished(record)
    for key, need in _needs(record).items():
        slots = need.slots
        lost = [s.given_up for name, s in record.slots.items() if name in slots and s.given_up]
        if len(slots) - len(lost) < need.least:
            draft.end(PRIMARY, "failed", f"{key} cannot reach its {need.why}: {lost[0]}")
        elif record.live_head and len(filled.intersection(slots)) < need.least:
            _wait_or_pause(draft, key, need)
            return
    if record.spec.head_only_learns and record.short_since and record.progressed_at:
        # That wait was no stall. But machines that come and go without progress add up to one.
        waited = draft.now - record.short_since
        record.progressed_at = min(record.progressed_at + waited, draft.now)
    record.short_since = None
    record.starved_since = None if record.live_head else record.starved_since


def _wait_or_pause(draft: Draft, key: str, need: _Need) -> None:
    record = draft.record
    since = record.short_since = record.short_since or draft.now
    tries = 2 if draft.seen.zones.are_several else 1  # In the head's zone, and then in any.
    until = since + max(g.capacity_wait * tries * len(g.options) for g in need.groups.values())
    machines = "machines" if need.least > 1 else "machine"
    what = f"{key} to have {need.least} {machines} ({need.why})"
    if draft.now < until:
        draft.waits.append(Wait(what=what, since=since, until=until))
    else:
        record.pause, record.short_since = Pause(group=key, at=draft.now), None
        record.starved_since = record.starved_since or draft.now
        draft.note("run", f"pausing, after waiting in vain for {what}")


def _await_capacity(draft: Draft, pause: Pause) -> None:
    record = draft.record
    need = _needs(record)[pause.group]
    probes = filter(None, map(draft.job, need.probes))
    lost = [slot.given_up for name, slot in record.slots.items() if name in need.probes]
    until = (record.starved_since or pause.at) + record.spec.limits.wait
    until = max(until, record.pace.due_at if record.pace else until)
    if draft.now >= until:
        reason = f"{pause.group} stayed below its {need.why} for all of limits.wait"
        draft.end(PRIMARY, "stopped", f"{reason}; resume with other instance types")
    elif any(probe.phase == "running" and probe.since > pause.at for probe in probes):
        record.pause = None
        draft.note("run", f"{pause.group} has capacity again")
    elif lost and all(lost):
        draft.end(PRIMARY, "failed", f"{pause.group} cannot reach its {need.why}: {lost[0]}")
    else:
        draft.waits.append(Wait(what=f"capacity for {pause.group}", since=pause.at, until=until))
