"""Trains one agent with PPO, DQN, SAC, DDPG or TD3, on arrays."""

import math
import time
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID

from spotrl_trainer.engines.arrays.choice import METHODS
from spotrl_trainer.engines.arrays.feeds import Epochs, Feed, Replay
from spotrl_trainer.engines.arrays.method import Batch, Method
from spotrl_trainer.engines.arrays.recipe import Recipe
from spotrl_trainer.engines.arrays.steps import Array, Steps
from spotrl_trainer.engines.arrays.worker import ArrayWorker
from spotrl_trainer.engines.rllib import engine, losses, state
from spotrl_trainer.engines.rllib.configuration import Setup
from spotrl_trainer.envs.normalize import rewards
from spotrl_trainer.envs.normalize.observation_filter import Filter, RunningMeanStd, standardized
from spotrl_trainer.envs.spaces import encoding
from spotrl_trainer.errors import MisfitError, UserError
from spotrl_trainer.node import host
from spotrl_trainer.rollout.sampler import OutOfTime, Plan, Policy, Result, Sampler
from spotrl_trainer.session.checkpoints.files import State
from spotrl_trainer.train.engine import About, Measures, Observer

NAME = "arrays"
_VERSION = "1"  # Of what `save` writes.
_SMALL_UPDATE = 3e6  # Parameters times rows. Each fourfold of it doubles the useful threads.


def _recipe(setup: Setup) -> Recipe:
    (only,) = setup.encodings.values()
    return Recipe(METHODS[setup.spec.algorithm], setup.spec, setup.config, setup.make_env, only)


def plan(setup: Setup) -> Plan:
    recipe = _recipe(setup)
    usual = engine.plan_for(setup, partial(ArrayWorker, recipe), streaming=recipe.replays)
    return replace(usual, backlog=int(recipe.replays))


def _useful_threads(method: Method, config: Any) -> int:
    """While it learns, runners mostly wait. But a small update is slower on several threads."""
    parameters = sum(optimizer.flat.values.numel() for optimizer in method.optimizers.values())
    work = parameters * (config.minibatch_size or config.total_train_batch_size)
    return min(max(int(math.sqrt(work / _SMALL_UPDATE)), 1), host.cpus())


