"""What a search will try, and how it divides its budget. Lengths are tenths of a whole training.

docs/search.md has the replays that these numbers come from.
"""

import bisect
import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from spotrl_contract.spec.schema.search import ADJUSTMENTS, MOST_TRIALS, Search
from spotrl_contract.spec.schema.sections import COUNTABLE, Stop

WHOLE = 10
ROUNDING = 1e-6

# The rungs at which trials are stopped, each with its reduction factor: one in so many goes on.
_HALVING = {2: 3, 5: 2}
_LATE_HALVING = {6: 5}  # Once the pilots have tied.
_FINALISTS = 3
_LEAST_PILOTS, _MOST_PILOTS = 8, 12
_TIED_SHARE = 0.75


def _halving(search: Search, late: bool) -> dict[int, int]:
    if not search.early_stopping:
        return {}
    return _LATE_HALVING if late else _HALVING


def rungs(search: Search, late: bool = False) -> list[int]:
    return [*_halving(search, late), WHOLE]


def pilots(search: Search) -> int:
    """How many trials go first, to show whether the first rung can tell trials apart."""
    affordable = new_trials(search, late=True)
    has_choice = search.early_stopping and affordable >= max(_LEAST_PILOTS, search.grid_size)
    return min(affordable, _MOST_PILOTS) if has_choice else 0


def are_tied(scores: list[float]) -> bool:
    """As where rewards are sparse, and hardly any trial has met one yet."""
    most = max(Counter(scores).values(), default=0)
    return most > 1 and most >= _TIED_SHARE * len(scores)


def shortened(stop: Stop, tenths: int) -> Stop:
    def part(whole: int | timedelta) -> int | timedelta:
        if isinstance(whole, timedelta):
            return whole * tenths / WHOLE
        return -(-whole * tenths // WHOLE)  # Rounded up.

    rules = {rule: part(whole) for rule in COUNTABLE if (whole := getattr(stop, rule))}
    return stop.model_copy(update=rules)


def finalists(search: Search) -> int:
    """Unless the spec says, as many as take half of the budget, and one if it can be paid for."""
    wanted, trainings = search.finalists, 1 + search.seeds
    if wanted is None:
        budget = search.budget or math.inf
        least = 1 if budget >= trainings + 1 else 0
        wanted = max(int(min(budget / (2 * trainings), _FINALISTS)), least)
    return int(min(wanted, search.trials or math.inf, search.size))


def fresh_trainings(search: Search) -> int:
    return finalists(search) * search.seeds


def counts(search: Search, trials: int, late: bool = False) -> list[int]:
    """How many of these reach each rung."""
    found = [trials]
    for factor in _halving(search, late).values():
        found.append(min(max(found[-1] // factor, finalists(search), 1), found[-1]))
    return found


def cost(search: Search, counts: list[int], late: bool = False) -> float:
    """In whole trainings, with the fresh seeds."""
    lengths = [end - start for start, end in itertools.pairwise([0, *rungs(search, late)])]
    tenths = [count * length for count, length in zip(counts, lengths, strict=True)]
    return sum(tenths) / WHOLE + fresh_trainings(search)


def new_trials(
    search: Search, tried: int = 0, spent: float = 0, most: int = MOST_TRIALS, late: bool = False
) -> int:
    room = range(1, int(min(search.trials or most, search.size)) - tried + 1)
    left = (search.budget or math.inf) - spent + ROUNDING
    return bisect.bisect(room, left, key=lambda n: cost(search, counts(search, n, late), late))


def planned(search: Search) -> list[int]:
    return counts(search, new_trials(search))


def proposals(search: Search, seed: int) -> Iterator[list[float]]:
    """Every trial's draws. They follow from the seed alone, and a finite space has no repeats."""
    keys, seen = sorted(search.space), set[tuple[float, ...]]()
    grid = {key: range(len(axis)) for key in keys if (axis := search.space[key].grid_search)}
    cells = itertools.cycle(itertools.product(*grid.values()))
    attempts = itertools.count()
    if all(ADJUSTMENTS.get(key) == search.space[key] for key in keys):
        yield [1.0] * len(keys)  # The chosen settings themselves come first.
    while len(seen) < search.size:
        cell = dict(zip(grid, next(cells), strict=True))
        for attempt in attempts:
            draws = tuple(
                cell.get(key, search.space[key].draw(_share(seed, attempt, key))) for key in keys
            )
            if draws not in seen or search.size == math.inf:
                break
        seen.add(draws)
        yield list(draws)


def seed_of(seed: int, number: int, fresh: int) -> int:
    """No two runs of a search have the same."""
    return (int(_share(seed) * 2**31) + 1009 * (number + fresh * (MOST_TRIALS + 1))) % 2**31


def _share(*names: object) -> float:
    """Evenly spread from 0 to 1, and the same in every version of Python."""
    return int.from_bytes(hashlib.sha256(repr(names).encode()).digest()[:6]) / 2**48
