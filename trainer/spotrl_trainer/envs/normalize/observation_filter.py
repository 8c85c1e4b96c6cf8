"""`observation_filter: MeanStdFilter`: observations scaled by their running mean and deviation."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

CLIP = 10.0
_ROUNDING = 1e-12  # Of the mean. A deviation below it is no variation.


@dataclass(frozen=True)
class RunningMeanStd:
    count: int = 0
    mean: Any = 0.0
    squares: Any = 0.0  # The sum of squared differences from the mean.
    epsilon: float = 0  # Added to the deviation. It is a unit, so only stored filters have one.
    extremes: Any = None  # Of observations: the least and the greatest, where they are known.

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {"epsilon": 1e-6} | saved if saved else {}
        return cls(**fields)

    def __add__(self, other: Self) -> "RunningMeanStd":
        count = self.count + other.count
        shift, weight = other.mean - self.mean, other.count / max(count, 1)
        squares = self.squares + other.squares + shift**2 * self.count * weight
        ours, theirs = self.extremes, other.extremes
        extremes = ours or theirs
        if ours and theirs:
            extremes = np.minimum(ours[0], theirs[0]), np.maximum(ours[1], theirs[1])
        return RunningMeanStd(count, self.mean + shift * weight, squares, self.epsilon, extremes)

    @property
    def deviation(self) -> Any:
        """For an element that has never varied, its magnitude stands in."""
        if self.count < 2:
            return 1.0
        deviation, size = np.sqrt(self.squares / self.count) + self.epsilon, np.abs(self.mean)
        varies = (deviation > _ROUNDING * size) | bool(self.epsilon)
        return np.where(varies, deviation, np.where(size > 0, size, 1))


def standardized(raw: Any, mean: Any, deviation: Any) -> Any:
    return ((raw - mean) / deviation).clip(-CLIP, CLIP).astype(np.float32)


class Filter:
    """A runner's new observations are kept apart from the totals, so each is merged just once."""

    def __init__(self, known: RunningMeanStd = RunningMeanStd(), untouched: int = 0) -> None:
        """The last `untouched` values of a vector, an action mask, pass through."""
        self.known = known
        self.new = RunningMeanStd()
        self._untouched = untouched
        self._scaling: tuple[Any, Any] | None = None  # Until it learns again.

    def __call__(self, observations: Any, learn: bool) -> Any:
        raw = np.asarray(observations, np.float64)
        if learn:
            mean = raw.sum(0) / len(raw)
            self.new += RunningMeanStd(
                len(raw), mean, np.square(raw - mean).sum(0), 0, (raw.min(0), raw.max(0))
            )
        if learn or self._scaling is None:
            self._scaling = self.scaling(raw.shape[1:])
        return standardized(raw, *self._scaling)

    def scaling(self, shape: tuple[int, ...]) -> tuple[Any, Any]:
        moments, zeros = self.known + self.new, np.zeros(shape)
        mean, deviation = zeros + moments.mean, zeros + moments.deviation
        if self._untouched:
            mean[-self._untouched :] = 0
            deviation[-self._untouched :] = 1
        return mean, deviation
