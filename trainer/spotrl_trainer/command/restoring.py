"""Puts a checkpoint's files in place for a start of the command."""

from dataclasses import dataclass

from spotrl_contract.protocol.listing import Listing, Position, SavedFolder
from spotrl_contract.protocol.node_files import Progress
from spotrl_contract.spec import differences
from spotrl_trainer.command.rank import Rank
from spotrl_trainer.command.ranks import Ranks
from spotrl_trainer.command.store import listing_of
from spotrl_trainer.session.bucket_session import BucketSession
from spotrl_trainer.session.checkpoints.transfer import Downloaded


@dataclass(frozen=True)
class Restored:
    checkpoint: Downloaded | None
    listing: Listing

    @property
    def is_of_another_task(self) -> bool:
        return bool(self.checkpoint and differences.of_scoring(self.checkpoint.changed))

    @property
    def progress(self) -> Progress | None:
        progress = self.checkpoint.facts.progress if self.checkpoint else None
        return progress.without_returns() if progress and self.is_of_another_task else progress


def restore(session: BucketSession, ranks: Ranks, unlike: SavedFolder | None = None) -> Restored:
    """The newest whole one, or the newest whose files are `unlike` these."""

    def is_in_place(listing: Listing) -> bool:
        orders = [(listing.of_rank(rank),) for rank in range(len(ranks))]
        return listing.saved != unlike and all(ranks.each(Rank.restore, orders))

    if (found := session.restore(lambda found: is_in_place(listing_of(found)))) is None:
        ranks.all(Rank.restore, SavedFolder())
    restored = Restored(found, listing_of(found) if found else Listing())
    if restored.is_of_another_task:  # Its code may save other files, too.
        progress = restored.listing.saved_at.progress.without_returns()
        restored.listing.saved_at = Position(progress=progress)
        restored.listing.rounds, restored.listing.announces = [], False
    return restored
