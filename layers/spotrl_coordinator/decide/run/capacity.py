"""Keeps a job in every wanted slot, going through a group's instance types and markets.

SageMaker restarts an interrupted spot job by itself, so a slot gets a new job only when its last
one has ended or was released. While a slot has fallen back to on-demand, a standby job waits for
spot, which is free, and takes over once it is up. With a deadline, `pace` chooses the markets.
"""

from datetime import UTC, datetime

from spotrl_contract.protocol.record import EXPORT, HEAD_HOST, PRIMARY, Job, Record, Slot, Wait
from spotrl_contract.spec.parse import durations
from spotrl_contract.spec.schema.sections import Machines
from spotrl_coordinator.decide import deadlines
from spotrl_coordinator.decide.draft import Draft, is_secondary
from spotrl_coordinator.decide.run import pace, secondaries, zones

_NEVER = datetime.max.replace(tzinfo=UTC)
_SPOT, _ON_DEMAND = True, False  # A market is named by its jobs' `spot`.


def fill_slots(draft: Draft) -> None:
    record = draft.record
    lead = [slot for slot in (PRIMARY, EXPORT) if _lead_wanted(draft, slot)]
    for name in lead:
        _tend_slot(draft, name)
    followers = secondaries.wanted(draft) if draft.training else []
    for name in followers:
        _tend_slot(draft, name)
    wanted = {*followers, *(slot for slot in lead if _lead_wanted(draft, slot))}
    record.slots = {name: slot for name, slot in record.slots.items() if name in wanted}
    for job in record.jobs.values():
        if job.slot not in wanted:
            draft.release(job, _why_unwanted(record))


def _lead_wanted(draft: Draft, slot: str) -> bool:
    if slot == EXPORT:
        return draft.record.export is not None and draft.record.admitted_at is not None
    return draft.training and draft.record.pause is None


def _why_unwanted(record: Record) -> str:
    if record.training_ending:
        return "it is no longer needed"
    return "the run is paused" if record.pause else "the primary has no machine"


def _tend_slot(draft: Draft, name: str) -> None:
    slot = draft.record.slots.setdefault(name, Slot(empty_since=draft.now))
    group = draft.record.spec.group_of(name)
    _hand_over(draft, name)
    for job in _jobs_in(draft, name):
        if _known_to_wait(draft, job) and draft.now >= moves_on_at(draft.record, job):
            move_on(draft, job)
            draft.release(job, job.obstacle or f"no {_market(job.spot)} capacity came in time")
    if not slot.given_up and len(slot.ruled_out) == len(group.options):
        draft.give_up(name, "; ".join(dict.fromkeys(slot.ruled_out.values())), starved=True)
    if slot.given_up:
        draft.warnings[name] = f"{name} is given up: {slot.given_up}"
    elif len(slot.ruled_out) < len(group.options):
        fill = _fill_for_deadline if _is_paced(draft.record, name) else _fill
        fill(draft, name, slot, group)
        _watch_wait(draft, name, slot)


def _jobs_in(draft: Draft, slot: str) -> list[Job]:
    return [job for job in (draft.job(slot), draft.job(slot, "standby")) if job]


def _known_to_wait(draft: Draft, job: Job) -> bool:
    """Only an answer from this very step counts: a failed call is not a lack of capacity."""
    report = draft.seen.reports.get(job.name)
    return report is not None and report.status in ("waiting", "absent") and job.phase != "running"


def _fill(draft: Draft, name: str, slot: Slot, group: Machines) -> None:
    current, standby = draft.job(name), draft.job(name, "standby")
    if current is None and draft.now >= (slot.not_before or draft.now):
        current = _plan(draft, name, group, _usable(slot, group, slot.option)[0], standby=False)
    spot_options = [n for n in _usable(slot, group, slot.standby_option) if group.options[n][1]]
    if current and current.spot and standby:
        draft.release(standby, "the slot is on spot again")
    fell_back = current and not current.spot and spot_options
    if fell_back and not standby and draft.now >= (slot.standby_not_before or draft.now):
        _plan(draft, name, group, spot_options[0], standby=True)


