"""Turns a spec into an RLlib algorithm whose samples come from the fleet."""

import copy
from collections.abc import Callable
from typing import Any

from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from ray.tune.registry import register_env

from spotrl_contract.spec import ALGORITHMS, Spec
from spotrl_contract.spec_checks import suggest
from spotrl_trainer import environments, ray_private
from spotrl_trainer.environments import Env
from spotrl_trainer.filters import Normalize
from spotrl_trainer.fleet import Fleet
from spotrl_trainer.tasks import UserError

_ENV = "spotrl-env"
_BUILT_IN = {name: f"ray.rllib.algorithms.{name.lower()}:{name}" for name in ALGORITHMS}


def env_creator(spec: Spec, wrap: Callable[[Env], Env] = lambda env: env) -> Callable[[Any], Env]:
    """`wrap` is applied to the raw environment, before its observations are encoded."""
    name = spec.env
    return lambda config: environments.Encoded(wrap(environments.make(name, config)))


def configure(spec: Spec, gpus: int = 0) -> Any:
    settings = copy.deepcopy(spec.config)
    register_env(_ENV, env_creator(spec))
    kind = environments.resolve("algorithm", _BUILT_IN.get(spec.algorithm, spec.algorithm))
    config = kind.get_default_config()
    config.algo_class = kind
    config.environment(_ENV, env_config=spec.env_config, disable_env_checking=True)
    config.debugging(seed=spec.seed)
    if settings.pop("observation_filter", "NoFilter") != "NoFilter":
        config.env_runners(env_to_module_connector=lambda *_, **__: Normalize())
    _apply(config, settings)
    config.env_runners(num_env_runners=0, env_runner_cls=FleetRunner)
    _place_learners(config, gpus)
    return config


def _apply(config: Any, settings: dict[str, Any]) -> None:
    known = {name.lstrip("_") for name in vars(config)} | {"lambda", "callbacks", "framework"}
    for name in settings.keys() - known - vars(config).keys():
        raise UserError(f"config.{name}: unknown setting; {suggest(name, known, 'see RLlib')}")
    if model_config := settings.pop("model_config", None):
        config.rl_module(model_config=model_config)
    config.update_from_dict(settings)


def _place_learners(config: Any, gpus: int) -> None:
    """One learner for each of the head's GPUs. Together they take the batch that the spec set."""
    learners = gpus if gpus > 1 else 0
    if learners:
        config.train_batch_size_per_learner = config.train_batch_size_per_learner // learners
        config.minibatch_size = config.minibatch_size and config.minibatch_size // learners
    config.learners(
        num_learners=learners, num_gpus_per_learner=min(gpus, 1), num_cpus_per_learner=0
    )


class FleetRunner(SingleAgentEnvRunner):
    """RLlib's one local runner. It holds the weights and filters, and has the fleet sample."""

    fleet: Fleet | None = None
    on_episodes: Callable[[list[Any]], None] | None = None

    def make_env(self) -> None:
        """One environment is enough to learn the spaces from."""
        wanted = self.config.num_envs_per_env_runner
        self.config.num_envs_per_env_runner = 1
        super().make_env()
        self.config.num_envs_per_env_runner = wanted

    def attach(self, fleet: Fleet, on_episodes: Callable[[list[Any]], None]) -> None:
        self.fleet, self.on_episodes, self._merged = fleet, on_episodes, MetricsLogger(root=False)

    def sample(self, **options: Any) -> list[Any]:
        if self.fleet is None or self.on_episodes is None:
            return list(super().sample(**options))
        config = self.config
        steps = config.get_rollout_fragment_length() * config.num_envs_per_env_runner
        pieces = self.fleet.sample(options.pop("num_timesteps", steps), self.get_state(), **options)
        for connector in ray_private.observation_pipeline(self).connectors:
            name = type(connector).__name__
            if states := [piece.connectors[name] for piece in pieces if name in piece.connectors]:
                connector.set_state(connector.merge_states(states))
        self._merged.aggregate([piece.metrics for piece in pieces])
        self.num_env_steps_sampled_lifetime += sum(piece.steps for piece in pieces)
        episodes = [episode for piece in pieces for episode in piece.episodes]
        self.on_episodes(episodes)
        return episodes

    def get_metrics(self) -> Any:
        return self._merged.reduce() if self.fleet else super().get_metrics()
