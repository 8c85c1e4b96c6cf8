"""The observation filter as a connector.

RLlib's own saves its not-yet-merged counts with its totals. After a restore, every runner reports
those again at every merge, until old statistics swamp new ones.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.utils import force_list

from spotrl_trainer import ray_private
from spotrl_trainer.envs.normalize.observation_filter import CLIP, Filter, RunningMeanStd
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.errors import UserError


class Normalize(ConnectorV2):
    """Its name is a key in checkpoints."""

    def __init__(self, untouched: int = 0, keeps_raw: bool = False, **arguments: Any) -> None:
        """Episodes that go into a replay buffer keep their raw observations."""
        super().__init__(**arguments)
        self._keeps_raw = keeps_raw
        self._untouched = untouched
        self._filter = Filter(untouched=untouched)

    def recompute_output_observation_space(
        self, input_observation_space: Any, input_action_space: Any
    ) -> Any:
        return gym.spaces.Box(-CLIP, CLIP, input_observation_space.shape, np.float32)

    def __call__(self, *, batch: Any, episodes: Any, explore: Any = None, **_: Any) -> Any:
        scaled = self._filter(
            [episode.get_observations(-1) for episode in episodes], learn=bool(explore)
        )
        for episode, observation in zip(episodes, scaled, strict=True):
            if self._keeps_raw:
                self.add_batch_item(batch, Columns.OBS, observation, episode)
            else:
                episode.set_observations(at_indices=-1, new_data=observation)
                episode.observation_space = self.observation_space
        return batch

    def scaling(self) -> tuple[Any, Any]:
        return self._filter.scaling(self.input_observation_space.shape)

    def get_state(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {"known": vars(self._filter.known), "new": vars(self._filter.new)}

    def set_state(self, state: dict[str, Any]) -> None:
        self._filter = Filter(RunningMeanStd.restored(state["known"]), self._untouched)

    def merge_states(self, states: list[dict[str, Any]]) -> dict[str, Any]:
        total = sum((RunningMeanStd(**state["new"]) for state in states), self._filter.known)
        return {"known": vars(total)}


class NormalizeEach(ConnectorV2):
    """A filter for each policy of several. Its name is a key in checkpoints."""

    def __init__(
        self, encodings: dict[str, Encoding], policy_of: dict[Any, str], keeps_raw: bool
    ) -> None:
        self._policy_of = policy_of
        self.by_policy = {
            policy: Normalize(
                encoding.observations.mask_size,
                keeps_raw,
                input_observation_space=encoding.observations.space,
                input_action_space=encoding.actions.space,
            )
            for policy, encoding in encodings.items()
        }
        super().__init__()

    def recompute_output_observation_space(self, *_: Any, **__: Any) -> Any:
        by_agent = {a: self.by_policy[p].observation_space for a, p in self._policy_of.items()}
        return gym.spaces.Dict(by_agent)

    def __call__(self, *, batch: Any, episodes: Any, explore: Any = None, **_: Any) -> Any:
        for episode in self.single_agent_episode_iterator(episodes, agents_that_stepped_only=True):
            own = self.by_policy[self._policy_of[episode.agent_id]]
            own(batch=batch, episodes=[episode], explore=explore)
        return batch

    def get_state(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {policy: own.get_state() for policy, own in self.by_policy.items()}

    def set_state(self, state: dict[str, Any]) -> None:
        for policy, own in self.by_policy.items():
            own.set_state(state[policy])

    def merge_states(self, states: list[dict[str, Any]]) -> dict[str, Any]:
        return {p: own.merge_states([s[p] for s in states]) for p, own in self.by_policy.items()}


def by_policy(env_runner: Any) -> dict[str, Normalize]:
    for connector in ray_private.observation_connectors(env_runner):
        if isinstance(connector, Normalize):
            return {DEFAULT_MODULE_ID: connector}
        if isinstance(connector, NormalizeEach):
            return connector.by_policy
    return {}


def maker(
    name: str, encodings: dict[str, Encoding], policy_of: dict[Any, str], own: Any, keeps_raw: bool
) -> Callable[..., list[Any]]:
    """What RLlib calls for a runner's connectors: the user's `own`, and then the filter."""
    boxes = all(
        isinstance(encoding.observations.space, gym.spaces.Box) for encoding in encodings.values()
    )
    if name != "MeanStdFilter" or not boxes:
        raise UserError(
            "config.observation_filter: must be NoFilter or MeanStdFilter, and the latter needs "
            "networks that take a Box"
        )
    return partial(_connectors, encodings, policy_of, own, keeps_raw)


def _connectors(
    encodings: dict[str, Encoding],
    policy_of: dict[Any, str],
    own: Any,
    keeps_raw: bool,
    *given: Any,
) -> list[Any]:
    first = force_list(own(*given)) if own else []
    if None in policy_of:
        return [*first, Normalize(encodings[policy_of[None]].observations.mask_size, keeps_raw)]
    return [*first, NormalizeEach(encodings, policy_of, keeps_raw)]
