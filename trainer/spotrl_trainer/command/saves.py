"""Commits a command's whole saves as checkpoints, each with the figures at which it was made."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.listing import Listing, Position, SavedFolder
from spotrl_contract.protocol.node_files import CheckpointFacts
from spotrl_contract.spec.schema.sections import Checkpointing
from spotrl_trainer.command.curve import Curve
from spotrl_trainer.command.pacing import Throttle
from spotrl_trainer.command.rank import Rank
from spotrl_trainer.command.ranks import Ranks
from spotrl_trainer.command.shape import Verdict
from spotrl_trainer.command.snapshot import Snapshot
from spotrl_trainer.command.watch import Save, Watch
from spotrl_trainer.session.checkpoints.uploads import Uploads
from spotrl_trainer.session.training_session import TrainingSession

_LEAST_GAP_S = 10  # Between two commits, unless `checkpoint.every` says.
_POLL_S = 0.05


@dataclass(frozen=True)
class Committed:
    id: str
    listing: Listing
    score: float | None


def best_of(committed: list[Committed]) -> Committed | None:
    """Of equal scores, the later."""
    scored = (checkpoint for checkpoint in committed if checkpoint.score is not None)
    return max(scored, key=lambda checkpoint: (checkpoint.score, checkpoint.id), default=None)


@dataclass(frozen=True)
class Outlet:
    """Where saves go."""

    session: TrainingSession
    uploads: Uploads  # The session's.
    ranks: Ranks


class Saves:
    def __init__(
        self,
        outlet: Outlet,
        watch: Watch,
        curve: Curve,
        settings: Checkpointing,
        restored: Listing,
        facts: Callable[[Position, Position], CheckpointFacts],
    ) -> None:
        """`facts` is given the files' position, and the one that the checkpoint stands for."""
        self.listing = restored.model_copy(update={"model": SavedFolder(), "model_at": None})
        self.committed: list[Committed] = []  # The best, and the last.
        self.count = 0  # Of the new saves that it has committed.
        self.proved_at = 0.0  # When the newest was written.
        self.longest_gap_s = 0.0
        self.newest_at = restored.saved_at
        # Only the last checkpoint's files count as stored. The coordinator may delete any other.
        self._since = {file.sha256: file.since for file in self.listing.stored}
        self._outlet, self._watch, self._curve, self._facts = outlet, watch, curve, facts
        self._gap_s = settings.interval.total_seconds() if settings.interval else _LEAST_GAP_S
        self._due_at = 0.0
        self._pending: tuple[Save, Position] | None = None  # The newest, until its commit is due.
        self._copying = Throttle()
        self._is_tidy = True

    @property
    def stored(self) -> set[str]:
        return set(self._since)

    def forget_stored(self) -> None:
        self._since = {}

    def poll(self, urgent: bool = False) -> None:
        """A slow upload delays the next checkpoint; it never queues them up."""
        watch, is_free = self._watch, not self._outlet.session.is_uploading
        is_due = is_free and (urgent or time.monotonic() >= self._due_at)
        self.take(watch.proved())
        if self._pending and is_due:
            self._commit_pending()
        elif self._copying.is_due or (is_due and not watch.candidate) or urgent:
            had_news = watch.has_news
            with self._copying.spending():
                watch.look(self._since.keys(), urgent)
            self._is_tidy &= watch.has_news or not had_news
        if is_free and not self._is_tidy and not self._outlet.session.is_uploading:
            wanted = filter(None, [watch.candidate, self._pending and self._pending[0]])
            hashes = {sha256 for save in wanted for sha256 in save.snapshot.stashed}
            self._outlet.ranks.broadcast(Rank.keep, hashes)
            self._is_tidy = True

    def take(self, save: Save | None) -> None:
        if save is None or (position := self.position_of(save, self._watch)) is None:
            return
        if self._pending and self._is_best(self._pending[1], beside=position):
            self._commit_pending()
        if self.proved_at:
            self.longest_gap_s = max(self.longest_gap_s, save.last.at - self.proved_at)
        self._pending, self.newest_at, self.proved_at = (save, position), position, save.last.at

    def position_of(self, save: Save, watch: Watch) -> Position | None:
        """None if training had diverged."""
        anchor = save.anchor
        return self._curve.position_of(anchor.began_at, save.last.at, watch.shape.first_at(anchor))

    def flush(self) -> None:
        if self._pending:
            self._commit_pending()

    def commit_again(self, reached: Position, model: tuple[Save, Position] | None = None) -> None:
        """Commits the last save's files again: with a new score for a search, or with the model."""
        self.flush()
        at = model[1] if model else self.listing.saved_at
        facts = self._facts(at, reached)
        has_files = model or self.listing.saved.files
        update = {"score": facts.score if has_files else None, "only_saves": not model}
        with self._committing(facts.model_copy(update=update)) as checkpoint:
            if model:
                joined, own = self._send(model[0].snapshot, checkpoint)
                for rank, its in own.items():
                    joined.files |= {f"algo-{rank + 1}/{n}": file for n, file in its.files.items()}
                self.listing = self.listing.model_copy(update={"model": joined, "model_at": at})

    def _is_best(self, position: Position, beside: Position) -> bool:
        score = self._curve.score(position)
        others = [self._curve.score(beside), *(checkpoint.score for checkpoint in self.committed)]
        return score is not None and all(score > other for other in others if other is not None)

    def _commit_pending(self) -> None:
        assert self._pending
        (save, position), self._pending = self._pending, None
        if not save.snapshot.hashes <= save.snapshot.stashed | self._since.keys():
            self._watch.try_again()  # It counted on a file that the last commit has dropped.
            return
        with self._committing(self._facts(position, position)) as checkpoint:
            saved, own = self._send(save.snapshot, checkpoint)
            announces = save.verdict is Verdict.ANNOUNCED
            self.listing = Listing(
                saved=saved, own=own, saved_at=position, rounds=save.rounds, announces=announces
            )
            self._since = {file.sha256: file.since for file in self.listing.stored}
        is_a_guess = save.verdict is Verdict.UNKNOWN and not self.count  # Its successor is urgent.
        self._due_at = time.monotonic() + (0 if is_a_guess else self._gap_s)
        self.count += 1

    @contextmanager
    def _committing(self, facts: CheckpointFacts) -> Iterator[str]:
        """Gives the new checkpoint's id. It holds `listing` as the block leaves it."""
        with self._outlet.session.committing(facts) as folder:
            yield folder.name
            (folder / keys.LISTING).write_text(self.listing.model_dump_json(), "utf-8")
        best, newest = best_of(self.committed), Committed(folder.name, self.listing, facts.score)
        self.committed = [best, newest] if best else [newest]
        self._is_tidy = False

    def _send(
        self, snapshot: Snapshot, checkpoint: str
    ) -> tuple[SavedFolder, dict[int, SavedFolder]]:
        """Each host uploads its own. The manifest waits for all of them."""
        ranks, new, orders = self._outlet.ranks, snapshot.hashes - self._since.keys(), []
        self._since |= dict.fromkeys(new, checkpoint)
        listed = snapshot.listed(self._since)
        for copy in snapshot.copies:
            orders.append((new & copy.stashed, checkpoint))
            new -= copy.stashed
        ranks.scatter(Rank.upload, orders)

        def wait() -> None:
            while not all(ranks.broadcast(Rank.has_uploaded)):
                time.sleep(_POLL_S)

        self._outlet.uploads.add(wait)
        return listed
