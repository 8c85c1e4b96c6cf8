"""A search's part of its own record, and of its trials' records."""

import math
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from spotrl_contract.protocol.node_files import Progress
from spotrl_contract.protocol.usage import Usage
from spotrl_contract.spec.schema.sections import Stop
from spotrl_contract.spec.schema.values import Sparse
from spotrl_contract.spec.search_plan import ROUNDING, WHOLE

Command = Literal["train", "stop", "export"]

_SMOOTHED_OVER = 3  # Tenths.


class Trial(BaseModel):
    """One run of a search. A finalist has further ones, on `fresh` seeds."""

    number: int
    fresh: Sparse[int] = 0
    draws: list[int | float]
    goal: int  # The rung that it is to reach, in tenths of a whole training.
    scores: dict[int, float] = {}  # By rung. Once here, a score never changes.
    failure: Sparse[str | None] = None
    # The search's last order to the run, and what it is while the run has not carried it out.
    order: int = 0
    wish: Sparse[Command | None] = None
    trained: float = 0  # The share of a whole training.
    env_steps: int = 0
    interruptions: Sparse[int] = 0
    usage: list[Usage] = []

    @property
    def label(self) -> str:
        return f"trial{self.number}" + (f".fresh{self.fresh}" if self.fresh else "")

    def run(self, search: str) -> str:
        return f"{search}.{self.label}"

    @property
    def reached(self) -> int:
        return max(self.scores, default=0)

    @property
    def score(self) -> float | None:
        return self.scores.get(self.reached)

    @property
    def spent(self) -> float:
        """One that ends early is charged in full, so that the plan holds whatever happens."""
        return max(self.trained, (self.goal if self.failure else self.reached) / WHOLE)

    @property
    def machine_s(self) -> float:
        return sum(usage.machine_s for usage in self.usage)

    @property
    def is_due(self) -> bool:
        return self.goal > self.reached and not self.failure

    @property
    def merit(self) -> tuple[bool, int, float, int, int]:
        score = -math.inf if self.score is None else self.score
        return not self.failure, self.reached, score, -self.number, -self.fresh


class SearchState(BaseModel):
    """Trials come in rounds: one at the submission, and one for each raise of the budget."""

    trials: list[Trial] = []
    planned_for: list[float | None] = []  # The budget and the trials of the spec, at the time.
    first: int = 1  # The number of this round's first trial.
    counts: list[int] = []  # How many of this round's trials are to reach each rung.
    rung: int = 0  # A position in `counts`, or past them once the finalists are chosen.
    pilots: Sparse[int] = 0  # While the others wait for them.
    late: Sparse[bool] = False  # The pilots tied.
    exported: str | None = None  # The run that the model is from.

    @property
    def going(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.wish]

    @property
    def has_scores(self) -> bool:
        return any(trial.scores for trial in self.trials)

    @property
    def firsts(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.fresh]

    @property
    def spent(self) -> float:
        return sum(trial.spent for trial in self.trials)


class Membership(BaseModel):
    """What makes a run a trial."""

    search: str  # The search's id.
    whole: Stop  # The run's own `stop` is its rung.
    goal: int
    order: int = 0  # The last one that it has taken.
    scores: dict[int, float] = {}  # At each tenth. The head saves as soon as it has passed one.
    point: tuple[float, float] | None = None  # The last such save: its tenths, and its score.

    def take(self, progress: Progress, score: float | None) -> None:
        """Interpolates between saves, so that batches that overshoot a tenth give no advantage."""
        tenth, now = tenths(progress, self.whole), WHOLE * progress.share_of(self.whole)
        if score is None:
            return
        if tenth < WHOLE and progress.rule_met(self.whole):
            self.scores = {min(tenth, self.goal): score}  # It must not lose by being quick.
        elif not now or tenth > max(self.scores, default=0):
            before, was = self.point or (0, score)
            for passed in range(max(self.scores, default=0) + 1, tenth + 1):
                share = min((passed - before) / (now - before), 1)
                self.scores[passed] = was + (score - was) * share
            self.point = now, score

    @property
    def score(self) -> float | None:
        """At its rung, however far past that its last iteration went."""
        up_to_goal = {tenth: score for tenth, score in self.scores.items() if tenth <= self.goal}
        return smoothed(up_to_goal)


def tenths(progress: Progress, whole: Stop | None) -> int:
    return min(int(WHOLE * progress.share_of(whole) + ROUNDING), WHOLE)


def smoothed(scores: dict[int, float]) -> float | None:
    """One point of a learning curve is mostly noise."""
    last = [score for tenth, score in scores.items() if tenth > max(scores) - _SMOOTHED_OVER]
    return fmean(last) if last else None
