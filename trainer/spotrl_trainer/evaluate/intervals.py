"""Whether a difference is more than luck."""

import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import Literal, NamedTuple

LEVEL = 0.05
# With fewer, equal policies can win every episode or every seed more often than one time in twenty.
LEAST_PAIRS, LEAST_SEEDS = 6, 3


class Difference(NamedTuple):
    mean: float
    interval: tuple[float, float] | None  # None if there is too little to go by.

    def verdict(self, sign: int = 1) -> Literal["better", "worse", "unclear"]:
        """With a `sign` of -1, lower is better."""
        if not self.interval or self.interval[0] <= 0 <= self.interval[1]:
            return "unclear"
        return "better" if sign * self.mean > 0 else "worse"


def paired(ours: Sequence[float], theirs: Sequence[float]) -> Difference:
    """Student's interval. Pairing takes out whatever an episode gives to any policy."""
    differences = [one - other for one, other in zip(ours, theirs, strict=True)]
    mean, count = fmean(differences), len(differences)
    if count < LEAST_PAIRS:
        return Difference(mean, None)
    return _around(mean, variance(differences) / count, count - 1, LEVEL)


def unpaired(ours: Sequence[float], theirs: Sequence[float], tests: int = 1) -> Difference:
    """Welch's interval, widened by Bonferroni's rule for so many `tests` at once."""
    mean = fmean(ours) - fmean(theirs)
    if min(len(ours), len(theirs)) < LEAST_SEEDS:
        return Difference(mean, None)
    shares = [(variance(group) / len(group), len(group) - 1) for group in (ours, theirs)]
    total = sum(share for share, _ in shares)
    dof = 1 / sum((share / total) ** 2 / n for share, n in shares) if total else 1
    return _around(mean, total, dof, LEVEL / tests)


def _around(mean: float, mean_variance: float, dof: float, level: float) -> Difference:
    from scipy.special import stdtrit  # An export has time for it later, but not as it starts.

    margin = float(stdtrit(dof, 1 - level / 2)) * math.sqrt(mean_variance)
    return Difference(mean, (mean - margin, mean + margin))
