"""`observation_filter: MeanStdFilter`: observations scaled by their running mean and deviation.

RLlib's own connector saves its not-yet-merged counts with its totals. After a restore, every
runner reports those again at every merge, until old statistics swamp new ones. Here a runner's
new observations are kept apart from the totals, and dropped whenever it is given a state.
"""

from dataclasses import dataclass
from typing import Any, Self

import gymnasium as gym
import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2

CLIP = 10.0


@dataclass(frozen=True)
class Moments:
    count: int = 0
    mean: Any = 0.0
    squares: Any = 0.0  # The sum of squared differences from the mean.

    def __add__(self, other: Self) -> "Moments":
        count = self.count + other.count
        shift, weight = other.mean - self.mean, other.count / max(count, 1)
        squares = self.squares + other.squares + shift**2 * self.count * weight
        return Moments(count, self.mean + shift * weight, squares)

    @property
    def deviation(self) -> Any:
        return np.sqrt(self.squares / self.count) + 1e-6 if self.count > 1 else 1.0


class Normalize(ConnectorV2):
    def __init__(self, untouched: int = 0, **arguments: Any) -> None:
        """The last `untouched` values of a vector, an action mask, pass through."""
        super().__init__(**arguments)
        self._untouched = untouched
        self.known, self._new = Moments(), Moments()

    def recompute_output_observation_space(
        self, input_observation_space: Any, input_action_space: Any
    ) -> Any:
        return gym.spaces.Box(-CLIP, CLIP, input_observation_space.shape, np.float32)

    def __call__(self, *, batch: Any, episodes: Any, explore: Any = None, **_: Any) -> Any:
        raw = np.array([episode.get_observations(-1) for episode in episodes], np.float64)
        if explore:
            self._new += Moments(len(raw), raw.mean(0), raw.var(0) * len(raw))
        mean, deviation = self.scaling()
        scaled = np.clip((raw - mean) / deviation, -CLIP, CLIP).astype(np.float32)
        for episode, observation in zip(episodes, scaled, strict=True):
            episode.set_observations(at_indices=-1, new_data=observation)
            episode.observation_space = self.observation_space
        return batch

    def scaling(self) -> tuple[Any, Any]:
        moments, zeros = self.known + self._new, np.zeros(self.input_observation_space.shape)
        mean, deviation = zeros + moments.mean, zeros + moments.deviation
        if self._untouched:
            mean[-self._untouched :], deviation[-self._untouched :] = 0, 1
        return mean, deviation

    def get_state(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {"known": vars(self.known), "new": vars(self._new)}

    def set_state(self, state: dict[str, Any]) -> None:
        self.known, self._new = Moments(**state["known"]), Moments()

    def merge_states(self, states: list[dict[str, Any]]) -> dict[str, Any]:
        total = sum((Moments(**state["new"]) for state in states), self.known)
        return {"known": vars(total)}
