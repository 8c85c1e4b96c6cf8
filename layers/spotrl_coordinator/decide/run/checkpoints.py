"""Commits whole checkpoints, moves `latest` and `best`, and chooses which to keep."""

from datetime import datetime, timedelta

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import PRIMARY, Checkpoint, Head, Record
from spotrl_coordinator.decide.draft import Draft

_MILESTONES = {3600: 24, 86400: 30}  # One for each of the last 24 hours, and the last 30 days.


def acceptable(record: Record, checkpoint_id: str) -> bool:
    """Only the epoch's holder adds checkpoints, and a stopping run takes them until it ends."""
    in_epoch = checkpoint_id < keys.checkpoint_id(record.epoch + 1, 0)
    return in_epoch and checkpoint_id > record.high_water


def commit(draft: Draft) -> None:
    record = draft.record
    for upload in draft.seen.uploads:
        if upload.manifest is None or not acceptable(record, upload.id):
            continue
        progress, score = upload.manifest.progress, upload.manifest.score
        kept = upload.manifest.model_dump(include={"replay_from", "only_saves"})
        previous = record.checkpoint("latest")
        advanced = progress.iteration > (previous.progress.iteration if previous else 0)
        if advanced and PRIMARY in record.slots:
            record.slots[PRIMARY].failures = 0
        record.checkpoints.append(
            Checkpoint(id=upload.id, at=upload.at, progress=progress, score=score, **kept)
        )
        record.latest = record.high_water = upload.id
        record.checkpoints_committed += 1
        record.undo = None
        if record.trial:
            reading = upload.manifest.trial_score
            record.trial.take(progress, score if reading is None else reading)
        _choose_best(record)


def close(record: Record) -> None:
    """Refuses whatever the last head may still upload, and so lets it be pruned."""
    record.high_water = keys.checkpoint_id(record.epoch + 1, 0)
    latest = record.checkpoint("latest")
    if latest and latest.progress.iteration > record.progress.iteration:  # Lost between heartbeats.
        record.progress = latest.progress


def drop_corrupt(draft: Draft, corrupt: list[str], resumed: bool = False) -> None:
    """A head that `resumed` has gone back, even if its own checkpoints are `latest` by now."""
    record = draft.record
    listed = {checkpoint.id for checkpoint in record.checkpoints}
    for bad in sorted(listed.intersection(corrupt), reverse=True):
        record.checkpoints = [kept for kept in record.checkpoints if kept.id != bad]
        earlier = next((checkpoint.id for checkpoint in record.lineage(bad)), None)
        text = f"checkpoint {bad} is corrupt"
        if resumed or record.latest == bad:
            text += f"; going back to {earlier or 'the beginning'}"
        if record.latest == bad:
            record.latest = earlier
        draft.note("checkpoint", text)
    _choose_best(record)


def go_back(record: Record, checkpoint: Checkpoint) -> None:
    """What was trained after this checkpoint becomes a branch that no longer counts."""
    if checkpoint.id != record.latest:
        record.forks[record.high_water] = checkpoint.id
    record.latest, record.progress = checkpoint.id, checkpoint.progress
    _choose_best(record)


def _choose_best(record: Record) -> None:
    record.best = _highest(_of_this_task(record, record.lineage(record.latest)))


def _of_this_task(record: Record, among: list[Checkpoint]) -> list[Checkpoint]:
    return [checkpoint for checkpoint in among if checkpoint.id > record.scored_after]


def _highest(among: list[Checkpoint]) -> str | None:
    scored = [(c.score, c.id) for c in among if c.score is not None]
    return max(scored)[1] if scored else None


def recent(record: Record) -> list[Checkpoint]:
    """The last `keep` that were written, and the last of the current branch."""
    keep = record.spec.checkpoint.keep
    return record.checkpoints[-keep:] + record.lineage(record.latest)[:keep]


def overdue(record: Record, head: Head, now: datetime) -> bool:
    latest, schedule = record.checkpoint("latest"), record.spec.checkpoint
    unsaved = record.progress.iteration - (latest.progress.iteration if latest else 0)
    since = max(head.granted_at, latest.at) if latest else head.granted_at
    patience = max(record.spec.limits.stall, 3 * (schedule.interval or timedelta()))
    return unsaved > 3 * (schedule.iterations or 1) and now - since > patience


def prune(draft: Draft) -> None:
    record, head = draft.record, draft.record.live_head
    kept = {record.best, record.export and record.export.checkpoint}
    kept |= {checkpoint.id for checkpoint in recent(record)}
    kept.add(_highest(record.checkpoints))  # Going back must not cost a user their best policy.
    kept.add(_highest(_of_this_task(record, record.checkpoints)))
    if record.undo:
        kept |= {record.undo.latest, record.undo.best}
    if head and not head.ready:
        kept |= set(head.resume_from)
    for period_s, count in _MILESTONES.items():
        firsts = {c.at.timestamp() // period_s: c.id for c in reversed(record.checkpoints)}
        # The period in which the run began is no milestone: its first checkpoint is untrained.
        firsts.pop(record.created_at.timestamp() // period_s, None)
        kept |= {firsts[period] for period in sorted(firsts)[-count:]}
    record.checkpoints = [checkpoint for checkpoint in record.checkpoints if checkpoint.id in kept]
