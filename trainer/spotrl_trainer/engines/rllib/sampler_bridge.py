"""RLlib's one local env runner. It holds the weights and filters, and has others sample."""

from collections.abc import Callable
from typing import Any

from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from spotrl_trainer import ray_private
from spotrl_trainer.engines.rllib.env_runners import OneAgentRunner
from spotrl_trainer.engines.rllib.worker import Episodes


class _Bridge:
    _fetch: Callable[..., list[Episodes]] | None = None
    config: Any
    num_env_steps_sampled_lifetime: int

    @property
    def _rllib(self) -> Any:
        return super()

    def make_env(self) -> None:
        """One environment is enough to learn the spaces from."""
        wanted = self.config.num_envs_per_env_runner
        self.config.num_envs_per_env_runner = 1
        self._rllib.make_env()
        self.config.num_envs_per_env_runner = wanted

    def sample_through(self, fetch: Callable[..., list[Episodes]]) -> None:
        """`fetch` takes a policy, a number of steps and RLlib's options."""
        self._fetch = fetch
        self._merged = MetricsLogger(root=False)

    def sample(self, **options: Any) -> list[Any]:
        if self._fetch is None:  # RLlib builds its evaluation's runners from the same class.
            return list(self._rllib.sample(**options))
        steps = self.config.get_rollout_fragment_length() * self.config.num_envs_per_env_runner
        parts = self._fetch(self._rllib.get_state(), options.pop("num_timesteps", steps), **options)
        for connector in ray_private.observation_connectors(self):
            name = type(connector).__name__
            if states := [part.connectors[name] for part in parts if name in part.connectors]:
                connector.set_state(connector.merge_states(states))
        self._merged.aggregate([part.metrics for part in parts])
        chunks = [chunk for part in parts for chunk in part.chunks]
        self.num_env_steps_sampled_lifetime += sum(chunk.env_steps() for chunk in chunks)
        return chunks

    def get_metrics(self) -> Any:
        return self._merged.reduce() if self._fetch else self._rllib.get_metrics()


class OneAgentBridge(_Bridge, OneAgentRunner):
    pass


class ManyAgentBridge(_Bridge, MultiAgentEnvRunner):
    pass
