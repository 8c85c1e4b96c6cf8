"""The head: who holds the epoch, how far it is, and whether it is still there."""

from datetime import datetime

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import Heartbeat, IpConfig
from spotrl_contract.protocol.record import HEAD_HOST, PRIMARY, Head, Job, Record
from spotrl_contract.spec.choices import settled
from spotrl_contract.spec.parse import durations
from spotrl_coordinator.decide import deadlines
from spotrl_coordinator.decide.draft import OF_HEAD, Draft, head_warnings
from spotrl_coordinator.decide.facts import Boot
from spotrl_coordinator.decide.run import checkpoints, export


def watch(draft: Draft) -> None:
    head, boot = draft.record.head, draft.head_boot()
    if head is None:
        return
    job = draft.record.jobs.get(head.job)
    if boot and job:
        _take_files(draft, head, boot, job)
    if job and job.interrupted_at and job.interrupted_at > head.started_at:
        head.lost = True
    if job and job.released_at and draft.now - job.released_at > deadlines.LAST_CHECKPOINT:
        head.lost = True
    waits_for_runners = draft.record.spec.head_only_learns and draft.record.short_since
    if boot and job and job.wanted and not (head.lost or waits_for_runners):
        _watch_progress(draft, head, boot, job)


def _take_files(draft: Draft, head: Head, boot: Boot, job: Job) -> None:
    record = draft.record
    if boot.ready and boot.ready.epoch == record.epoch and not head.ready:
        head.ready, record.progressed_at = True, draft.now
        record.undo = None
        checkpoints.drop_corrupt(draft, boot.ready.corrupt, resumed=True)
        draft.note("ready", f"training in epoch {record.epoch}", job)
        for note in boot.ready.notes:
            draft.note("note", note)
        record.envs_per_runner = boot.ready.envs_per_runner
        if boot.ready.choices:
            whole = {"stop": record.trial.whole} if record.trial else {}
            chosen = settled(record.spec, boot.ready.choices).model_copy(update=whole)
            record.chosen = chosen.model_dump(mode="json", exclude_defaults=True)
        if record.pace and job.phase == "running":  # Or its machine is lost again already.
            record.pace.change_s = (draft.now - job.since).total_seconds()
        if record.spec.entry_point:
            learnt = {key: getattr(boot.ready, key) for key in ("stop", "checkpoint")}
            record.spec = record.spec.model_copy(update={k: v for k, v in learnt.items() if v})
    ending = boot.termination
    if heartbeat := ending.heartbeat if ending else boot.heartbeat:
        _take_heartbeat(draft, heartbeat)
    if ending:
        head.lost = True
    if ending and ending.outcome == "finished" and draft.training:
        if record.latest is None:
            draft.end(PRIMARY, "failed", "training finished, but left no whole checkpoint")
        else:
            draft.note("run", f"training is done: {ending.reason}")
            draft.end(PRIMARY, "succeeded", ending.reason)
            if model := draft.seen.model:  # A command's head writes its own.
                export.take(draft, job, model, model.checkpoint or record.latest)
            elif not record.trial:  # A search exports its winner alone.
                export.order(draft, record.exported_checkpoint)


def _take_heartbeat(draft: Draft, heartbeat: Heartbeat) -> None:
    record, progress = draft.record, heartbeat.progress
    if heartbeat.export_warning:
        draft.warnings["export"] = heartbeat.export_warning
    draft.warnings |= {OF_HEAD + key: text for key, text in heartbeat.warnings.items()}
    for key in head_warnings(record.warnings).keys() - draft.warnings.keys():
        del record.warnings[key]
    record.baselines = heartbeat.baselines or record.baselines
    if progress is None:
        return
    before = record.progress
    advanced = (progress.iteration, progress.env_steps) != (before.iteration, before.env_steps)
    if advanced or (heartbeat.unmeasured and progress != before):
        record.progressed_at = draft.now
    if (count := progress.env_crashes) > before.env_crashes:
        crash = heartbeat.last_env_crash or "an earlier head's log says why"
        last_line = crash.strip().rpartition("\n")[2][:200]
        draft.note("run", f"the environment was restarted ({count} so far): {last_line}")
    record.progress = progress
    record.last_env_crash = heartbeat.last_env_crash or record.last_env_crash


def _watch_progress(draft: Draft, head: Head, boot: Boot, job: Job) -> None:
    """Measured to the last heartbeat, so that an outage of S3 is never taken for a stall."""
    record, limit = draft.record, draft.record.spec.limits.stall
    since = record.progressed_at or head.granted_at
    if boot.seen_at - since > 2 * limit:
        draft.fail(job, f"no progress for {durations.show(2 * limit)} (twice limits.stall)")
        if record.spec.head_only_learns:  # Its secondaries may be what holds it up.
            for secondary in _not_joined(record, since):
                draft.fail(secondary, "it did not join the head, which cannot train without it")
    elif boot.seen_at - since > limit:
        draft.warnings["stalled"] = (
            f"no progress since {since:%H:%M:%S} UTC; "
            f"the head is restarted at {since + 2 * limit:%H:%M:%S}"
        )
    elif head.ready and checkpoints.overdue(record, head, boot.seen_at):
        draft.warnings["unsaved"] = "training goes on, but no new checkpoint arrives; see the log"


def _not_joined(record: Record, since: datetime) -> list[Job]:
    """The secondaries that have had a machine ever since."""
    running = (job for job in record.jobs.values() if job.wanted and job.phase == "running")
    late = (job for job in running if job.since <= since and job.ready_epoch != record.epoch)
    return [job for job in late if job.slot != PRIMARY]


def may_lead(record: Record, job: Job, ask: IpConfig) -> bool:
    """The epoch check: a late or dead boot must never depose a healthy head."""
    if ask.replaces_epoch != record.epoch:
        return False
    if job.interrupted_at and job.interrupted_at > ask.started_at:
        return False
    if record.head and record.head.job == job.name:
        return ask.started_at > record.head.started_at
    return record.live_head is None  # A released head is first given time to checkpoint.


def grant(draft: Draft) -> None:
    record, job = draft.record, draft.job(PRIMARY)
    if job is None or not draft.training:
        return
    asks = {
        boot.id: boot.ip
        for boot in draft.boots(job)
        if boot.host == HEAD_HOST and boot.ip and keys.TERMINATION not in boot.written_at
        if may_lead(record, job, boot.ip)
    }
    if not asks:
        return
    boot_id, ask = max(asks.items(), key=lambda pair: pair[1].started_at)
    record.epoch += 1
    record.high_water = keys.checkpoint_id(record.epoch, 0)
    record.progressed_at = draft.now
    record.head = Head(
        job=job.name,
        boot=boot_id,
        address=ask.address,
        port=ask.port,
        started_at=ask.started_at,
        granted_at=draft.now,
        resume_from=[checkpoint.id for checkpoint in record.lineage(record.latest)],
    )
    latest = record.checkpoint("latest")
    start = "the weights of its warm start" if record.spec.warm_start else "zero"
    if imitation := record.spec.imitation:
        start = f"an imitation of {imitation.imitate or 'its demonstrations'}"
    if latest:
        start = f"checkpoint {latest.id} (iteration {latest.progress.iteration})"
    draft.note("epoch", f"leads epoch {record.epoch} at {ask.address}, from {start}", job)
