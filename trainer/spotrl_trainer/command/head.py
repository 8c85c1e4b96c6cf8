"""The head's task for a command: restores its files, runs it, and publishes what it leaves."""

import time
from dataclasses import dataclass

from spotrl_contract.protocol.listing import Listing, Position, SavedFolder
from spotrl_contract.protocol.node_files import Heartbeat, Progress, Termination
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec import differences
from spotrl_contract.storage.bucket import Bucket
from spotrl_trainer.command import export, store
from spotrl_trainer.command.attempt import SIGNALLED, Attempt
from spotrl_trainer.command.follower import is_warned_within
from spotrl_trainer.command.launch import CHECKPOINTS, Launch
from spotrl_trainer.command.rank import Rank
from spotrl_trainer.command.ranks import Ranks, accept_ranks
from spotrl_trainer.command.saves import Committed, Outlet, best_of
from spotrl_trainer.errors import MachineError
from spotrl_trainer.node import gpu, host, tasks
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.session.checkpoints import transfer
from spotrl_trainer.session.checkpoints.uploads import Uploads
from spotrl_trainer.session.training_session import TrainingSession

_HOST_LOSS_S = 15  # When a job loses its machines, one host's command may fail before it is told.


@dataclass(frozen=True)
class Restored:
    checkpoint: transfer.Downloaded | None
    listing: Listing
    progress: Progress | None = None


def lead(mailbox: Mailbox) -> Termination:
    record = mailbox.wait_for(Record)
    loss_s = _HOST_LOSS_S if record.spec.primary.count > 1 else 0
    try:
        ending = _lead(record, mailbox)
    except MachineError:
        if not is_warned_within(mailbox, loss_s):
            raise
        return SIGNALLED
    is_lost = ending.outcome == "user_error" and loss_s and is_warned_within(mailbox, loss_s)
    return SIGNALLED if is_lost else ending


def _lead(record: Record, mailbox: Mailbox) -> Termination:
    launch = Launch(record, host.Host.find(), mailbox.folder)
    bucket, uploads = host.connect(), Uploads()
    gpu.require_usable(launch.host.instance_type)
    session = TrainingSession(record, bucket, uploads, mailbox)
    if (ranks := accept_ranks(launch, bucket, mailbox)) is None:
        return SIGNALLED
    had_files = any(launch.roots[CHECKPOINTS].glob("*"))
    restored = _restore(session, ranks)
    while record.spec.needs_ray and not (mailbox.folder / "cluster").exists():
        time.sleep(0.02)
    session.ready(record.spec, _notes(record, restored, had_files), None)
    if session.warned_s is not None:
        return SIGNALLED
    if ending := _finished_before(record, session, restored):
        assert restored.checkpoint
        found = restored.checkpoint
        committed = [Committed(found.id, restored.listing, found.facts.score)]
    else:
        try:
            attempt, ending = _run(launch, Outlet(session, uploads, ranks), restored)
        finally:
            session.finish()
        committed = attempt.saves.committed
    if ending.outcome != "finished" or record.trial:
        return ending
    chosen = _chosen(launch, bucket, committed)
    if not export.publish(bucket, launch.host, chosen.id, chosen.listing, mailbox.folder):
        raise MachineError(f"the files of checkpoint {chosen.id} are not as they were uploaded")
    return ending.model_copy(update={"reason": _reason(record, ending.reason, chosen.listing)})


def _restore(session: TrainingSession, ranks: Ranks, unlike: SavedFolder | None = None) -> Restored:
    """Unpacks the newest whole checkpoint, or the newest whose files are `unlike` these."""

    def is_in_place(checkpoint: transfer.Downloaded) -> bool:
        listing = store.listing_of(checkpoint)
        orders = [(listing.of_rank(rank),) for rank in range(len(ranks))]
        return listing.saved != unlike and all(ranks.scatter(Rank.restore, orders))

    if (found := session.restore(is_in_place)) is None:
        ranks.broadcast(Rank.restore, SavedFolder())
        return Restored(None, Listing())
    listing, progress = store.listing_of(found), found.facts.progress
    if differences.of_scoring(found.changed):  # Another task, whose code may save other files too.
        progress = progress.without_returns()
        listing.saved_at = Position(progress=listing.saved_at.progress.without_returns())
        listing.rounds, listing.announces = [], False
    return Restored(found, listing, progress)


def _run(launch: Launch, outlet: Outlet, restored: Restored) -> tuple[Attempt, Termination]:
    """A save that the command cannot load gives way to the one before, once."""
    ending = (attempt := Attempt(launch, outlet, restored.listing)).run()
    is_suspect = ending.outcome == "user_error" and attempt.failed_at_once
    if not (is_suspect and restored.checkpoint and len(outlet.ranks) == 1):
        return attempt, ending
    earlier = _restore(outlet.session, outlet.ranks, unlike=restored.listing.saved)
    if not (earlier.checkpoint and earlier.listing.saved.files):
        return attempt, ending
    notice = (
        f"from checkpoint {restored.checkpoint.id} {ending.reason}; "
        f"it was given {earlier.checkpoint.id} instead"
    )
    attempt = Attempt(launch, outlet, earlier.listing, notice)
    attempt.saves.forget_stored()  # The coordinator knows nothing of this step back.
    if (ending := attempt.run()).outcome == "user_error" and attempt.failed_at_once:
        # The save was not at fault.
        outlet.session.heartbeat(Heartbeat(progress=restored.progress))
    return attempt, ending


def _chosen(launch: Launch, bucket: Bucket, committed: list[Committed]) -> Committed:
    """As the record will have it. An earlier head may have committed the best."""
    record, latest = launch.record, committed[-1]
    if latest.listing.model.files or record.spec.exported == "latest":
        return latest
    best = best_of(committed) or latest
    earlier = record.checkpoint(record.best)
    if earlier and earlier.score is not None and (best.score is None or earlier.score > best.score):
        found = transfer.download(bucket, record, earlier.id, launch.scratch / "best")
        return Committed(found.id, store.listing_of(found), earlier.score) if found else best
    return best


def _reason(record: Record, reason: str, listing: Listing) -> str:
    """A figure that is shown with the model must be the model's."""
    progress = listing.published_at.progress
    if not reason.startswith("stop.") or not (listing.model.files or listing.saved.files):
        return reason
    if met := progress.rule_met(record.spec.stop):
        return met
    returns = (
        "" if progress.episode_return is None else f", with return {progress.episode_return:g}"
    )
    rule = reason.partition(" (")[0]
    return f"{rule}; the model is the save from step {progress.env_steps:,}{returns}"


def _finished_before(
    record: Record, session: TrainingSession, restored: Restored
) -> Termination | None:
    """An earlier head may have met a rule, and been lost before it could say so."""
    if (progress := restored.progress) is None:
        return None
    session.heartbeat(Heartbeat(progress=progress))
    met = progress.rule_met(record.spec.stop)
    return Termination(outcome="finished", reason=met) if met else None


def _notes(record: Record, restored: Restored, had_files: bool) -> list[str]:
    is_empty = not restored.listing.saved.files
    if is_empty and record.epoch > 1:
        return ["the command had saved nothing, so it starts from zero"]
    if is_empty and had_files:
        path = record.spec.checkpoint.path
        return [f"{path} was emptied of what came with the source, since it is checkpoint.path"]
    return []


if __name__ == "__main__":
    tasks.run(lead, otherwise="system_error")
