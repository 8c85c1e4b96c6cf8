"""RLlib's side of `Setup`."""

from functools import partial

import ray
from ray.rllib.algorithms.impala import IMPALA
from ray.rllib.algorithms.ppo import PPO

from spotrl_trainer.engines.rllib import configuration
from spotrl_trainer.engines.rllib.actor import RLlibActor
from spotrl_trainer.engines.rllib.engine import RLlibEngine
from spotrl_trainer.engines.rllib.worker import EpisodeWorker
from spotrl_trainer.engines.setup import Setup
from spotrl_trainer.engines.task import Task
from spotrl_trainer.node import gpu
from spotrl_trainer.rollout.sampler import Plan, Policy, Sampler


class RLlibSetup(Setup):
    needs_preflight = True  # The network or a connector may be the user's own.
    needs_ray = True

    def __init__(self, task: Task, gpus: int = 0) -> None:
        self.config, policy_of = configuration.configure(task, gpus)
        self._gpus = gpus
        super().__init__(task, policy_of)

    @property
    def vectorisable_batch(self) -> int | None:
        config = self.config
        is_plain = not config.is_multi_agent and config.batch_mode == "truncate_episodes"
        is_ppo = issubclass(config.algo_class, PPO)  # Others update once for each fragment.
        return config.total_train_batch_size if is_plain and is_ppo else None

    def set_envs_per_runner(self, envs: int) -> None:
        self.config.env_runners(num_envs_per_env_runner=envs)

    def plan(self) -> Plan:
        config = self.config
        return Plan.of(
            self.spec,
            partial(EpisodeWorker, config, self.spec),
            config.get_rollout_fragment_length(),
            envs=config.num_envs_per_env_runner,
            cpus_each=config.num_cpus_per_env_runner,
            whole_episodes=config.batch_mode == "complete_episodes",
            streaming=issubclass(config.algo_class, IMPALA),
            seed=config.seed,
        )

    def engine(self, sampler: Sampler) -> RLlibEngine:
        if self._gpus:  # RLlib takes its device from Ray's count, and not from torch's.
            gpu.require_counted(self._gpus, ray.cluster_resources().get("GPU", 0))
        return RLlibEngine(self, self.config, sampler)

    def actor(self, policy: Policy) -> RLlibActor:
        by_agent = {agent: self.encodings[name] for agent, name in self.policy_of.items()}
        return RLlibActor(self.config, policy, by_agent)