def _is_paced(record: Record, slot: str) -> bool:
    return record.pace is not None and record.spec.group_of(slot).falls_back


def _fill_for_deadline(draft: Draft, name: str, slot: Slot, group: Machines) -> None:
    """The slot holds at most one job in each market."""
    held = {job.spot: job for job in _jobs_in(draft, name)}
    spot, on_demand = held.get(_SPOT), held.get(_ON_DEMAND)
    usable = {group.options[n][1] for n in _usable(slot, group, 0)}
    wants_spot, wants_on_demand = pace.markets(draft, name, spot, on_demand)
    wants = {_SPOT: wants_spot, _ON_DEMAND: wants_on_demand}
    wanted = {market for market in usable if wants[market]} or usable
    if on_demand and _ON_DEMAND not in wanted:
        draft.release(on_demand, "there is time to wait for spot")
    if spot and _SPOT not in wanted and _is_relieved(spot, by=on_demand):
        draft.release(spot, "it is too late for spot")
    if current := draft.job(name) or draft.job(name, "standby"):
        current.role = "current"
    for market in sorted(wanted - held.keys()):  # On demand first, since it comes sooner.
        _enter_market(draft, name, slot, group, market)


def _is_relieved(spot: Job, by: Job | None) -> bool:
    """Spot is given up only for a machine that is really there, and never while it works."""
    working = spot.role == "current" and spot.phase == "running"
    return by is not None and by.phase == "running" and not working


def _enter_market(draft: Draft, name: str, slot: Slot, group: Machines, spot: bool) -> None:
    """The new job stands by, unless the current one is itself only waiting for spot."""
    current = draft.job(name)
    standby = current is not None and (not current.spot or current.phase == "running")
    not_before = slot.standby_not_before if standby else slot.not_before
    if not_before and draft.now < not_before:
        return
    if current and not standby:
        current.role = "standby"
    order = _usable(slot, group, slot.standby_option if standby else slot.option)
    _plan(draft, name, group, next(n for n in order if group.options[n][1] == spot), standby)


def _plan(draft: Draft, slot: str, group: Machines, option: int, standby: bool) -> Job:
    record, (instance_type, spot) = draft.record, group.options[option]
    record.serial += 1
    job = Job(
        name=f"{draft.seen.job_prefix}-{record.id}-{record.serial}",
        slot=slot,
        role="standby" if standby else "current",
        instance_type=instance_type,
        count=group.count if slot == PRIMARY else 1,
        spot=spot,
        zone=zones.wanted(draft, slot),
        since=draft.now,
    )
    record.jobs[job.name] = job
    machines = f"{job.count} {_market(spot)} {instance_type}"
    machines += f" in {job.zone}" if job.zone else ""
    if group.spot and not spot:
        draft.note("fallback", f"falling back to {machines} as {job.name}", job)
    else:
        role = " (standby)" if standby else ""
        draft.note("launch", f"launching {machines} as {job.name}{role}", job)
    return job


def _market(spot: bool) -> str:
    return "spot" if spot else "on-demand"


def _usable(slot: Slot, group: Machines, first: int) -> list[int]:
    order = sorted(range(len(group.options)), key=lambda option: (option < first, option))
    return [option for option in order if option not in slot.ruled_out]


def _option_of(record: Record, job: Job) -> int:
    return record.spec.group_of(job.slot).options.index((job.instance_type, job.spot))


def _next_option(record: Record, job: Job) -> int:
    """A standby goes round the spot options. Once on demand, the current job stays on demand."""
    slot, group = record.slots[job.slot], record.spec.group_of(job.slot)
    option = _option_of(record, job)
    following = _usable(slot, group, option + 1)
    if job.role == "standby" or not job.spot or _is_paced(record, job.slot):
        following = [n for n in following if group.options[n][1] == job.spot] or following
    return following[0] if following else option


