"""Tells that `step-200/shard-0` is the same part of a save as `step-100/shard-0` was."""

import re
from collections import Counter
from dataclasses import dataclass, field

File = tuple[int, str]  # A rank, and a path in its folder.

_NUMBER = re.compile(r"\d+")
_BEFORE_AN_INDEX = re.compile(r"(agent|of|part|proc|process|rank|shard|worker)[._-]?$", re.I)
_JUMP = 10
_ONE_SAVE_S = 20  # A number that still rises after this long counts saves, and not their shards.
_MOST_VALUES = 20_000


@dataclass
class _Number:
    """One place in a name. It is a counter, like a step, or else an index, like a shard's."""

    last: int
    first_at: float
    changed_with: int  # The rank's count of writes.
    is_index: bool  # For certain.
    is_counter: bool = False
    has_crept: bool = False
    earlier: set[int] = field(default_factory=set)


class Parts:
    def __init__(self) -> None:
        self._numbers: dict[File, list[_Number]] = {}  # By a path without its numbers.
        self._writes: Counter[int] = Counter()

    def of(self, file: File) -> File:
        rank, name = file
        steps = zip(name.split("/"), _templates(name), strict=True)
        return rank, "/".join(_masked(step, self._numbers.get((rank, t), [])) for step, t in steps)

    def learn(self, file: File, at: float) -> bool:
        """Returns True if a number has changed its meaning, and so may earlier files' parts."""
        (rank, name), is_news = file, False
        self._writes[rank] += 1
        for step, template in zip(name.split("/"), _templates(name), strict=True):
            if found := list(_NUMBER.finditer(step)):
                is_news |= self._learn((rank, template), found, at)
        return is_news

    def _learn(self, template: File, found: list[re.Match[str]], at: float) -> bool:
        writes, values = self._writes[template[0]], [int(match[0]) for match in found]
        if template not in self._numbers:
            named = (_BEFORE_AN_INDEX.search(match.string[: match.start()]) for match in found)
            pairs = zip(values, named, strict=True)
            self._numbers[template] = [_Number(v, at, writes, bool(n)) for v, n in pairs]
        numbers = self._numbers[template]
        before = [number.is_counter for number in numbers]
        changed = [(n, value) for n, value in zip(numbers, values, strict=True) if value != n.last]
        jumps = any(abs(value - number.last) >= _JUMP for number, value in changed)
        for number, value in changed:
            number.is_index |= value in number.earlier
            is_apart = jumps or writes > number.changed_with + 1
            counts = (is_apart and not number.has_crept) or at - number.first_at > _ONE_SAVE_S
            number.is_counter = (number.is_counter or counts) and not number.is_index
            if len(number.earlier) < _MOST_VALUES:
                number.earlier.add(number.last)
            number.last, number.changed_with, number.has_crept = value, writes, True
        return before != [number.is_counter for number in numbers]


def _templates(name: str) -> list[str]:
    steps = _NUMBER.sub("\0", name).split("/")
    return ["/".join(steps[: n + 1]) for n in range(len(steps))]


def _masked(step: str, numbers: list[_Number]) -> str:
    counters = (number.is_counter for number in numbers)
    return _NUMBER.sub(lambda found: "#" if next(counters, False) else found[0], step)
