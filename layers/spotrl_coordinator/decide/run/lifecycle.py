"""The run as a whole: its turn in the queue, its limits, and the state that users read."""

from spotrl_contract.protocol.record import EXPORT, PRIMARY, Phase, Record, State, Wait
from spotrl_contract.spec.parse import durations
from spotrl_contract.version import VERSION
from spotrl_coordinator.decide import deadlines
from spotrl_coordinator.decide.draft import Draft, head_warnings
from spotrl_coordinator.decide.run import checkpoints


def _queued(record: Record) -> bool:
    has_work = record.training_ending is None or record.export is not None
    return has_work and record.admitted_at is None


def admit(draft: Draft) -> None:
    record = draft.record
    if not _queued(record):
        return
    until = record.state_since + deadlines.QUEUE
    if draft.seen.admitted:
        record.admitted_at = draft.now
    elif draft.now >= until:
        draft.stop("its turn never came; stop other runs, or raise the stack's MaxConcurrentRuns")
    else:
        what = "its turn (the stack's MaxConcurrentRuns)"
        draft.waits.append(Wait(what=what, since=record.state_since, until=until))


def enforce_version(draft: Draft) -> None:
    """Stops a run that was left going through an upgrade. Its checkpoints are kept."""
    record = draft.record
    if record.version == VERSION or (record.training_ending and not record.export):
        return
    command = "export" if record.export else "resume"
    reason = f"its image is of spotrl {record.version}, and the stack now of {VERSION}"
    draft.stop(f"{reason}; push the new image, and {command} it")


def enforce_limits(draft: Draft) -> None:
    record = draft.record
    if not draft.training or record.admitted_at is None:
        return
    enforce_budget(draft)
    if draft.now - record.admitted_at >= draft.seen.max_run_time:
        longest = durations.show(draft.seen.max_run_time)
        draft.end(PRIMARY, "stopped", f"it ran for the stack's limit of {longest}; resume to go on")


def enforce_budget(draft: Draft) -> None:
    record, limits = draft.record, draft.record.spec.limits
    if (limit := limits.instance_hours) and record.instance_hours(draft.now) >= limit:
        reason = f"it used its {limit:g} instance-hours; resume with higher limits.instance_hours"
        draft.end(PRIMARY, "stopped", reason)
    elif (limit := limits.dollars) and record.dollars(draft.now, record.spec.prices) >= limit:
        reason = f"it used its ${limit:,.2f}, with unbilled spot at the on-demand price"
        draft.end(PRIMARY, "stopped", f"{reason}; resume with higher limits.dollars")


def settle(draft: Draft) -> None:
    record = draft.record
    if record.ended:
        return
    draft.set_state(_state(record))
    if record.export_ending or record.training_ending:
        draft.warnings = head_warnings(record.warnings | draft.warnings)
    for key, text in draft.warnings.items():
        if key not in record.warnings:
            draft.note("warning", text)
    record.warnings, record.waiting = draft.warnings, _waits(draft)
    if (phase := _phase(draft)) != record.phase:
        record.phase = phase
        draft.note("phase", phase)
    if record.ended:
        checkpoints.close(record)
        draft.note("end", record.outcome)


def _state(record: Record) -> State:
    ending = record.export_ending or record.training_ending
    if _queued(record):
        return "queued"
    if record.export:
        return "exporting"
    if ending:
        billing = any(job.phase != "planned" for job in record.jobs.values())
        return "stopping" if billing else ending.state
    if record.pause:
        return "paused"
    if record.live_head and record.live_head.ready:
        return "training"
    return "starting" if record.state in ("queued", "starting") else "recovering"


def _phase(draft: Draft) -> Phase:
    record, primary = draft.record, draft.job(PRIMARY)
    match record.state:
        case "training":
            return "training"
        case "starting" | "recovering" if primary and primary.phase == "running":
            return record.state
        case "exporting" | "stopping":
            return "finishing"
    return "ended" if record.ended else "waiting"


def _waits(draft: Draft) -> list[Wait]:
    record, head = draft.record, draft.record.live_head
    since, lead = record.state_since, draft.job(EXPORT) or draft.job(PRIMARY)
    if record.state == "stopping":
        asked_at = max(job.stop_sent_at or job.released_at or since for job in record.jobs.values())
        return [Wait(what="its jobs to end", since=since, until=asked_at + deadlines.STOP_AGAIN)]
    if lead is None or lead.phase != "running" or record.state == "training":
        return [] if record.ended else draft.waits
    since = max(since, lead.since)
    if lead.slot == EXPORT:
        wait = Wait(what="the export", since=since, until=lead.since + deadlines.LONGEST_EXPORT)
    elif head and record.short_since and record.spec.head_only_learns:
        return draft.waits  # It cannot start before a secondary has.
    elif head:
        until = (record.progressed_at or head.granted_at) + 2 * record.spec.limits.stall
        wait = Wait(what="the head to start training", since=head.granted_at, until=until)
    else:
        until = max(since + deadlines.START_UP, deadlines.boots_by(lead))
        wait = Wait(what="the primary to boot", since=since, until=until)
    return [wait, *draft.waits]
