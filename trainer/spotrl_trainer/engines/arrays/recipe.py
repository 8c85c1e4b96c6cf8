"""All that a worker is made from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from spotrl_contract.spec.schema.model import Spec
from spotrl_trainer.engines.arrays.method import Method, Weights
from spotrl_trainer.engines.arrays.ppo import PPO
from spotrl_trainer.envs.spaces.encoding import Encoding


@dataclass(frozen=True)
class Recipe:
    method: type[Method]
    spec: Spec
    config: Any
    make_env: Callable[[dict[str, Any]], Any]
    encoding: Encoding

    @property
    def filtered(self) -> bool:
        return self.encoding.observations.filtered

    @property
    def replays(self) -> bool:
        return self.method is not PPO

    def build(self, device: str, like: Weights | None = None) -> Method:
        return self.method(self.config, self.encoding.observations.mask_size, device, like)
