"""All that making a run's environment takes, in a process that knows nothing of engines."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

from spotrl_contract.spec.overrides import merge
from spotrl_contract.spec.parse import scalars
from spotrl_trainer.envs import making
from spotrl_trainer.envs.external.simulator import Settings
from spotrl_trainer.envs.spaces import encoding, versions
from spotrl_trainer.envs.spaces.leaves import MASK
from spotrl_trainer.envs.wrappers import Wrappers


@dataclass(frozen=True)
class EnvSpec:
    name: str
    config: dict[str, Any]
    wrappers: Wrappers
    masked: dict[Any, int]  # By agent: the size of a mask that is added to its observations.
    simulator: Settings | None
    version: int  # Of the encoding.
    episode_limit_s: float
    info_signs: dict[str, int]
    is_game: bool

    @classmethod
    def of_card(cls, card: dict[str, Any]) -> Self:
        """As the model was tested."""
        added = (policy for policy in card["policies"] if policy.get("mask_is_added"))
        return cls(
            name=card["env"],
            config=scalars.untagged(card.get("test_env_config", card["env_config"])),
            wrappers=scalars.untagged(card.get("env_wrappers", [])),
            masked={agent: p["inputs"][MASK]["shape"][0] for p in added for agent in p["agents"]},
            simulator=Settings(**card["simulator"]) if "simulator" in card else None,
            version=card.get(encoding.KEY, versions.FIRST),
            episode_limit_s=card.get("episode_limit_s", 300),
            info_signs=card.get("info_signs", {}),
            is_game=card.get("self_play", False),
        )

    def changed(self, env_config: dict[str, Any]) -> Self:
        return replace(self, config=merge(self.config, env_config))

    def make(self, index: int = 0) -> Any:
        config = making.Config(copy.deepcopy(self.config))
        config.worker_index, config.vector_index = 1, index
        return making.make(
            self.name, config, self.wrappers, self.masked, self.simulator, version=self.version
        )
