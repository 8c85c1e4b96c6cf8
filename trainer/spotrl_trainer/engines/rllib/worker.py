"""What each runner does for RLlib's engine: it samples episodes with RLlib's own env runner."""

import copy
from collections import ChainMap, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from spotrl_contract.spec.overrides import merge
from spotrl_contract.spec.schema.model import POLICY_RETURN, Spec
from spotrl_contract.spec.schema.sections import Evaluation
from spotrl_trainer.engines.rllib import curriculum, env_runners
from spotrl_trainer.envs import episode_limit
from spotrl_trainer.envs.normalize import rewards
from spotrl_trainer.envs.normalize.observation_filter import RunningMeanStd
from spotrl_trainer.envs.results import Result, info_numbers
from spotrl_trainer.rollout.sampler import Policy, RolloutFragment

_CONNECTORS = "env_to_module_connector"


@dataclass(frozen=True)
class Episodes:
    """A fragment's data."""

    chunks: list[Any]
    metrics: dict[str, Any]
    connectors: dict[str, Any]
    returns: RunningMeanStd


class EpisodeWorker:
    def __init__(self, config: Any, spec: Spec, number: int, seed: int | None) -> None:
        self._config = config  # A curriculum may change the runner's own.
        config = config.copy(copy_frozen=False)
        config.seed = seed  # RLlib's own offsets would overlap between runners.
        self._env_runner = env_runners.exploring(config, number)
        self._spec = spec
        self._returns = _Returns(spec.info_keys)
        self._rewards = rewards.Rewards(config, config.replays)
        self._last_call = 0

    def sample(self, policy: Policy, steps: int, **options: Any) -> RolloutFragment:
        env_runner = self._env_runner
        if env_runner.config.batch_mode == "truncate_episodes":
            options["num_timesteps"] = steps
        self._last_call = curriculum.repeat(policy[curriculum.KEY], env_runner, self._last_call)
        env_runner.set_state(policy)
        chunks = env_runner.sample(**options)
        connectors = env_runner.get_state(components=_CONNECTORS)[_CONNECTORS]
        results = self._returns.add(chunks)
        known = RunningMeanStd(**policy[rewards.KEY])
        chunks, return_rms = self._with_changed_rewards(chunks, known)
        return RolloutFragment(
            data=Episodes(chunks, env_runner.get_metrics(), connectors, return_rms),
            steps=sum(chunk.env_steps() for chunk in chunks),
            results=results,
        )

    def evaluate(self, policy: Policy, episodes: int) -> Iterator[list[Result]]:
        returns, limit_s = _Returns(self._spec.info_keys), self._spec.limits.episode.total_seconds()
        settings, config = self._spec.evaluation or Evaluation(), self._config.copy(False)
        config.env_config = merge(config.env_config, settings.env_config)
        chunks = env_runners.evaluate(config, policy, episodes, settings.seed, limit_s)
        yield from map(returns.add, chunks)
        yield [{**sums, episode_limit.CUT: 1} for sums in returns.under_way.values()]

    def close(self) -> None:
        self._env_runner.stop()

    def _with_changed_rewards(
        self, chunks: list[Any], known: RunningMeanStd
    ) -> tuple[list[Any], RunningMeanStd]:
        """In copies, since RLlib keeps the chunks, for its own metrics and for callbacks."""
        chunks, episodes = list(map(copy.copy, chunks)), dict[Any, Any]()
        for chunk in chunks:
            if hasattr(chunk, "agent_episodes"):
                chunk.agent_episodes = {a: copy.copy(e) for a, e in chunk.agent_episodes.items()}
            episodes |= {(chunk.id_, agent): episode for agent, episode in by_agent(chunk).items()}
        streams = {
            key: (episode.get_rewards(), np.arange(len(episode)) == len(episode) - episode.is_done)
            for key, episode in episodes.items()
        }
        changed, return_rms = self._rewards.changed(streams, known)
        for key, episode in episodes.items():
            episode.rewards = held = copy.copy(episode.rewards)
            data = [*held.data[: held.lookback], *changed[key]]
            held.data = np.array(data) if episode.is_numpy else data
        return chunks, return_rms


class _Returns:
    """Adds up episodes from their chunks."""

    def __init__(self, info_keys: list[str]) -> None:
        self.under_way: dict[str, Result] = defaultdict(lambda: defaultdict(float))
        self._info_keys = info_keys

    def add(self, chunks: list[Any]) -> list[Result]:
        """The results of those that have ended."""
        for chunk in chunks:
            sums = self.under_way[chunk.id_]
            sums["episode_return"] += float(chunk.get_return())
            for agent, episode in by_agent(chunk).items():
                if agent is not None:
                    sums[POLICY_RETURN + chunk.module_for(agent)] += float(episode.get_return())
        return [self._result(chunk) for chunk in chunks if chunk.is_done]

    def _result(self, chunk: Any) -> Result:
        infos = (episode.get_infos(-1) for episode in by_agent(chunk).values() if self._info_keys)
        return {**self.under_way.pop(chunk.id_), **info_numbers(ChainMap(*infos), self._info_keys)}


def by_agent(chunk: Any) -> dict[Any, Any]:
    return getattr(chunk, "agent_episodes", {None: chunk})
