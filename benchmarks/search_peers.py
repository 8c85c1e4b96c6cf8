"""The usual ways to search, replayed on a table. Each returns the configuration that it chooses."""

from dataclasses import dataclass

import numpy as np
import optuna
from numpy.typing import NDArray

from spotrl_contract.spec.search_plan import WHOLE

BUDGET = 30  # In whole trainings.

_ASHA_RUNGS = (1, 4)  # In tenths.
_ASHA_ONE_IN = 4


@dataclass(frozen=True)
class Seen:
    """The part of a table that a search may look at."""

    curves: NDArray[np.float64]  # By configuration, seed and tenth.
    places: NDArray[np.float64]
    random: np.random.Generator

    def curve(self, configuration: int, fresh: int = 0) -> list[float]:
        return list(map(float, self.curves[configuration, fresh]))


def random_search(seen: Seen) -> int:
    tried = map(int, seen.random.permutation(len(seen.curves))[:BUDGET])
    return max(tried, key=lambda configuration: seen.curve(configuration)[-1])


def asha(seen: Seen) -> int:
    """As Tune's scheduler: a trial stops if it is below the best quarter of those before it."""
    left, finals = BUDGET * WHOLE, {}
    at_rung: dict[int, list[float]] = {rung: [] for rung in _ASHA_RUNGS}
    for configuration in map(int, seen.random.permutation(len(seen.curves))):
        curve, reached = seen.curve(configuration), WHOLE
        for rung, earlier in at_rung.items():
            cutoff = np.percentile(earlier, 100 - 100 / _ASHA_ONE_IN) if earlier else -np.inf
            earlier.append(curve[rung - 1])
            if curve[rung - 1] < cutoff:
                reached = rung
                break
        if (left := left - reached) < 0:
            break
        if reached == WHOLE:
            finals[configuration] = curve[-1]
    return max(finals, key=finals.__getitem__)


def tpe(seen: Seen) -> int:
    """Optuna's defaults. What it proposes stands for the nearest configuration not yet tried."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=int(seen.random.integers(2**31)))
    study = optuna.create_study(direction="maximize", sampler=sampler)
    left, untried, finals = BUDGET * WHOLE, list(range(len(seen.curves))), {}
    while left > 0 and untried:
        trial = study.ask()
        wanted = [trial.suggest_float(str(n), 0, 1) for n in range(seen.places.shape[1])]
        chosen = untried.pop(int(np.square(seen.places[untried] - wanted).sum(axis=1).argmin()))
        for tenth, score in enumerate(seen.curve(chosen), 1):
            trial.report(score, tenth)
            left -= 1
            if tenth < WHOLE and (left == 0 or trial.should_prune()):
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, score)
            finals[chosen] = score
    return max(finals, key=finals.__getitem__)
