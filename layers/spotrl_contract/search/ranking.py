"""Which of a search's trials is best, and how sure that is."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean, stdev, variance

from spotrl_contract.protocol.search import SearchState, Trial

# Student's t for 95%, on both sides, by degrees of freedom. Beyond these a formula is close enough.
_T = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57}


@dataclass(frozen=True)
class Entry:
    """A trial, with its runs on fresh seeds if it is a finalist."""

    trial: Trial
    repeats: list[Trial]

    @property
    def fresh_scores(self) -> list[float]:
        return [repeat.score for repeat in self.repeats if repeat.score is not None]

    @property
    def runs(self) -> list[Trial]:
        return [self.trial, *self.repeats]

    @property
    def best_run(self) -> Trial:
        return max(self.runs, key=lambda run: run.merit)

    @property
    def merit(self) -> tuple[object, ...]:
        """Finalists come first, by all of their seeds. One that failed on a seed is not trusted."""
        if not self.repeats or self.trial.failure or self.trial.score is None:
            return False, self.trial.merit
        failed = sum(bool(repeat.failure) for repeat in self.repeats)
        return True, -failed, fmean([self.trial.score, *self.fresh_scores]), self.trial.merit


def ranked(search_state: SearchState) -> list[Entry]:
    """Best first."""
    repeats = defaultdict[int, list[Trial]](list)
    for trial in search_state.trials:
        if trial.fresh:
            repeats[trial.number].append(trial)
    entries = (Entry(first, repeats[first.number]) for first in search_state.firsts)
    return sorted(entries, key=lambda entry: entry.merit, reverse=True)


def leader(search_state: SearchState) -> Entry | None:
    """The winner or, until there is one, the best so far."""
    entries = ranked(search_state)
    return entries[0] if entries and entries[0].best_run.score is not None else None


def rivals(entries: list[Entry]) -> list[Entry]:
    """The finalists that fresh seeds do not show to be worse than the first, by a pooled t-test."""
    own, others = entries[0].fresh_scores, [entry for entry in entries[1:] if entry.fresh_scores]
    samples = [s for s in (own, *(other.fresh_scores for other in others)) if len(s) > 1]
    if not own or not (freedom := sum(len(sample) - 1 for sample in samples)):
        return others
    pooled = sum(variance(sample) * (len(sample) - 1) for sample in samples) / freedom
    t = _T.get(freedom, 1.96 + 2.9 / freedom)

    def is_worse(theirs: list[float]) -> bool:
        return fmean(own) - fmean(theirs) > t * math.sqrt(pooled * (1 / len(own) + 1 / len(theirs)))

    return [other for other in others if not is_worse(other.fresh_scores)]


def shown(score: float, best_by: str) -> float:
    """A score is negated where lower is better."""
    return -score if best_by.startswith("-") else score


def with_spread(scores: list[float]) -> str:
    mean = f"{fmean(scores):.5g}"
    return f"{mean} (s.d. {stdev(scores):.3g})" if len(scores) > 1 else mean


def verdict(search_state: SearchState, best_by: str) -> str:
    entries, measure = ranked(search_state), best_by.removeprefix("-")
    winner, scores = entries[0].trial, [shown(score, best_by) for score in entries[0].fresh_scores]
    if scores:
        seeds = f"{len(scores)} fresh seeds" if len(scores) > 1 else "1 fresh seed"
        text = f"{measure} {with_spread(scores)} on {seeds}"
    else:
        own = with_spread([shown(winner.score or 0, best_by)])
        text = f"{measure} {own} on the one seed that it was chosen by, which flatters it"
    if failed := sum(bool(repeat.failure) for repeat in entries[0].repeats):
        text += f"; it failed on {failed} of {len(entries[0].repeats)} fresh seeds"
    if close := ", ".join(rival.trial.label for rival in rivals(entries)):
        text += f"; it cannot be told apart from {close}"
    if failed := sum(bool(first.failure) for first in search_state.firsts):
        text += f"; {failed} of {len(entries)} trials failed"
    return f"{winner.label} won, with {text}"
