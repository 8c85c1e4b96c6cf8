"""All that a worker or an algorithm is made from. It travels to every runner."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.spec.settings.algorithms import Settings
from spotrl_trainer.engines.arrays.algorithms.base import Algorithm
from spotrl_trainer.engines.arrays.algorithms.ddpg import DDPG
from spotrl_trainer.engines.arrays.algorithms.dqn import DQN
from spotrl_trainer.engines.arrays.algorithms.ppo import PPO
from spotrl_trainer.engines.arrays.algorithms.sac import SAC
from spotrl_trainer.engines.arrays.fast.ddpg import FastDDPG
from spotrl_trainer.engines.arrays.fast.dense import is_dense
from spotrl_trainer.engines.arrays.fast.dqn import FastDQN
from spotrl_trainer.engines.arrays.fast.ppo import FastPPO
from spotrl_trainer.engines.arrays.fast.sac import FastSAC
from spotrl_trainer.engines.weights import Weights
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

    @property
    def kind(self) -> Kind:
        return ALGORITHMS[self.spec.algorithm]

    @property
    def seed(self) -> int | None:
        return self.spec.seed if isinstance(self.spec.seed, int) else self.settings.seed

    @property
    def filtered(self) -> bool:
        return self.encoding.observations.filtered

    def networks(self, like: Weights | None = None) -> Algorithm[Any]:
        """In plain torch, and not yet ready to learn."""
        return self.kind(self.settings, self.encoding, like)

    def build(self, device: str, like: Weights | None = None) -> Algorithm[Any]:
        algorithm = self.networks(like)
        if is_dense(algorithm):
            algorithm = _FAST[self.kind](self.settings, self.encoding, like)
        return algorithm.to(device).prepare()
