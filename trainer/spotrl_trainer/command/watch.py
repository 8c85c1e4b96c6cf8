"""Copies a command's folder when it holds a whole save, and says when that has proved true."""

import time
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta

from spotrl_contract.protocol.listing import Listing
from spotrl_contract.spec.schema.sections import Checkpointing
from spotrl_trainer.command.journal import Change
from spotrl_trainer.command.parts import File
from spotrl_trainer.command.rank import Rank
from spotrl_trainer.command.ranks import Ranks
from spotrl_trainer.command.shape import Shape, Verdict, Write
from spotrl_trainer.command.snapshot import Snapshot

_PROBATION_S = 2  # An exception closes a file too, a moment before the command ends.
# How long a save of unknown shape must rest: if training has gone on since, and otherwise.
_UNKNOWN_S = 6, 20
_ASK_AGAIN_S = 2  # Whether a file is still open.
_RACES_BEFORE_PAUSING = 2  # A second try has only the changed files to copy.
_MOST_PAUSED = 0.015  # Of the command's time.


@dataclass(frozen=True)
class Save:
    snapshot: Snapshot
    last: Write
    verdict: Verdict
    anchor: Write
    rounds: list[list[File]]


class Watch:
    def __init__(
        self,
        root: str,
        ranks: Ranks,
        listen: Callable[[], object],
        quiet: timedelta,
        restored: Listing,
    ) -> None:
        """`listen` brings `shape` up to date."""
        self.shape = Shape(len(ranks), restored.announces)
        sizes = {
            (rank, name): file.size_bytes
            for rank in range(len(ranks))
            for name, file in restored.of_rank(rank).files.items()
        }
        self.shape.recall(restored.rounds, sizes)
        self.candidate: Save | None = None  # Copied, and not yet proved whole.
        self.left_out: list[str] = []
        self._trains_since = self._reported_at = 0.0
        self._root, self._ranks, self._listen = root, ranks, listen
        self._per_host = {name for own in restored.own.values() for name in own.files}
        is_usual = quiet == Checkpointing().quiet
        self._unknown_s = _UNKNOWN_S if is_usual else (quiet.total_seconds(),) * 2
        self._probation_s = min(_PROBATION_S, quiet.total_seconds())
        # At the last copy. The write's time is kept apart, since reopening its file changes that.
        self._copied: tuple[Write, Verdict, float] | None = None
        self._refusal: str | None = None  # Of what was last copied.
        self._races = self._copied_changes = 0
        self._asked_at = self._may_pause_at = 0.0

    @property
    def is_racing(self) -> bool:
        return self._races >= _RACES_BEFORE_PAUSING

    @property
    def has_news(self) -> bool:
        """Whether something has been written since the last copy."""
        last = self.shape.last
        return bool(last and self._copied != (last, self.shape.verdict, last.at))

    @property
    def objection(self) -> str | None:
        if blocking := self.shape.blocking:
            return f"{min(blocking)[1]} is open; if no resume needs it, add it to checkpoint.ignore"
        return self.shape.objection or (None if self.has_news else self._refusal)

    @property
    def is_settled(self) -> bool:
        """Whether no save is under way."""
        shape = self.shape
        is_whole = shape.verdict is not Verdict.TORN and self._has_rested(shape.verdict, 0)
        return not shape.blocking and (is_whole or not shape.changes)

    def look(self, stored: Set[str], urgent: bool = False) -> None:
        """Makes a candidate of what may be a new whole save."""
        shape, now = self.shape, time.time()
        if shape.blocking and now - max(self._asked_at, shape.changed_at) > _ASK_AGAIN_S:
            self.ask_what_is_open()
        pauses = self.is_racing or urgent
        if not self._is_worth_copying() or (pauses and not urgent and now < self._may_pause_at):
            return
        with self.paused() if pauses else nullcontext():
            self._listen()
            if self._is_worth_copying():
                self._copy(stored)

    def proved(self) -> Save | None:
        """The candidate, once the next save has begun or this one has rested."""
        save, shape = self.candidate, self.shape
        if save is None:
            return None
        is_last = save.last is shape.last and self._copied and save.last.at == self._copied[2]
        has_rested = is_last and self._has_rested(save.verdict, self._probation_s)
        if save.verdict is Verdict.ANNOUNCED or has_rested or shape.has_ended_with(save.last):
            self.candidate = None
            return save
        return None

    def finish(self, stored: Set[str], is_trusted: bool, has_ended: bool) -> Save | None:
        """The last save, after a clean exit.

        If `is_trusted`, the folder counts as whole, unless the command announces its saves.
        """
        self._listen()
        self.ask_what_is_open()
        shape, earlier = self.shape, self.candidate
        is_trusted &= not shape.announcements
        is_whole = is_trusted or (
            shape.verdict is not Verdict.TORN and (has_ended or self.is_settled)
        )
        is_taken = self._copied_changes == shape.changes and not (earlier or self._refusal)
        if shape.last and is_whole and not (shape.blocking or is_taken):
            self._copy(stored, is_trusted)
        save, self.candidate = self.candidate, None
        is_sound = save and (save is not earlier or save.verdict is not Verdict.UNKNOWN)
        return save if is_sound else None

    def count_logs(self) -> None:
        """Counts logs as a save, if the folder has nothing else."""
        if self.shape.last:
            return
        for rank, names in enumerate(self._ranks.broadcast(Rank.names, self._root)):
            for name in names:
                self.shape.note(Change(self._root, "written", name, 0, time.time(), rank))

    def note_report(self, at: float) -> None:
        self._trains_since, self._reported_at = self._trains_since or at, max(self._reported_at, at)

    def try_again(self) -> None:
        self._copied, self._copied_changes = None, 0

    def ask_what_is_open(self) -> None:
        found, self._asked_at = self._ranks.broadcast(Rank.open_files, self._root), time.time()
        files = {(rank, name): how for rank, its in enumerate(found) for name, how in its.items()}
        self.shape.note_open(files, self._asked_at)

    @contextmanager
    def paused(self) -> Iterator[None]:
        started = time.time()
        self._ranks.broadcast(Rank.pause)
        try:
            yield
        finally:
            self._ranks.broadcast(Rank.resume)
            self._may_pause_at = started + (time.time() - started) / _MOST_PAUSED

    def _is_worth_copying(self) -> bool:
        shape = self.shape
        if shape.blocking or time.time() < shape.resting_until or not self.has_news:
            return False
        if shape.verdict is Verdict.UNKNOWN and self.candidate:
            # More likely it is the next save's temporary file, than that the candidate was torn.
            return self.candidate.verdict is Verdict.UNKNOWN or self.is_settled
        return shape.verdict is not Verdict.TORN

    def _has_rested(self, verdict: Verdict, least_s: float) -> bool:
        shape, now = self.shape, time.time()
        if verdict is not Verdict.UNKNOWN:
            return bool(shape.last and now - shape.last.at >= least_s)
        if_trained_s, otherwise_s = self._unknown_s
        wait_s = if_trained_s if self._reported_at > shape.changed_at else otherwise_s
        return not shape.blocking and now - shape.changed_at >= wait_s

    def _copy(self, stored: Set[str], is_trusted: bool = False) -> None:
        shape, changes = self.shape, self.shape.changes
        self.ask_what_is_open()
        if shape.blocking:
            return
        ranks, lasting = range(len(self._ranks)), shape.lasting
        orders = [(self._root, stored, {n for r, n in lasting if r == rank}) for rank in ranks]
        copies = list(filter(None, self._ranks.scatter(Rank.copy, orders)))
        self._listen()
        if len(copies) < len(ranks) or shape.changes != changes:
            self._races += 1
            return
        last, snapshot = shape.last, Snapshot(copies, self._per_host)
        assert last
        self._races, self._copied = 0, (last, shape.verdict, last.at)
        self._copied_changes = changes
        self.left_out = [name for copy in copies for name in copy.contents.left_out]
        self._refusal = self._fault_in(snapshot, is_trusted or shape.verdict is Verdict.ANNOUNCED)
        if not self._refusal and (anchor := shape.anchor(snapshot.sizes, self._trains_since)):
            self.candidate = Save(snapshot, last, shape.verdict, anchor, shape.rounds)

    def _fault_in(self, snapshot: Snapshot, is_trusted: bool) -> str | None:
        """A writer that dies closes its file, just as one that has finished does."""
        written = set(self.shape.rounds[-1])
        archives = {
            (rank, name): has_end
            for rank, copy in enumerate(snapshot.copies)
            for name, has_end in copy.archives.items()
        }
        if cut := [file for file, has_end in archives.items() if file in written and not has_end]:
            return f"{cut[0][1]} is a zip file without its end"
        shrunk = [] if is_trusted else self.shape.shrunk(snapshot.sizes)
        if cut := [file for file in shrunk if file not in archives]:
            return f"{cut[0][1]} is much smaller than in the save before"
        return None
