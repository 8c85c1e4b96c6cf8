"""Learns which files a command saves together, and so whether its folder is whole just now.

Writes fall into rounds: one ends where a part is written again. A round is complete once it has
the parts that usually came with its own. No clock is needed for that, so a save may pause for as
long as it likes, and the next may follow at once.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain

from spotrl_trainer.command.journal import Change
from spotrl_trainer.command.parts import File, Parts

_REMEMBERED = 3  # Rounds of each part.
_MOST_WRITES = 40_000  # That are kept, to be divided again when a number's meaning is learnt.
_REOPENING_S, _REOPENED_FOR_S = 0.1, 1  # Closed and opened again so soon, it is the same write.
_AFTER_A_REMOVAL_S = 0.05  # A folder goes file by file.
_NEVER_OWED = re.compile(r"(?i).*(best|(?=\d*[a-f])(?=[a-f]*\d)[\da-f]{8}).*")  # Or a hash.


class Verdict(Enum):
    TORN = auto()
    UNKNOWN = auto()  # It has a part that no earlier save had, so more may follow.
    COMPLETE = auto()
    ANNOUNCED = auto()


@dataclass
class Write:
    file: File
    size_bytes: int
    began_at: float  # Of its save, as far as is known.
    at: float
    gap_s: float  # Since the write before.
    serial: int
    is_cut: bool = False  # It, or the save that it is in, may have been cut short.
    is_announced: bool = False
    is_placed: bool = False  # With its folder, by a rename.


class Shape:
    _round: dict[File, Write]  # By part, as is all that `_divide` sets.
    _wanted: set[frozenset[File]]  # What the round's parts expect. Most share one set.

    def __init__(self, ranks: int = 1, announces: bool = False) -> None:
        self.changes = 0
        self.changed_at = 0.0
        self.resting_until = 0.0  # After a removal.
        self.announcements = Counter(dict.fromkeys(range(ranks if announces else 0), 0))
        self._ranks = ranks
        self._parts = Parts()
        self._serial = 0
        self._open: dict[File, tuple[float, int]] = {}  # Since when, and since which round.
        self._appending: set[File] = set()
        self._cut: set[File] = set()
        self._empty: File | None = None  # A numbered folder that is newer than any write.
        self._unannounced: set[int] = set()
        self._first_at: dict[File, float] = {}
        self._divide([])

    def recall(self, rounds: Iterable[Sequence[File]], sizes: Mapping[File, int]) -> None:
        """Replays the rounds of an earlier start."""
        for rank, name in chain(*rounds):
            self.note(Change("", "written", name, sizes.get((rank, name), -1), 0, rank))
        self._end_round()
        self.changes, self._first_at, self._unannounced = 0, {}, set()

    @property
    def rounds(self) -> list[list[File]]:
        recent = [*self._ended, list(self._round.values())][-_REMEMBERED:]
        return [[write.file for write in writes] for writes in recent]

    @property
    def last(self) -> Write | None:
        return next(reversed(self._round.values()), None)

    def has_ended_with(self, write: Write) -> bool:
        return any(writes[-1] is write for writes in reversed(self._ended))

    def note(self, change: Change) -> None:
        file = change.rank, change.name
        if change.kind == "writing":
            self._open.setdefault(file, (change.at, self._count))
            if file in self.lasting:
                return
        elif change.kind == "written":
            self._written(file, change)
        elif change.kind == "closed":
            self._open.pop(file, None)
            if write := self._round.get(self._parts.of(file)):
                write.size_bytes, write.is_cut = change.size_bytes, file in self._cut
        elif change.kind == "made":  # A script would take `step-200/` for its newest save.
            if re.search(r"\d", change.name):
                self._empty = file
        elif change.kind in ("renamed", "removed"):
            self._gone(file, change)
        elif self.last:
            self.last.is_placed |= change.kind == "placed"
            self.last.is_cut |= change.kind == "missed"
        self.changes, self.changed_at = self.changes + 1, change.at

    def note_announcement(self, rank: int) -> None:
        self.announcements[rank] += 1
        self._unannounced.discard(rank)
        self._empty = None
        counts = {self.announcements.get(other, -1) for other in range(self._ranks)}
        if self.last and len(counts) == 1 and not self._unannounced:
            self.last.is_announced = True

    def note_open(self, files: Mapping[File, bool], at: float) -> None:
        """`files` are all that are open, each with whether it is open for appending."""
        self._open = {file: self._open.get(file, (at, self._count)) for file in files}
        self._appending = {file for file, appends in files.items() if appends}

    def note_signal(self, is_under_way: bool) -> None:
        """An exit closes a file whether or not it was finished."""
        self._cut = self.blocking
        if self.last and is_under_way and self.verdict is Verdict.UNKNOWN:
            self.last.is_cut = True

    @property
    def lasting(self) -> set[File]:
        """Open files that are no part of a save, such as a log under any name."""
        return {
            file
            for file, (_, since) in self._open.items()
            if file in self._appending
            or file[1].endswith("progress.json")  # Stable-Baselines3's, or a script's state.
            or self._count - since > 1
            if self._parts.of(file) not in self._latest
        }

    @property
    def blocking(self) -> set[File]:
        return self._open.keys() - self.lasting

    @property
    def objection(self) -> str | None:
        """Why the folder is certainly not whole."""
        if self._empty:
            return f"{self._empty[1]}/ is empty"
        if self.last and self.last.is_announced and not self._unannounced:
            return None
        if self._unannounced & self.announcements.keys():
            return "the command has not touched $SPOTRL_SAVED since its last write"
        if cut := next((write for write in self._round.values() if write.is_cut), None):
            return f"the save was interrupted at {cut.file[1]}"
        owed = next((part for part in self._missing if part not in self._set_up), None)
        return owed and f"{owed[1]} came with the earlier saves, and has not been written again"

    @property
    def verdict(self) -> Verdict:
        """Ignores open files, for which see `blocking`."""
        if not self.last or self.objection:
            return Verdict.TORN
        if self.last.is_announced:
            return Verdict.ANNOUNCED
        is_new = any(
            part not in self._history and part not in self._removed for part in self._round
        )
        is_known = (self.last.is_placed or not is_new) and not any(self._missing)
        return Verdict.COMPLETE if is_known else Verdict.UNKNOWN

    def shrunk(self, sizes: Mapping[File, int]) -> list[File]:
        """Files that are much smaller than before, which suggests that their writer has died."""
        return [
            write.file
            for part, write in self._round.items()
            if write.file in sizes and sizes[write.file] < _least_bytes(self._sizes[part])
        ]

    def anchor(self, files: Iterable[File], trains_since: float) -> Write | None:
        """The last write of the largest file, which dates the policy. Smaller ones may be newer."""
        kept = set(files)
        writes = [write for write in self._latest.values() if write.file in kept and write.at]
        writes = [write for write in writes if write.at > trains_since] or writes
        writes = [write for write in writes if "best" not in write.file[1].lower()] or writes
        largest = max((write.size_bytes for write in writes), default=0)
        large = (write for write in writes if write.size_bytes >= largest / 2)
        return max(large, key=lambda write: write.serial, default=None)

    def first_at(self, write: Write) -> float:
        """When its part was first written in this start."""
        part = self._parts.of(write.file)
        times = (at for file, at in self._first_at.items() if self._parts.of(file) == part)
        return min(times, default=write.at)

    @property
    def _missing(self) -> Iterator[File]:
        return (part for part in chain(*self._wanted) if part not in self._round)

    def _written(self, file: File, change: Change) -> None:
        began_at, last = self._open.pop(file, (change.at, 0))[0], self.last
        is_cut, self.resting_until, self._empty = file in self._cut, 0, None
        self._cut.discard(file)
        self._unannounced.add(file[0])
        if last and last.file == file and last.at and not last.is_announced:
            is_soon = began_at - last.at < _REOPENING_S
            is_reopened = is_soon and change.at - last.began_at < _REOPENED_FOR_S
            if is_reopened and not (is_cut or last.is_cut):
                last.size_bytes, last.at = change.size_bytes, change.at
                return
        if self._parts.learn(file, change.at):
            self._divide([*chain(*self._ended), *self._round.values()])
        self._serial += 1
        gap_s = began_at - last.at if last else 0
        write = Write(file, change.size_bytes, began_at, change.at, gap_s, self._serial, is_cut)
        if (part := self._parts.of(file)) not in self._latest or not self._latest[part].at:
            self._first_at[file] = change.at
        self._place(write)

    def _gone(self, file: File, change: Change) -> None:
        def is_within(other: File) -> bool:
            return other[0] == file[0] and f"{other[1]}/".startswith(f"{file[1]}/")

        self._open = {other: since for other, since in self._open.items() if not is_within(other)}
        if self._empty and is_within(self._empty):
            self._empty = None
        rest_s, part = _AFTER_A_REMOVAL_S, self._parts.of(file)
        if change.kind == "renamed":  # It was temporary.
            self._round = {p: w for p, w in self._round.items() if not is_within(w.file)}
            self._wanted = {self._expected.get(kept, frozenset()) for kept in self._round}
            return
        if part in self._round and self._round[part].file == file:
            # It either tidies up after this save, or makes room for the next: whichever is nearer.
            self._removed.add(part)
            rest_s = max(rest_s, 2 * (change.at - self.changed_at))
        self.resting_until = max(self.resting_until, change.at + rest_s)

    def _divide(self, writes: list[Write]) -> None:
        self._count = 0
        self._ended: deque[list[Write]] = deque(maxlen=200)
        self._round, self._wanted = {}, set()
        self._latest: dict[File, Write] = {}
        self._history: dict[File, tuple[frozenset[File], ...]] = {}
        self._expected: dict[File, frozenset[File]] = {}
        self._sizes: dict[File, deque[int]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))
        self._removed: set[File] = set()
        self._set_up: set[File] = set()  # They came before the first save, and only then.
        for write in writes:
            self._place(write)

    def _place(self, write: Write) -> None:
        part, last = self._parts.of(write.file), self.last
        if last and (last.is_announced or (write.at and not last.at)):
            self._end_round()
        elif part in self._round:
            early = self._early(part, write)
            if not self._history:
                self._set_up = set(list(self._round)[: list(self._round).index(part)])
            self._end_round()
            for moved in early:
                self._place(moved)
        if self.last and part in self._expected.get(self._parts.of(self.last.file), ()):
            write.began_at = min(write.began_at, self.last.began_at)
        self._wanted.add(self._expected.get(part, frozenset()))
        self._round[part] = self._latest[part] = write
        self._set_up.discard(part)

    def _early(self, repeated: File, write: Write) -> list[Write]:
        """Takes the unusual writes off the round's end, if they are nearer to the next one."""
        usual, tail = self._expected.get(repeated), list[File]()
        if usual is not None:
            for part in reversed(self._round):
                if part == repeated or part in usual:
                    break
                tail.insert(0, part)
        is_early = tail and self._round[tail[0]].gap_s > write.gap_s
        return [self._round.pop(part) for part in tail] if is_early else []

    def _end_round(self) -> None:
        if not self._round:
            return
        parts, usual = frozenset(self._round), dict[tuple[frozenset[File], ...], frozenset[File]]()
        for part, write in self._round.items():
            history = self._history[part] = (*self._history.get(part, ()), parts)[-_REMEMBERED:]
            if history not in usual:
                usual[history] = _usual(history)
            self._expected[part] = usual[history]
            if write.size_bytes >= 0:
                self._sizes[part].append(write.size_bytes)
        self._ended.append(list(self._round.values()))
        while len(self._ended) > _REMEMBERED and sum(map(len, self._ended)) > _MOST_WRITES:
            self._ended.popleft()
        self._round, self._wanted, self._removed = {}, set(), set()
        self._count += 1


def _usual(history: tuple[frozenset[File], ...]) -> frozenset[File]:
    often = (part for part, n in Counter(chain(*history)).items() if 2 * n >= len(history))
    return frozenset(part for part in often if not _NEVER_OWED.fullmatch(part[1]))


def _least_bytes(earlier: Sequence[int]) -> float:
    """Compression and numbers written as text make sizes waver."""
    if not earlier:
        return 0
    if list(earlier) != sorted(earlier):
        return 0.75 * min(earlier)
    return earlier[-1] - max(0.02 * earlier[-1], min(0.4 * earlier[-1], 64))