def moves_on_at(record: Record, job: Job) -> datetime:
    """The wait starts when SageMaker has the job: throttling says nothing about capacity."""
    waits = job.phase == "waiting" or (job.phase == "planned" and job.quota_in_use)
    if not waits or (not job.zone and _next_option(record, job) == _option_of(record, job)):
        return _NEVER
    return job.since + record.spec.group_of(job.slot).capacity_wait


def move_on(draft: Draft, job: Job) -> None:
    slot, option = draft.record.slots[job.slot], _next_option(draft.record, job)
    slot.roams = job.zone is not None
    if slot.roams:  # The same again, in any zone.
        return
    # With nothing else to try, asking again at once would only spin.
    again = option <= _option_of(draft.record, job) and job.name not in draft.record.jobs
    not_before = draft.now + deadlines.CHECK_GAP if again else None
    if job.role == "standby":
        slot.standby_option, slot.standby_not_before = option, not_before
    else:
        slot.option, slot.not_before = option, not_before


def fail(draft: Draft, job: Job, reason: str) -> None:
    """If it never booted, its type may be at fault. That is no reason to change markets."""
    slot, group = draft.record.slots[job.slot], draft.record.spec.group_of(job.slot)
    if job.role == "current" and not draft.boots(job):
        following = _usable(slot, group, _option_of(draft.record, job) + 1)
        slot.option = next((n for n in following if group.options[n][1] == job.spot), slot.option)
    draft.fail(job, reason)


def rule_out(draft: Draft, job: Job, why: str) -> None:
    if not job.zone:  # Or it may be only that zone which lacks the type.
        draft.record.slots[job.slot].ruled_out[_option_of(draft.record, job)] = why
    move_on(draft, job)
    draft.release(job, why)


def _hand_over(draft: Draft, name: str) -> None:
    current, standby = draft.job(name), draft.job(name, "standby")
    if standby is None or standby.phase != "running":
        return
    if name == PRIMARY:
        up = HEAD_HOST in draft.live_boots(standby)
    else:
        up = standby.ready_epoch == draft.record.epoch
    deadline = draft.record.spec.deadline
    at_once = standby.spot and deadline is not None and not deadline.overlap
    if up or at_once or current is None or current.phase != "running":
        if current:
            draft.release(current, "spot is back" if standby.spot else "it is too late for spot")
        standby.role = "current"
        draft.record.slots[name].option = _option_of(draft.record, standby)


def _watch_wait(draft: Draft, name: str, slot: Slot) -> None:
    job, limit = draft.job(name), draft.record.spec.limits.wait
    if job and job.phase == "running":
        slot.empty_since, slot.roams = None, slot.roams and draft.job(name, "standby") is not None
        if is_secondary(name) and job.ready_epoch is None:
            until = deadlines.boots_by(job)
            draft.waits.append(Wait(what=f"{name} to join", since=job.since, until=until))
        return
    since = slot.empty_since = slot.empty_since or draft.now
    if job is None:
        what, until = f"{name} to be tried again", slot.not_before or draft.now
    else:
        what = f"{'a spot' if job.spot else 'an on-demand'} {job.instance_type} for {name}"
        what += f" in {job.zone}" if job.zone else ""
        what += f" ({job.obstacle})" if job.obstacle else ""
        until = moves_on_at(draft.record, job)
    if is_secondary(name):
        # Waiting is free, so it is tried for as long as the run lasts.
        deadline = (draft.record.admitted_at or since) + draft.seen.max_run_time
    else:
        deadline = max(since + limit, draft.record.pace.due_at if draft.record.pace else since)
        still_waits = not job or job.phase == "planned" or _known_to_wait(draft, job)
        if draft.now >= deadline and still_waits:
            remedy = "list more instance types, or allow on_demand_fallback"
            reason = f"waited {durations.show(limit)} (limits.wait) for {what}; {remedy}"
            draft.give_up(name, reason, starved=True)
            return
    draft.waits.append(Wait(what=what, since=since, until=min(until, deadline)))
