"""Says why a run is not learning, with the evidence and what to try.

Many a task that is learnt well has a constant observation, or a reward that random play never
meets. So such signs are named only while the run shows no gain.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, median
from typing import Any

from spotrl_contract.protocol.file import File
from spotrl_contract.protocol.node_files import MIN_EPISODES, Progress, Reference, Returns
from spotrl_contract.spec.schema.model import RANDOM
from spotrl_contract.text import figure
from spotrl_trainer.envs.results import summarized

Finding = tuple[str, str]  # Its kind, and its text.

_EARLY, _DUE = 0.1, 0.25  # Of the budget: for what random play has shown, and for the curves.
_OPEN_BUDGET_STEPS = 400_000  # Stands for one that cannot be counted.
_WINDOW = 5  # Iterations that a sign must last.
_SIGNIFICANT_Z = 3.5  # High, since the test is repeated after every iteration.
_ALWAYS = 0.99
_CERTAIN_NATS = 0.05
_NARROW_NATS = -1.6  # For each amount: a Gaussian's deviation of a twentieth of the half range.


class Survey(File):
    """What the baselines' play has shown, before anything was learnt."""

    baselines: dict[str, Reference] = {}
    findings: dict[str, str] = {}
    amounts: int = 0  # In an action that has nothing else.


def _z_score(ours: Returns | None, theirs: Returns | None) -> float:
    """By how many standard errors ours is the better mean."""
    if not (ours and theirs) or min(ours.episodes, theirs.episodes) < 2:
        return 0
    error = math.sqrt(sum(own.deviation**2 / (own.episodes - 1) for own in (ours, theirs)))
    return (ours.mean - theirs.mean) / (error or 1e-9 * abs(theirs.mean) or 1e-300)


class Diagnosis:
    def __init__(self, survey: Callable[[], Survey]) -> None:
        """The survey is empty until it has been made."""
        self._survey = survey
        self._learner: deque[dict[str, float]] = deque(maxlen=_WINDOW)
        self._iterations = 0
        self._progress = Progress()
        self._share_done = 0.0
        self._first: Returns | None = None  # Of this head's earliest episodes.
        self._training: Returns | None = None
        self._evaluation: Returns | None = None  # The best so far.
        self._training_then: Returns | None = None  # At the last evaluation.
        self._has_gained = False

    def after_iteration(
        self,
        progress: Progress,
        share_done: float,
        returns: Sequence[float],
        learner: dict[str, Any],
    ) -> None:
        self._progress, self._training = progress, summarized(returns)
        self._share_done = share_done or progress.env_steps / _OPEN_BUDGET_STEPS
        self._iterations += 1
        self._learner.append(learner)
        if not self._first and len(returns) >= MIN_EPISODES:
            self._first = self._training
        # An untrained network's play differs from uniform play, and may be better by chance.
        gains = [_z_score(self._training, known) for known in (self._first, self._random.training)]
        self._has_gained |= progress.iteration > 1 and max(gains) > _SIGNIFICANT_Z

    def after_evaluation(self, returns: Sequence[float]) -> None:
        found, best = summarized(returns), self._evaluation
        if found and (not best or found.mean > best.mean):
            self._evaluation = found
        self._training_then = self._training
        is_better = _z_score(found, self._random.evaluation) > _SIGNIFICANT_Z
        self._has_gained |= is_better and self._progress.iteration > 1

    @property
    def findings(self) -> dict[str, str]:
        is_due = self._share_done >= _EARLY and not self._has_gained
        found = dict(self._survey().findings) if is_due else {}
        if self._progress.episodes:
            found.pop("endless", None)
        if self._share_done >= _DUE and self._iterations >= _WINDOW:
            found |= dict([*self._of_returns(), *self._of_policy(), *self._of_evaluation()])
        return found

    @property
    def _random(self) -> Reference:
        return self._survey().baselines.get(RANDOM, Reference())

    def _recent(self, name: str) -> list[float]:
        """The mean over policies. Nothing, unless every iteration of the window has it."""
        found = (
            [v for k, v in line.items() if k.rpartition("/")[2] == name] for line in self._learner
        )
        values = [fmean(own) for own in found if own]
        return values if len(values) == _WINDOW else []

    def _of_returns(self) -> Iterator[Finding]:
        ours, random, steps = self._training, self._random.training, self._progress.env_steps
        if self._has_gained:
            return
        if not ours and not random and "endless" not in self._survey().findings:
            yield "endless", never_ends(steps)
        if ours and random and min(ours.episodes, random.episodes) >= MIN_EPISODES:
            text = (
                f"no gain over random play: after {steps:,} steps the return is "
                f"{figure(ours.mean)}, and random play's {figure(random.mean)}. Check that the "
                "observation shows what the reward depends on, or train for longer"
            )
            yield "gain", text
        if (explained := self._recent("explained_variance")) and median(explained) < 0.05:
            text = (
                "the critic explains nothing: its explained variance is "
                f"{median(explained):.2f}, so returns cannot be told from the observation. "
                "Add what the reward depends on to it, or take noise that no action changes "
                "out of the reward"
            )
            yield "critic", text

    def _of_policy(self) -> Iterator[Finding]:
        """A policy that ignores what it sees may beat random play, and still be stuck."""
        if min(at_bound := self._recent("at_bound") or [0]) >= _ALWAYS:
            text = (
                f"actions sit at a bound: the policy takes the same extreme action in "
                f"{min(at_bound):.0%} of states. Check that the action space's range is wide "
                "enough, and that the reward charges for going too far"
            )
            yield "bound", text
        amounts, entropy = self._survey().amounts, max(self._recent("entropy") or [math.inf])
        is_stuck = not self._has_gained or min(self._recent("same_action") or [0]) >= _ALWAYS
        floor = _NARROW_NATS * amounts if amounts else _CERTAIN_NATS
        if self._survey().baselines and entropy < floor and is_stuck:
            effect = "takes one action whatever it sees" if self._has_gained else "has not improved"
            text = (
                f"exploration has collapsed: the entropy is {entropy:.2g}, and the policy "
                f"{effect}. Try `adjust: {{exploration: 5, learning_rate: 0.3}}`, or a "
                "`warm_start` from a rule"
            )
            yield "exploration", text

    def _of_evaluation(self) -> Iterator[Finding]:
        """Gains over random play are compared, since the two may be on other data."""
        training, evaluation, random = self._training_then, self._evaluation, self._random
        if not (training and evaluation and random.training and random.evaluation):
            return
        trained = training.mean - random.training.mean
        evaluated = evaluation.mean - random.evaluation.mean
        expected = random.evaluation.model_copy(update={"mean": random.evaluation.mean + trained})
        is_sure = (
            min(_z_score(training, random.training), _z_score(expected, evaluation))
            > _SIGNIFICANT_Z
        )
        if is_sure and evaluated < trained / 3:
            text = (
                "a gap between training and evaluation: the gain over random play is "
                f"{figure(trained)} in training, but at best {figure(evaluated)} in "
                "evaluation. The policy may have learnt its training data by heart, or rely "
                "on exploration's noise; train on more data, and take dates and counters out "
                "of the observation"
            )
            yield "gap", text


def never_ends(steps: int) -> str:
    return (
        f"episodes never end: none did in {steps:,} steps, so there is no return to go by. Return "
        "`truncated` from `step`, or add gymnasium.wrappers:TimeLimit to `env_wrappers`"
    )
