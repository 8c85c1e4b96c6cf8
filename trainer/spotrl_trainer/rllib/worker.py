"""What each runner does for RLlib's engine: it samples episodes with RLlib's own env runner."""

import math
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from spotrl_trainer.errors import UserError
from spotrl_trainer.rllib import env_runners
from spotrl_trainer.sampling.sampler import Piece, Policy, Result, result_of

_CONNECTORS = "env_to_module_connector"


@dataclass(frozen=True)
class Episodes:
    """A piece's data."""

    chunks: list[Any]
    metrics: dict[str, Any]
    connectors: dict[str, Any]


class EpisodeWorker:
    def __init__(self, config: Any, info_keys: list[str], number: int, seed: int | None) -> None:
        config = config.copy(copy_frozen=False)
        config.seed = seed  # RLlib's own offsets would overlap between runners.
        self._env_runner = env_runners.exploring(config, number)
        self._info_keys = info_keys
        self._returns: dict[str, float] = defaultdict(float)  # Of the episodes under way.

    def sample(self, policy: Policy, steps: int, **options: Any) -> Piece:
        env_runner = self._env_runner
        if env_runner.config.batch_mode == "truncate_episodes":
            options["num_timesteps"] = steps
        env_runner.set_state(policy)
        chunks = env_runner.sample(**options)
        connectors = env_runner.get_state(components=_CONNECTORS)[_CONNECTORS]
        return Piece(
            data=Episodes(chunks, env_runner.get_metrics(), connectors),
            steps=sum(chunk.env_steps() for chunk in chunks),
            results=self._results(chunks),
        )

    def evaluate(self, policy: Policy, episodes: int) -> Iterator[list[Result]]:
        return map(self._results, env_runners.evaluate(self._env_runner.config, policy, episodes))

    def close(self) -> None:
        self._env_runner.stop()

    def _results(self, chunks: list[Any]) -> list[Result]:
        for chunk in chunks:
            self._returns[chunk.id_] += float(chunk.get_return())
            if not math.isfinite(self._returns[chunk.id_]):
                raise UserError(f"it gave a reward of {self._returns[chunk.id_]}")
        return [
            result_of(self._returns.pop(chunk.id_), self._last_info(chunk), self._info_keys)
            for chunk in chunks
            if chunk.is_done
        ]

    def _last_info(self, chunk: Any) -> Mapping[str, Any]:
        agents = chunk.agent_episodes.values() if hasattr(chunk, "agent_episodes") else [chunk]
        return ChainMap(*(agent.get_infos(-1) for agent in agents if self._info_keys))
