"""What can be wrong with a search, beyond its own keys."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from spotrl_contract.errors import RefusedError
from spotrl_contract.spec import search_plan
from spotrl_contract.spec.document import Fault
from spotrl_contract.spec.model import Spec
from spotrl_contract.spec.search import MOST_TRIALS, Distribution, Search

Values = dict[str, Any]
Vary = Callable[[Spec, Values], tuple[Spec, list[str]]]  # Gives a trial's spec, and its warnings.

_COMPANIONS = 8  # A value may need others beside it, as a minibatch needs a batch.
_SHARED = (
    "aliases", "checkpoint.best_by", "deadline", "extends", "inputs", "limits.instance_hours",
    "name", "requirements", "search", "seed", "source", "warm_start",
)  # fmt: skip


def faults(spec: Spec, search: Search, vary: Vary) -> Iterator[Fault]:
    if isinstance(spec.seed, list):
        yield ("seed",), "a search takes one seed; search.seeds says how often finalists repeat"
    if spec.deadline:
        yield ("deadline",), "is for one run; bound a search with limits.instance_hours"
    if not _is_countable(spec):
        yield ("stop",), f"a search needs one of {', '.join(search_plan.COUNTABLE)} here"
        return
    yield from ((("search", key), why) for key, why in _of_extent(search))
    known, companions = vary(spec, {})[1], _companions(search)
    for key, distribution in search.space.items():
        if f"{spec.aliases.get(key, key)}.".startswith(tuple(f"{each}." for each in _SHARED)):
            yield ("search", "space", key), "is the same for all trials, and cannot be searched"
            continue
        for value in _extremes(distribution):
            tries = (_problem(spec, each | {key: value}, vary, known) for each in companions)
            if (alone := next(tries)) and all(tries):
                yield ("search", "space", key), alone.removeprefix(f"{key}: ")
                break


def variants(spec: Spec, search: Search, vary: Vary) -> Iterator[Spec]:
    """Trials' specs that between them have every listed value and every bound."""
    companions = _companions(search)
    for key, distribution in search.space.items():
        for value in _extremes(distribution):
            for each in companions:
                with suppress(RefusedError):
                    yield vary(spec, each | {key: value})[0]
                    break


def _of_extent(search: Search) -> Iterator[tuple[str, str]]:
    trials = search_plan.new_trials(search, most=MOST_TRIALS + 1)
    least = max(search.grid_size, search_plan.finalists(search))
    if trials > MOST_TRIALS:
        most = search_plan.cost(search, search_plan.counts(search, MOST_TRIALS))
        yield "budget", f"makes more than {MOST_TRIALS:,} trials, which take {most:g}"
    elif search.budget and trials < least:
        needed = search_plan.cost(search, search_plan.counts(search, least))
        yield "budget", f"must be at least {needed:g}, for {least} trials and their fresh seeds"
    elif trials < least:
        yield "trials", f"must be at least the grid's {least}"


def _is_countable(spec: Spec) -> bool:
    """Or a bad trial would never end."""
    return any(getattr(spec.stop, rule, None) for rule in search_plan.COUNTABLE)


def _companions(search: Search) -> list[Values]:
    drawn = itertools.islice(search_plan.proposals(search, seed=0), _COMPANIONS)
    return [{}, *map(search.values, drawn)]


def _extremes(distribution: Distribution) -> list[Any]:
    """And one between them, which shows whether a fraction will do."""
    return distribution.listed or [distribution.draw(share) for share in (0, 1, 0.318309)]


def _problem(spec: Spec, values: Values, vary: Vary, known: list[str]) -> str | None:
    """A setting with no effect is one too: every trial of it would be wasted."""
    try:
        varied, idle = vary(spec, values)
    except RefusedError as refusal:
        return refusal.problems[0]
    endless = [] if _is_countable(varied) else ["leaves no stop rule that can be counted"]
    return next((text for text in [*idle, *endless] if text not in known), None)
