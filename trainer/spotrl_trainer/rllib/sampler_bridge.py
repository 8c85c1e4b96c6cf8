"""RLlib's one local runner. It holds the weights and filters, and has the fleet do the sampling."""

from collections.abc import Callable
from typing import Any

from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from spotrl_trainer import ray_private
from spotrl_trainer.sampling.pool import Fleet


class _FleetRunner:
    _fleet: Fleet | None = None
    config: Any

    @property
    def _rllib(self) -> Any:
        return super()

    def make_env(self) -> None:
        """One environment is enough to learn the spaces from."""
        wanted = self.config.num_envs_per_env_runner
        self.config.num_envs_per_env_runner = 1
        self._rllib.make_env()
        self.config.num_envs_per_env_runner = wanted

    def attach(self, fleet: Fleet, on_episodes: Callable[[list[Any]], None]) -> None:
        self._fleet, self._on_episodes, self._merged = fleet, on_episodes, MetricsLogger(root=False)
        self.num_env_steps_sampled_lifetime: int

    def sample(self, **options: Any) -> list[Any]:
        if self._fleet is None:
            return list(self._rllib.sample(**options))
        steps = self.config.get_rollout_fragment_length() * self.config.num_envs_per_env_runner
        state = self._rllib.get_state()
        pieces = self._fleet.sample(options.pop("num_timesteps", steps), state, **options)
        for connector in ray_private.observation_pipeline(self).connectors:
            name = type(connector).__name__
            if states := [piece.connectors[name] for piece in pieces if name in piece.connectors]:
                connector.set_state(connector.merge_states(states))
        self._merged.aggregate([piece.metrics for piece in pieces])
        self.num_env_steps_sampled_lifetime += sum(piece.steps for piece in pieces)
        episodes = [episode for piece in pieces for episode in piece.episodes]
        self._on_episodes(episodes)
        return episodes

    def get_metrics(self) -> Any:
        return self._merged.reduce() if self._fleet else self._rllib.get_metrics()


class OneAgentRunner(_FleetRunner, SingleAgentEnvRunner):
    pass


class ManyAgentRunner(_FleetRunner, MultiAgentEnvRunner):
    pass
