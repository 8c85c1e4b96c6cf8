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
    """It changes the `state` that it is given."""

    def __init__(
        self, search: Search, state: SearchState, seed: int, note: Callable[[str], None]
    ) -> None:
        self._search = search
        self._state = state
        self._seed = seed
        self._note = note

    @property
    def _rungs(self) -> list[int]:
        return plan.rungs(self._search, self._state.late)

    def next_trials(self, parallel: int) -> list[Trial]:
        """If there are none, and none is going, the search has its winner."""
        while True:
            chosen = self._affordable(parallel)
            if chosen or self._state.going:
                return chosen
            if self._state.pilots:
                self._judge_pilots()
                continue
            self._drop_unaffordable()
            if not (self._promote() or self._begin_round() or self._repeat_finalists()):
                return []

    def _waiting(self) -> list[Trial]:
        trials = self._state.trials[: self._state.pilots or None]
        return _best([trial for trial in trials if trial.is_due and not trial.wish])

    def _judge_pilots(self) -> None:
        """A cut among tied trials would be a lottery, so then it is made later."""
        search, state = self._search, self._state
        scores = [trial.score for trial in state.trials if trial.score is not None]
        state.pilots, state.late = 0, plan.are_tied(scores)
        if not state.late:
            return
        state.counts = plan.counts(search, plan.new_trials(search, late=True), late=True)
        state.trials = state.trials[: state.counts[0]]
        for trial in state.trials:
            trial.goal = trial.goal if trial.failure else self._rungs[0]
        share = f"{self._rungs[0] / WHOLE:.0%}"
        self._note(f"the first trials tied, so {len(state.trials)} train to {share} before any cut")

    def _affordable(self, parallel: int) -> list[Trial]:
        going = self._state.going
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
        search, state = self._search, self._state
        left = (search.budget or math.inf) - state.spent + ROUNDING
        worst = sum(1 - trial.spent for trial in going)
        if state.rung < len(self._rungs):
            to_finish = 1 - self._rungs[state.rung] / WHOLE
            worst += plan.fresh_trainings(search) + max(plan.finalists(search) - 1, 0) * to_finish
        return worst <= left

    def _drop_unaffordable(self) -> None:
        if waiting := self._waiting():
            self._note(f"trials have overshot their rungs, so {len(waiting)} fewer go on")
            for trial in waiting:
                trial.goal = trial.reached
            self._state.trials = [trial for trial in self._state.trials if trial.order]

    def _promote(self) -> bool:
        state = self._state
        if state.rung + 1 >= len(state.counts):
            return False
        rivals = [first for first in state.firsts if first.number >= state.first]
        arrived = [t for t in rivals if t.reached == self._rungs[state.rung] and not t.failure]
        state.rung += 1
        goal = self._rungs[state.rung]
        promoted = _best(arrived)[: state.counts[state.rung]]
        for trial in promoted:
            trial.goal = goal
        if arrived:
            self._note(f"{len(promoted)} of {len(arrived)} trials go on to {goal / WHOLE:.0%}")
        return True

    def _begin_round(self) -> bool:
        search, state, tried = self._search, self._state, len(self._state.firsts)
        if state.planned_for == [search.budget, search.trials]:
            return False
        state.planned_for = [search.budget, search.trials]
        if not (count := plan.new_trials(search, tried, state.spent, late=state.late)):
            return False
        state.first, state.rung = tried + 1, 0
        state.counts = plan.counts(search, count, state.late)
        state.pilots = 0 if tried else plan.pilots(search)
        drawn = itertools.islice(plan.proposals(search, self._seed), tried, tried + count)
        state.trials += [
            Trial(number=number, draws=draws, goal=self._rungs[0])
            for number, draws in enumerate(drawn, state.first)
        ]
        self._note(f"{count} trials train to {self._rungs[0] / WHOLE:.0%} of a whole training")
        return True

    def _repeat_finalists(self) -> bool:
        search, state = self._search, self._state
        if state.rung == len(self._rungs):
            return False
        state.rung = len(self._rungs)
        scored = [first for first in state.firsts if first.score is not None and not first.failure]
        repeated = {trial.number for trial in state.trials if trial.fresh}
        new = [t for t in _best(scored)[: plan.finalists(search)] if t.number not in repeated]
        state.trials += [
            Trial(number=trial.number, fresh=fresh, draws=trial.draws, goal=WHOLE)
            for trial in new
            for fresh in range(1, search.seeds + 1)
        ]
        if new:
            self._note(f"fresh seeds for {', '.join(trial.label for trial in new)}")
        return True


def _best(trials: list[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda trial: trial.merit, reverse=True)
