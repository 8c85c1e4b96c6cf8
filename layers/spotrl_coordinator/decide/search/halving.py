"""Which trials of a search train next: successive halving, and then finalists on fresh seeds.

A trial trains to its rung and ends there, so one that waits for its rivals bills nothing. Only when
all have arrived do the best go on. What is decided thus depends on scores, and never on timing.
"""

import itertools
import math
from collections.abc import Callable

from spotrl_contract.protocol.search import SearchState, Trial
from spotrl_contract.spec import search_plan as plan
from spotrl_contract.spec.schema.search import Search
from spotrl_contract.spec.search_plan import ROUNDING, WHOLE


class Halving:
    """It changes the `search_state` that it is given."""

    def __init__(
        self, search: Search, search_state: SearchState, seed: int, tell: Callable[[str], None]
    ) -> None:
        self._search = search
        self._standing = search_state
        self._seed = seed
        self._tell = tell
        self._rungs = plan.rungs(search)

    def next_trials(self, parallel: int) -> list[Trial]:
        """If there are none, and none is going, the search has its winner."""
        while True:
            chosen = self._affordable(parallel)
            if chosen or self._standing.going:
                return chosen
            self._drop_unaffordable()
            if not (self._promote() or self._begin_round() or self._repeat_finalists()):
                return []

    def _waiting(self) -> list[Trial]:
        return _best([trial for trial in self._standing.trials if trial.is_due and not trial.wish])

    def _affordable(self, parallel: int) -> list[Trial]:
        going = self._standing.going
        chosen: list[Trial] = []
        for trial in self._waiting()[: max(parallel - len(going), 0)]:
            if not self._can_pay([*going, *chosen, trial]):
                break
            chosen.append(trial)
        return chosen

    def _can_pay(self, going: list[Trial]) -> bool:
        """A trial may overshoot its rung, and at worst finish.

        Those that are going count at their worst, so a trial starts beside them only if it would
        after them, and otherwise waits. `parallel` thus never changes which trials train.
        """
        search, search_state = self._search, self._standing
        left = (search.budget or math.inf) - search_state.spent + ROUNDING
        worst = sum(1 - trial.spent for trial in going)
        if search_state.rung < len(self._rungs):
            to_finish = 1 - self._rungs[search_state.rung] / WHOLE
            worst += plan.fresh_trainings(search) + max(plan.finalists(search) - 1, 0) * to_finish
        return worst <= left

    def _drop_unaffordable(self) -> None:
        if waiting := self._waiting():
            self._tell(f"trials have overshot their rungs, so {len(waiting)} fewer go on")
            for each in waiting:
                each.goal = each.reached
            self._standing.trials = [trial for trial in self._standing.trials if trial.order]

    def _promote(self) -> bool:
        search_state = self._standing
        if search_state.rung + 1 >= len(search_state.counts):
            return False
        rivals = [first for first in search_state.firsts if first.number >= search_state.first]
        arrived = [
            t for t in rivals if t.reached == self._rungs[search_state.rung] and not t.failure
        ]
        search_state.rung += 1
        goal = self._rungs[search_state.rung]
        promoted = _best(arrived)[: search_state.counts[search_state.rung]]
        for each in promoted:
            each.goal = goal
        if arrived:
            self._tell(f"{len(promoted)} of {len(arrived)} trials go on to {goal / WHOLE:.0%}")
        return True

    def _begin_round(self) -> bool:
        search, search_state, tried = self._search, self._standing, len(self._standing.firsts)
        if search_state.planned_for == [search.budget, search.trials]:
            return False
        search_state.planned_for = [search.budget, search.trials]
        if not (count := plan.new_trials(search, tried, search_state.spent)):
            return False
        search_state.first, search_state.counts, search_state.rung = (
            tried + 1,
            plan.counts(search, count),
            0,
        )
        drawn = itertools.islice(plan.proposals(search, self._seed), tried, tried + count)
        search_state.trials += [
            Trial(number=number, draws=draws, goal=self._rungs[0])
            for number, draws in enumerate(drawn, search_state.first)
        ]
        self._tell(f"{count} trials train to {self._rungs[0] / WHOLE:.0%} of a whole training")
        return True

    def _repeat_finalists(self) -> bool:
        search, search_state = self._search, self._standing
        if search_state.rung == len(self._rungs):
            return False
        search_state.rung = len(self._rungs)
        scored = [
            first for first in search_state.firsts if first.score is not None and not first.failure
        ]
        repeated = {trial.number for trial in search_state.trials if trial.fresh}
        new = [t for t in _best(scored)[: plan.finalists(search)] if t.number not in repeated]
        search_state.trials += [
            Trial(number=each.number, fresh=fresh, draws=each.draws, goal=WHOLE)
            for each in new
            for fresh in range(1, search.seeds + 1)
        ]
        if new:
            self._tell(f"fresh seeds for {', '.join(each.label for each in new)}")
        return True


def _best(trials: list[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda each: each.merit, reverse=True)
