"""The array engine's side of `Setup`, and what in a task it cannot honour."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from gymnasium import spaces

from spotrl_contract.spec.settings import algorithms, rllib
from spotrl_contract.spec.settings.algorithms import OffPolicySettings, PPOSettings
from spotrl_trainer.engines import weights
from spotrl_trainer.engines.arrays import converter, worker
from spotrl_trainer.engines.arrays.actor import ArrayActor, acting_by
from spotrl_trainer.engines.arrays.engine import ArrayEngine
from spotrl_trainer.engines.arrays.recipe import ALGORITHMS, Recipe
from spotrl_trainer.engines.arrays.teams.engine import POLICIES, TeamEngine
from spotrl_trainer.engines.arrays.teams.worker import Team, TeamWorker
from spotrl_trainer.engines.setup import Setup, assign_policies, own_policy
from spotrl_trainer.engines.task import Task
from spotrl_trainer.envs import making
from spotrl_trainer.errors import UserError
from spotrl_trainer.rollout.sampler import Plan, Policy, Sampler

_ACTION_SPACES = {
    "PPO": (spaces.Box, spaces.Discrete, spaces.MultiDiscrete),
    "DQN": (spaces.Discrete,),
}
_BUFFERS = ("EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer")
_SELF_PLAY = "policy"  # The name of the one that takes every seat.


class ArraySetup(Setup):
    needs_preflight = False  # Tests prove that each of its networks can be exported.
    needs_ray = False

    def __init__(self, task: Task, gpus: int) -> None:
        super().__init__(task, _policies(task))
        self.recipe = Recipe(
            task.spec,
            _settings(task),
            task.make_env,
            next(iter(task.by_agent.values())),
            vector_size=task.vector_size,
            may_be_native=not (task.masked or task.given.get("stagger_steps")),
        )
        if (size := task.vector_size) and size > 1:
            self.set_envs_per_runner(
                size * math.ceil(self.recipe.settings.num_envs_per_env_runner / size)
            )
        self._device = "cuda" if gpus else "cpu"
        if task.fitter.screening:
            _refuse_ignored_settings(task, self.recipe.settings)

    @property
    def vectorisable_batch(self) -> int | None:
        settings = self.recipe.settings
        is_free = self.recipe.kind.on_policy and (self.task.vector_size or 1) == 1
        return settings.train_batch_size_per_learner if is_free else None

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

    def engine(self, sampler: Sampler) -> ArrayEngine | TeamEngine:
        return ArrayEngine(self.task, self.recipe, sampler, self._device)

    def actor(self, policy: Policy) -> ArrayActor:
        acting = acting_by(self.recipe, converter.policy(policy))
        return ArrayActor({weights.ONLY_POLICY: acting}, self.policy_of, self.task.env_spec)


class TeamSetup(ArraySetup):
    def plan(self) -> Plan:
        return replace(super().plan(), make_worker=partial(TeamWorker, self._team))

    def engine(self, sampler: Sampler) -> TeamEngine:
        return TeamEngine(self.task, self._team, sampler, self._device)

    def actor(self, policy: Policy) -> ArrayActor:
        saved, recipes = policy.get(POLICIES, {}), self._team.recipes
        by_policy = {name: acting_by(recipes[name], saved.get(name, {})) for name in recipes}
        return ArrayActor(by_policy, self.policy_of, self.task.env_spec)

    @property
    def _team(self) -> Team:
        task, names = self.task, self.spec.config.get("policies_to_train")
        recipes = {name: replace(self.recipe, encoding=e) for name, e in self.encodings.items()}
        trained = list(recipes if names is None else names)
        return Team(recipes, self.policy_of, trained, task.env_spec, task.opponents)


def for_task(task: Task, gpus: int) -> ArraySetup:
    return (ArraySetup if None in task.by_agent else TeamSetup)(task, gpus)


def _policies(task: Task) -> dict[Any, str]:
    if None in task.by_agent:
        return {None: weights.ONLY_POLICY}
    if task.spec.self_play:
        policy_of = dict.fromkeys(task.by_agent, _SELF_PLAY)
    else:
        named = task.spec.config.get("policy_mapping_fn")
        mapping = making.resolve("config.policy_mapping_fn", named) if named else own_policy
        policy_of = assign_policies(task.by_agent, mapping)
    firsts = {name: agent for agent, name in reversed(policy_of.items())}
    for agent, name in policy_of.items():
        if task.by_agent[agent] != task.by_agent[firsts[name]]:
            raise UserError(f"env: {firsts[name]} and {agent} share a policy, but not their spaces")
    return policy_of


def _settings(task: Task) -> algorithms.Settings:
    assert task.spec.algorithm
    config = task.spec.config | {"model_config": task.network}
    return algorithms.BY_NAME[task.spec.algorithm].of(config)


def _refuse_ignored_settings(task: Task, settings: algorithms.Settings) -> None:
    is_single, size = None in task.by_agent, task.vector_size
    needs = {
        "held_noise_steps": (is_single, "a single agent"),
        "stagger_steps": (is_single and not size, "copies of a plain environment of one agent"),
    }
    if isinstance(settings, PPOSettings):
        is_continuous = any(isinstance(e.actions.space, spaces.Box) for e in task.by_agent.values())
        needs |= {
            "action_penalty": (
                is_continuous and settings.normalize_actions,
                "scaled amounts as actions",
            ),
            "log_std_init": (settings.network.free_log_std, "`model_config.free_log_std`"),
        }
    if task.given.get("num_envs_per_env_runner", 0) % (size or 1):
        raise UserError(
            f"config.num_envs_per_env_runner: must be a multiple of the env's own {size}"
        )
    for name, (is_met, what) in needs.items():
        if task.given.get(name) and not is_met:
            raise UserError(f"config.{name}: would be ignored without {what}; remove it")


def obstacles(task: Task, gpus: int) -> Iterator[str]:
    """What needs RLlib, in words. Take only the first: later checks assume it passed."""
    spec = task.spec
    if spec.engine == "rllib":
        yield "engine: rllib"
    if not spec.algorithm or spec.algorithm not in ALGORITHMS:
        yield f"algorithm: {spec.algorithm}"
        return
    honoured = {*algorithms.types_of(algorithms.BY_NAME[spec.algorithm])}
    if None not in task.by_agent:
        honoured |= {"policy_mapping_fn", "policies_to_train"}
        if spec.algorithm != "PPO":
            yield "the environment's several agents"
    defaults = rllib.known()["defaults"][spec.algorithm]
    for name, value in spec.config.items():
        if name not in honoured and value != defaults.get(name, ...):
            yield f"config.{name}"
    if gpus > 1:
        yield "the primary's several GPUs"
    if task.network.get("use_lstm") and spec.algorithm != "PPO":
        yield "config.model_config.use_lstm"
    for name in task.network:
        if name.startswith("lstm_") and "_init" in name:
            yield f"config.model_config.{name}"
    if isinstance(settings := _settings(task), OffPolicySettings):
        yield from _buffer_obstacles(settings, spec.config.get("replay_buffer_config") or {})
    for encoding in task.by_agent.values():
        if not isinstance(encoding.actions.space, _ACTION_SPACES.get(spec.algorithm, spaces.Box)):
            yield f"the action space {encoding.actions.raw}"
        if encoding.observations.images and spec.algorithm not in _ACTION_SPACES:
            yield "images as observations, for this algorithm"


def _buffer_obstacles(settings: OffPolicySettings, given: dict[str, Any]) -> Iterator[str]:
    buffer = settings.replay_buffer_config
    for name in given.keys() - type(buffer).model_fields.keys():
        yield f"config.replay_buffer_config.{name}"
    if buffer.type not in _BUFFERS:
        yield "config.replay_buffer_config.type"
    if buffer.capacity < 8 * settings.fragment_length * settings.num_envs_per_env_runner:
        yield "config.replay_buffer_config.capacity, which holds under eight fragments"
