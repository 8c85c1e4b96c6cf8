"""The observation filter as a connector.

RLlib's own saves its not-yet-merged counts with its totals. After a restore, every runner reports
those again at every merge, until old statistics swamp new ones.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2

from spotrl_trainer.envs.observation_filter import CLIP, Filter, Moments


class Normalize(ConnectorV2):
    """Its name is a key in checkpoints."""

    def __init__(self, untouched: int = 0, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._untouched = untouched
        self._filter = Filter(untouched=untouched)

    def recompute_output_observation_space(
        self, input_observation_space: Any, input_action_space: Any
    ) -> Any:
        return gym.spaces.Box(-CLIP, CLIP, input_observation_space.shape, np.float32)

    def __call__(self, *, batch: Any, episodes: Any, explore: Any = None, **_: Any) -> Any:
        scaled = self._filter([each.get_observations(-1) for each in episodes], learn=bool(explore))
        for episode, observation in zip(episodes, scaled, strict=True):
            episode.set_observations(at_indices=-1, new_data=observation)
            episode.observation_space = self.observation_space
        return batch

    def scaling(self) -> tuple[Any, Any]:
        return self._filter.scaling(self.input_observation_space.shape)

    def get_state(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {"known": vars(self._filter.known), "new": vars(self._filter.new)}

    def set_state(self, state: dict[str, Any]) -> None:
        self._filter = Filter(Moments(**state["known"]), self._untouched)

    def merge_states(self, states: list[dict[str, Any]]) -> dict[str, Any]:
        total = sum((Moments(**state["new"]) for state in states), self._filter.known)
        return {"known": vars(total)}
