"""The array engine's side of `Setup`, and what in a task it cannot honour."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from gymnasium import spaces
from torch import Tensor

from spotrl_contract.spec.settings import algorithms, rllib
from spotrl_contract.spec.settings.algorithms import OffPolicySettings, PPOSettings
from spotrl_trainer.engines import weights
from spotrl_trainer.engines.arrays import converter, worker
from spotrl_trainer.engines.arrays.algorithms.base import Algorithm
from spotrl_trainer.engines.arrays.engine import ArrayEngine
from spotrl_trainer.engines.arrays.envs import Envs
from spotrl_trainer.engines.arrays.recipe import ALGORITHMS, Recipe
from spotrl_trainer.engines.inference import Inference, InferenceModule
from spotrl_trainer.engines.setup import Setup
from spotrl_trainer.engines.task import Task
from spotrl_trainer.envs.normalize.observation_filter import Filter, RunningMeanStd
from spotrl_trainer.envs.trajectory import Recorded, Trajectory
from spotrl_trainer.errors import ExportError, UserError
from spotrl_trainer.rollout.sampler import Plan, Policy, Sampler

_ACTION_SPACES = {
    "PPO": (spaces.Box, spaces.Discrete, spaces.MultiDiscrete),
    "DQN": (spaces.Discrete,),
}
_BUFFERS = ("EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer")


class ArraySetup(Setup):
    needs_preflight = False  # Tests prove that each of its networks can be exported.
    needs_ray = False

    def __init__(self, task: Task, gpus: int) -> None:
        super().__init__(task, {None: weights.ONLY_POLICY})
        self.recipe = Recipe(task.spec, _settings(task), task.make_env, task.by_agent[None])
        self._device = "cuda" if gpus else "cpu"
        if task.fitter.screening and isinstance(settings := self.recipe.settings, PPOSettings):
            _refuse_idle(task, settings)

    @property
    def vectorisable_batch(self) -> int | None:
        settings = self.recipe.settings
        return settings.train_batch_size_per_learner if self.recipe.kind.on_policy else None

    def set_envs_per_runner(self, envs: int) -> None:
        settings = self.recipe.settings.model_copy(update={"num_envs_per_env_runner": envs})
        self.recipe = replace(self.recipe, settings=settings)

    def plan(self) -> Plan:
        recipe, settings = self.recipe, self.recipe.settings
        return Plan.of(
            recipe.spec,
            partial(worker.ArrayWorker, recipe),
            settings.fragment_length,
            envs=settings.num_envs_per_env_runner,
            cpus_each=settings.num_cpus_per_env_runner,
            streaming=not recipe.kind.on_policy,
            backlog=0 if recipe.kind.on_policy else 1,
            seed=recipe.seed,
        )

    def engine(self, sampler: Sampler) -> ArrayEngine:
        return ArrayEngine(self.task, self.recipe, sampler, self._device)

    def actor(self, policy: Policy) -> "ArrayActor":
        return ArrayActor(self.recipe, converter.policy(policy))


class ArrayActor:
    def __init__(self, recipe: Recipe, policy: Policy) -> None:
        self._recipe = recipe
        self._algorithm = recipe.networks().eval()
        self._algorithm.set_weights(policy.get("weights", {}))
        obs_rms = RunningMeanStd.restored(policy.get("obs_rms", {}))
        self._filter = Filter(obs_rms, recipe.encoding.observations.mask_size)

    def inference_module(self, name: str) -> InferenceModule:
        recipe = self._recipe
        shape = recipe.encoding.observations.space.shape or ()
        scaling = self._filter.scaling(shape) if recipe.filtered else None
        return _ArrayInference(self._algorithm, scaling, recipe.settings.normalize_actions)

    def play(self, trajectory: Trajectory, seeds: Iterator[int]) -> Generator[None, None, None]:
        def make_env(config: dict[str, Any]) -> Recorded:
            return Recorded(self._recipe.make_env(config), trajectory, seeds)

        with closing(Envs(replace(self._recipe, make_env=make_env), 1, runner=1)) as envs:
            obs = envs.reset(None)
            while True:
                obs, *_ = envs.step(
                    worker.predict(self._recipe, self._algorithm, self._filter, obs)
                )
                yield

    def with_drawn_observations(self) -> "ArrayActor":
        raise ExportError("the policy took no step")


class _ArrayInference(InferenceModule):
    is_traceable = True

    def __init__(self, algorithm: Algorithm[Any], scaling: Any, normalize_actions: bool) -> None:
        super().__init__(scaling, normalize_actions)
        self.algorithm = algorithm

    def forward(self, obs: Tensor, *states: Tensor) -> Inference:
        return self.algorithm.infer(obs)


def _settings(task: Task) -> algorithms.Settings:
    assert task.spec.algorithm
    config = task.spec.config | {"model_config": task.network}
    return algorithms.BY_NAME[task.spec.algorithm].of(config)


def _refuse_idle(task: Task, settings: PPOSettings) -> None:
    has_amounts = isinstance(task.by_agent[None].actions.space, spaces.Box)
    needs = {
        "action_penalty": (has_amounts and settings.normalize_actions, "scaled amounts as actions"),
        "log_std_init": (settings.network.free_log_std, "`model_config.free_log_std`"),
    }
    for name, (is_met, what) in needs.items():
        if task.given.get(name) and not is_met:
            raise UserError(f"config.{name}: would be ignored without {what}; remove it")


def obstacles(task: Task, gpus: int) -> Iterator[str]:
    """What needs RLlib, in words. Only the first can be asked for."""
    spec = task.spec
    if spec.engine == "rllib":
        yield "engine: rllib"
    if not spec.algorithm or spec.algorithm not in ALGORITHMS:
        yield f"algorithm: {spec.algorithm}"
        return
    if None not in task.by_agent:
        yield "the environment's several agents"
    honoured = algorithms.types_of(algorithms.BY_NAME[spec.algorithm])
    defaults = rllib.known()["defaults"][spec.algorithm]
    for name, value in spec.config.items():
        if name not in honoured and value != defaults.get(name, ...):
            yield f"config.{name}"
    if gpus > 1:
        yield "the primary's several GPUs"
    if task.network.get("use_lstm"):
        yield "config.model_config.use_lstm"
    if isinstance(settings := _settings(task), OffPolicySettings):
        yield from _of_buffer(settings, spec.config.get("replay_buffer_config") or {})
    encoding = task.by_agent[None]
    if not isinstance(encoding.actions.space, _ACTION_SPACES.get(spec.algorithm, spaces.Box)):
        yield f"the action space {encoding.actions.raw}"
    if encoding.observations.images and spec.algorithm not in _ACTION_SPACES:
        yield "images as observations, for this algorithm"


def _of_buffer(settings: OffPolicySettings, given: dict[str, Any]) -> Iterator[str]:
    buffer = settings.replay_buffer_config
    for name in given.keys() - type(buffer).model_fields.keys():
        yield f"config.replay_buffer_config.{name}"
    if buffer.type not in _BUFFERS:
        yield "config.replay_buffer_config.type"
    if buffer.capacity < 8 * settings.fragment_length * settings.num_envs_per_env_runner:
        yield "config.replay_buffer_config.capacity, which holds under eight fragments"
