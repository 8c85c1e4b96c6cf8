"""What a resume may change in a search."""

import itertools
import math
import re
from collections.abc import Iterator

from spotrl_contract.protocol.record import Record
from spotrl_contract.protocol.search import SearchState
from spotrl_contract.spec import search_plan
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.spec.schema.search import MOST_TRIALS, Search
from spotrl_coordinator.decide.run import changes

_FREE = re.compile(
    r"search\.(budget|trials|parallel)|(export|limits|prices|tags)\..*"
    r"|(primary|secondary\.\d+)\.(?!image).*"
)
_OF_THE_PLAN = re.compile(r"seed|(search|stop)\..*")


def may_be_mended(record: Record) -> bool:
    """It failed before there was anything to rank."""
    return bool(record.search and record.state == "failed" and not record.search.has_scores)


def misfits(record: Record, spec: Spec, images: dict[str, str]) -> Iterator[str]:
    search_state, before, search = record.search, record.spec.search, spec.search
    if search_state is None or before is None or search is None:
        if search_state or search:
            yield "search: a run and a search cannot become each other; submit the spec anew"
        return
    for key in changes.values(record, spec, images):
        if not _FREE.fullmatch(key) and (_OF_THE_PLAN.fullmatch(key) or not may_be_mended(record)):
            yield f"{key}: cannot change, since trials are ranked together; start a new search"
    if any((getattr(search, k) or 0) < (getattr(before, k) or 0) for k in ("budget", "trials")):
        yield "search: its budget or trials can only be raised"
    elif _is_done(record, search_state) and not _adds_trials(search, search_state):
        yield f"{record.name} has tried {len(search_state.firsts)}{_remedy(search, search_state)}"


def _is_done(record: Record, search_state: SearchState) -> bool:
    all_failed = search_state.has_scores and all(trial.failure for trial in search_state.trials)
    return record.state == "succeeded" or all_failed


def _adds_trials(search: Search, search_state: SearchState) -> bool:
    is_raised = search_state.planned_for != [search.budget, search.trials]
    tried, spent = len(search_state.firsts), search_state.spent
    return is_raised and search_plan.new_trials(search, tried, spent, late=search_state.late) > 0


def _remedy(search: Search, search_state: SearchState) -> str:
    if len(search_state.firsts) >= min(search.size, MOST_TRIALS):
        return ", which is all that it can"
    if not search.budget:
        return "; raise search.trials"
    larger = (
        search.model_copy(update={"budget": n}) for n in itertools.count(math.ceil(search.budget))
    )
    least = next(raised.budget for raised in larger if _adds_trials(raised, search_state))
    return f"; raise search.budget to {least}"