class ArrayEngine:
    """It is also its feed's `Source`."""

    def __init__(self, setup: Setup, sampler: Sampler) -> None:
        config = setup.config
        config.validate()
        if config.seed is not None:
            torch.manual_seed(config.seed)
        self._recipe = _recipe(setup)
        self._sampler = sampler
        self._device = "cuda" if config.num_gpus_per_learner else "cpu"
        self._filter = RunningMeanStd()
        self._returns = RunningMeanStd()
        self._encoding = {encoding.KEY: setup.encoding_version}
        self._acts_by = setup.acting
        self._observer: Observer | None = None
        self.steps = 0
        self.method = self._recipe.build(self._device)
        if "OMP_NUM_THREADS" not in setup.spec.environment:
            torch.set_num_threads(_useful_threads(self.method, config))
        self.feed: Feed = (Replay if self._recipe.replays else Epochs)(config, self._device)
        self.about = About(
            name=NAME,
            version=_VERSION,
            spaces=setup.spaces,
            notes=setup.notes,
            envs_per_runner=config.num_envs_per_env_runner,
            recent_episodes=config.metrics_num_episodes_for_smoothing,
            replay_capacity=self.feed.capacity,
        )

    @torch.no_grad()
    def iterate(self, observer: Observer) -> Measures:
        config, self._observer = self._recipe.config, observer
        least_steps = self.steps + max(config.min_sample_timesteps_per_iteration or 0, 1)
        earliest_end = time.monotonic() + (config.min_time_s_per_iteration or 0)
        found: Batch = {}
        with suppress(OutOfTime):
            while self.steps < least_steps or time.monotonic() < earliest_end:
                found = self.feed.learn(self.method, self, observer) or found
                self.method.schedule(self.steps)
        values = {name: float(value) for name, value in found.items()}
        return {
            "losses": {k: losses.finite(k, v) for k, v in values.items() if k.endswith("loss")},
            "learner": {
                k: v for k, v in values.items() if not k.endswith("loss") and math.isfinite(v)
            },
        }

    def fetch(self, steps: int, **options: Any) -> list[Any]:
        assert self._observer
        fragments = self._sampler.sample(
            self._acting(), steps, self._observer.while_sampling, **options
        )
        self.steps += sum(fragment.steps for fragment in fragments)
        self._filter = sum((fragment.data[1] for fragment in fragments), self._filter)
        self._returns = sum((fragment.data[2] for fragment in fragments), self._returns)
        return [fragment.data[0] for fragment in fragments]

    def scaled(self, batch: dict[str, Array]) -> dict[str, Array]:
        config, observations = self._recipe.config, batch["observations"]
        if self._recipe.filtered:
            observations = standardized(observations, *self._scaling())
        paid = rewards.scaled(batch["rewards"], rewards.scale(self._returns, config), config)
        return batch | {"observations": observations, "rewards": paid}

    def unscaled(self, steps: Steps) -> Steps:
        config = self._recipe.config
        if config.normalize_rewards:
            steps = replace(steps, rewards=steps.rewards * rewards.scale(self._returns, config))
        if not self._recipe.filtered:
            return steps
        mean, deviation = self._scaling()
        seen, finals = (
            (o * deviation + mean).astype(np.float32) for o in (steps.observations, steps.finals)
        )
        return replace(steps, observations=seen, finals=finals)

    def _scaling(self) -> tuple[Array, Array]:
        observations = self._recipe.encoding.observations
        return Filter(self._filter, observations.mask_size).scaling(observations.space.shape or ())

    def evaluate(self, episodes: int, observer: Observer) -> list[Result]:
        return self._sampler.evaluate(self._acting(), episodes, observer.while_sampling)

    def policy(self) -> Policy:
        weights = self.method.weights()
        acting = self.method.module.get_state(inference_only=True).keys()
        kept = {name: weights[name] for name in acting if "critics." not in name}
        return {"rl_module": kept, "env_to_module_connector": self._connectors()} | self._encoding

    def save(self) -> State:
        method = self.method
        own = {
            "steps": self.steps,
            "optimizers": {name: optimizer.save() for name, optimizer in method.optimizers.items()},
            "numbers": method.numbers(),
            "feed": self.feed.save(),
        }
        portable = state.portable({DEFAULT_MODULE_ID: method.weights()}, self._connectors())
        shared = {rewards.KEY: vars(self._returns), state.ACTING: self._acts_by}
        return portable | self._encoding | shared | {NAME: own}

    def restore(self, saved: State, chunks: Iterable[Any | None], changed: Set[str]) -> None:
        self._take_networks(saved, MisfitError)
        own = saved[NAME]
        self.steps = own["steps"]
        self.method.set_numbers(
            self.method.numbers() | state.still_adapted(own["numbers"], changed)
        )
        for name, optimizer in self.method.optimizers.items():
            optimizer.restore(own["optimizers"][name])
        self.method.schedule(self.steps)
        self.feed.restore(own["feed"], chunks, changed, self)

    def warm_start(self, saved: State) -> None:
        self._take_networks(saved, state.unfit_warm_start)

    def _take_networks(self, saved: State, refusal: Callable[[str], UserError]) -> None:
        weights = state.weights_of(saved)
        self.method = self._recipe.build(self._device, like=weights.get(DEFAULT_MODULE_ID))
        state.require_same_networks(weights, {DEFAULT_MODULE_ID: self.method.weights()}, refusal)
        state.require_same_acting(saved, self._acts_by, refusal)
        self.method.set_weights(weights[DEFAULT_MODULE_ID])
        self._returns = RunningMeanStd(**saved.get(rewards.KEY, {}))
        if self._recipe.filtered:
            self._filter = RunningMeanStd(**state.filters_of(saved)["Normalize"]["known"])

    def _acting(self) -> Policy:
        weights = self.method.acting.values.cpu().numpy().copy()
        moments = {"filter": vars(self._filter), rewards.KEY: vars(self._returns)}
        return {"weights": weights, "steps": self.steps, **moments}

    def _connectors(self) -> dict[str, Any]:
        return {"Normalize": {"known": vars(self._filter)}} if self._recipe.filtered else {}
