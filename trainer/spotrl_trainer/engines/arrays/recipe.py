"""All that a worker or an algorithm is made from. It travels to every runner."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gymnasium.spaces import Box

from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.spec.settings.algorithms import PPOSettings, Settings
from spotrl_trainer.engines.arrays.algorithms.base import Algorithm
from spotrl_trainer.engines.arrays.algorithms.ddpg import DDPG
from spotrl_trainer.engines.arrays.algorithms.dqn import DQN
from spotrl_trainer.engines.arrays.algorithms.ppo import PPO
from spotrl_trainer.engines.arrays.algorithms.recurrent_ppo import RecurrentPPO
from spotrl_trainer.engines.arrays.algorithms.sac import SAC
from spotrl_trainer.engines.arrays.fast.ddpg import FastDDPG
from spotrl_trainer.engines.arrays.fast.dense import is_dense
from spotrl_trainer.engines.arrays.fast.dqn import FastDQN
from spotrl_trainer.engines.arrays.fast.ppo import FastPPO
from spotrl_trainer.engines.arrays.fast.sac import FastSAC
from spotrl_trainer.engines.weights import Weights
from spotrl_trainer.envs import making
from spotrl_trainer.envs.spaces.encoding import Encoding

Kind = type[Algorithm[Any]]

ALGORITHMS: dict[str | None, Kind] = {"PPO": PPO, "DQN": DQN, "SAC": SAC, "DDPG": DDPG, "TD3": DDPG}
_FAST: dict[Kind, Kind] = {PPO: FastPPO, DQN: FastDQN, SAC: FastSAC, DDPG: FastDDPG}


@dataclass(frozen=True)
class Recipe:
    spec: Spec
    settings: Settings
    make_env: Callable[[dict[str, Any]], Any]
    encoding: Encoding
    seed_offset: int = 0  # So that a team's networks do not all begin alike.
    vector_size: int | None = None  # As in `Task`.
    may_be_native: bool = False  # Whether a Gymnasium id's vector form may take its place.

    @property
    def kind(self) -> Kind:
        is_recurrent = isinstance(self.settings, PPOSettings) and self.settings.network.use_lstm
        return RecurrentPPO if is_recurrent else ALGORITHMS[self.spec.algorithm]

    @property
    def seed(self) -> int | None:
        return self.spec.seed if isinstance(self.spec.seed, int) else self.settings.seed

    @property
    def filtered(self) -> bool:
        return self.encoding.observations.filtered

    def env(self, runner: int, index: int, vector_size: int = 1) -> Any:
        config = making.Config(copy.deepcopy(self.spec.env_config))
        config.worker_index, config.vector_index, config.num_envs = runner, index, vector_size
        return self.make_env(config)

    @cached_property
    def action_scaling(self) -> tuple[Any, Any] | None:
        """The middle and the half range, if the network acts from -1 to 1."""
        space = self.encoding.actions.space
        if not (self.settings.normalize_actions and isinstance(space, Box) and space.is_bounded()):
            return None
        half_range = (space.high - space.low) / 2
        return space.low + half_range, half_range

    def decode(self, actions: Any) -> Any:
        """From a batch of the network's actions to the environment's."""
        if scaling := self.action_scaling:
            actions = scaling[0] + actions * scaling[1]
        return self.encoding.actions.decode_rows(actions)

    def networks(self, like: Weights | None = None) -> Algorithm[Any]:
        """In plain torch, and not yet ready to learn."""
        return self.kind(self.settings, self.encoding, like)

    def build(self, device: str, like: Weights | None = None) -> Algorithm[Any]:
        algorithm = self.networks(like)
        if is_dense(algorithm):
            algorithm = _FAST[self.kind](self.settings, self.encoding, like)
        return algorithm.to(device).prepare()
