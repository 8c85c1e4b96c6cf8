"""What a search will try, and how it divides its budget. Lengths are tenths of a whole training.

docs/search.md has the replays that these numbers come from.
"""

import bisect
import hashlib
import itertools
import math
from collections.abc import Iterator
from datetime import timedelta

from spotrl_contract.spec.schema.search import MOST_TRIALS, Search
from spotrl_contract.spec.schema.sections import Stop

WHOLE = 10
COUNTABLE = ("env_steps", "episodes", "iterations", "time")
ROUNDING = 1e-6

_RUNGS = [2, 5, WHOLE]
_ONE_IN = [3, 2]  # So few go on from each rung.
_FINALISTS = 3


def rungs(search: Search) -> list[int]:
    return _RUNGS if search.early_stopping else [WHOLE]


def shortened(stop: Stop, tenths: int) -> Stop:
    def part(whole: int | timedelta) -> int | timedelta:
        return (
            whole * tenths / WHOLE if isinstance(whole, timedelta) else -(-whole * tenths // WHOLE)
        )

    rules = {rule: part(whole) for rule in COUNTABLE if (whole := getattr(stop, rule))}
    return stop.model_copy(update=rules)


def finalists(search: Search) -> int:
    """Unless the spec says, as many as take half of the budget, and one if it can be paid for."""
    wanted, each = search.finalists, 1 + search.seeds
    if wanted is None:
        budget = search.budget or math.inf
        wanted = max(int(min(budget / (2 * each), _FINALISTS)), int(budget >= each + 1))
    return int(min(wanted, search.trials or math.inf, search.size))


def fresh_trainings(search: Search) -> int:
    return finalists(search) * search.seeds


def counts(search: Search, trials: int) -> list[int]:
    """How many of these reach each rung."""
    found = [trials]
    for one_in in _ONE_IN[: len(rungs(search)) - 1]:
        found.append(min(max(found[-1] // one_in, finalists(search), 1), found[-1]))
    return found


def cost(search: Search, counts: list[int], first_rung: int = 0) -> float:
    """In whole trainings, from this rung to the last fresh seed."""
    lengths = [end - start for start, end in itertools.pairwise([0, *rungs(search)])]
    tenths = [count * length for count, length in zip(counts, lengths, strict=True)]
    return sum(tenths[first_rung:]) / WHOLE + fresh_trainings(search)


def new_trials(search: Search, tried: int = 0, spent: float = 0, most: int = MOST_TRIALS) -> int:
    room = range(1, int(min(search.trials or most, search.size)) - tried + 1)
    left = (search.budget or math.inf) - spent + ROUNDING
    return bisect.bisect(room, left, key=lambda trials: cost(search, counts(search, trials)))


def planned(search: Search) -> list[int]:
    return counts(search, new_trials(search))


def proposals(search: Search, seed: int) -> Iterator[list[float]]:
    """Every trial's draws. They follow from the seed alone, and a finite space has no repeats."""
    keys, seen = sorted(search.space), set[tuple[float, ...]]()
    grid = {key: range(len(each)) for key in keys if (each := search.space[key].grid_search)}
    cells = itertools.cycle(itertools.product(*grid.values()))
    attempts = itertools.count()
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
