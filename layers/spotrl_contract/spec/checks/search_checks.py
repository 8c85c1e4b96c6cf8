"""What can be wrong with a search, beyond its own keys."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from spotrl_contract.errors import RefusedError
from spotrl_contract.spec import search_plan
from spotrl_contract.spec.overrides import resolved
from spotrl_contract.spec.parse.document import Fault
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.spec.schema.search import MOST_TRIALS, Distribution, Search
from spotrl_contract.spec.schema.sections import COUNTABLE

Values = dict[str, Any]
Vary = Callable[[Spec, Values], tuple[Spec, list[str]]]  # Gives a trial's spec, and its warnings.

_COMPANIONS = 8  # A value may need others beside it, as a minibatch needs a batch.
_SAMPLE = 40
_SHARED = (
    "aliases", "baselines", "checkpoint.best_by", "config.seed", "deadline",
    "evaluation.env_config", "export", "extends",
    "hyperparameters.rl.training.config.seed", "hyperparameters.rl.training.stop", "inputs",
    "limits.dollars", "limits.instance_hours", "name", "prices", "requirements", "search",
    "secrets", "seed", "source", "stop", "tags", "warm_start",
)  # fmt: skip


def faults(spec: Spec, search: Search, vary: Vary) -> Iterator[Fault]:
    if isinstance(spec.seed, list):
        yield ("seed",), "a search takes one seed; search.seeds says how often finalists repeat"
    if spec.deadline:
        yield ("deadline",), "is for one run; bound a search with limits.instance_hours"
    if not (spec.stop and spec.stop.is_countable):  # A bad trial would never end.
        yield ("stop",), f"a search needs one of {', '.join(COUNTABLE)} here"
        return
    yield from _budget_faults(search)
    known, companions = vary(spec, {})[1], _companions(search)
    for key, distribution in search.space.items():
        if why := _clash(spec, search, key):
            yield ("search", "space", key), why
            continue
        for value in _extremes(distribution):
            tries = (
                _problem(spec, companion | {key: value}, vary, known) for companion in companions
            )
            if (alone := next(tries)) and all(tries):
                yield ("search", "space", key), alone.removeprefix(f"{key}: ")
                break


def idle(spec: Spec, search: Search, vary: Vary) -> Iterator[Fault]:
    """Values that are valid alone may not go together."""
    sample, refused = _first_trials(search, _SAMPLE), []
    for values in sample:
        try:
            vary(spec, values)
        except RefusedError as refusal:
            refused.append(refusal.problems[0])
    if refused:
        share = f"about {len(refused) / len(sample):.0%} of its trials"
        yield ("search", "space"), f"{share} cannot run, and will be ranked last: {refused[0]}"


def variants(spec: Spec, search: Search, vary: Vary) -> Iterator[Spec]:
    """Trials' specs that between them have every listed value and every bound."""
    companions = _companions(search)
    for key, distribution in search.space.items():
        for value in _extremes(distribution):
            for companion in companions:
                with suppress(RefusedError):
                    yield vary(spec, companion | {key: value})[0]
                    break


def _clash(spec: Spec, search: Search, key: str) -> str | None:
    def overlaps(other: str) -> bool:
        short, long = sorted(f"{resolved(name, spec.aliases)}." for name in (key, other))
        return long.startswith(short)

    if shared := next(filter(overlaps, _SHARED), None):
        return f"cannot be searched, since the search decides {shared} for all of its trials"
    twin = next((other for other in search.space if other != key and overlaps(other)), None)
    return twin and f"sets what {twin} sets; keep one"


def _budget_faults(search: Search) -> Iterator[Fault]:
    trials = search_plan.new_trials(search, most=MOST_TRIALS + 1)
    least = max(search.grid_size, search_plan.finalists(search))
    if search.finalists is None and not search_plan.finalists(search) and search.seeds > 2:
        yield ("search", "seeds"), f"a finalist on so many needs a budget of {search.seeds + 2}"
    elif trials > MOST_TRIALS:
        most = search_plan.cost(search, search_plan.counts(search, MOST_TRIALS))
        yield ("search", "budget"), f"makes more than {MOST_TRIALS:,} trials, which take {most:g}"
    elif search.budget and trials < least:
        needed = search_plan.cost(search, search_plan.counts(search, least))
        why = f"must be at least {needed:g}, for {least} trials and their fresh seeds"
        yield ("search", "budget"), why
    elif trials < least:
        yield ("search", "trials"), f"must be at least the grid's {least}"


def _first_trials(search: Search, count: int) -> list[Values]:
    drawn = itertools.islice(search_plan.proposals(search, seed=0), count)
    return [search.values(draws) for draws in drawn]


def _companions(search: Search) -> list[Values]:
    return [{}, *_first_trials(search, _COMPANIONS)]


def _extremes(distribution: Distribution) -> list[Any]:
    """The listed values, or both bounds and a fraction between them, which a count refuses."""
    low, high = distribution.draw(0), distribution.draw(1)
    fraction = [] if distribution.randint else [low + min(0.5, (high - low) / 2)]
    return distribution.listed or [low, high, *fraction]


def _problem(spec: Spec, values: Values, vary: Vary, known: list[str]) -> str | None:
    """A new warning counts too: every trial of a setting with no effect would be wasted."""
    try:
        warnings = vary(spec, values)[1]
    except RefusedError as refusal:
        return refusal.problems[0]
    return next((text for text in warnings if text not in known), None)
