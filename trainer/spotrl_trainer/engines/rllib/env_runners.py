"""RLlib's own env runners: one that explores, and one that plays as a served model would."""

from collections.abc import Iterator
from typing import Any

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.distribution.torch.torch_distribution import (
    TorchDeterministic,
    TorchSquashedGaussian,
)
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from spotrl_trainer.engines.rllib import side_by_side
from spotrl_trainer.envs import episode_limit, seeding
from spotrl_trainer.envs.encoded import OwnInfos


class SquashedMean(TorchSquashedGaussian):
    """RLlib's own deterministic action leaves out the squashing that SAC trains with."""

    def to_deterministic(self) -> TorchDeterministic:
        return TorchDeterministic(loc=torch.tanh(self.loc))


class OneAgentRunner(SingleAgentEnvRunner):
    def make_env(self) -> None:
        super().make_env()
        self._replaced: Any = self.env  # Once it is collected, it closes the environments.
        self.env: Any = OwnInfos(self.env.env)  # Callbacks count on just one layer.
        vector = self.env.unwrapped
        if self.config.steps_side_by_side and len(getattr(vector, "envs", ())) > 1:
            side_by_side.apply(vector)


def exploring(config: Any, number: int) -> Any:
    kind = MultiAgentEnvRunner if config.is_multi_agent else OneAgentRunner
    return kind(config=config, worker_index=number)


def networks(env_runner: Any) -> dict[str, Any]:
    many = env_runner.config.is_multi_agent
    return (
        dict(sorted(env_runner.module.items())) if many else {DEFAULT_MODULE_ID: env_runner.module}
    )


def greedy(config: Any, state: dict[str, Any], envs: int) -> Any:
    config = config.copy(copy_frozen=False).env_runners(num_envs_per_env_runner=envs)
    config.in_evaluation = True
    config.gym_env_vectorize_mode = "sync"  # An export looks inside the environments.
    config.seed = None  # Seeding is global, and would replay the explorer's random numbers.
    env_runner = exploring(config.env_runners(explore=False), 1)
    env_runner.set_state(state)
    for network in networks(env_runner).values():
        if network.action_dist_cls is TorchSquashedGaussian:
            network.action_dist_cls = SquashedMean
    return env_runner


def evaluate(
    config: Any, state: dict[str, Any], episodes: int, seed: int, limit_s: float
) -> Iterator[list[Any]]:
    """Yields chunks of episodes. One episode of each copy counts, not to favour short ones."""
    envs = seeding.copies(episodes, config.num_envs_per_env_runner)
    with seeding.repeatable(seed):
        env_runner = greedy(config, state, envs)
        for played in range(0, episodes, envs):
            for index, env in enumerate(env_runner.env.unwrapped.envs):
                env.set_wrapper_attr("seeds", iter([seed + played + index]))
            yield (chunks := env_runner.sample(num_timesteps=1, force_reset=True))
            running = {chunk.id_ for chunk in chunks if not chunk.is_done}
            for _ in episode_limit.steps(limit_s, episode_limit.MOST_STEPS // 10):
                if not running:
                    break
                chunks = [c for c in env_runner.sample(num_timesteps=10 * envs) if c.id_ in running]
                running -= {chunk.id_ for chunk in chunks if chunk.is_done}
                yield chunks
            if running:
                break
        env_runner.stop()
