"""Trains one agent with PPO, DQN, SAC, DDPG or TD3, on arrays."""

import math
import time
from collections.abc import Iterable, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from spotrl_contract.spec import differences
from spotrl_contract.spec.settings.algorithms import OffPolicySettings, PPOSettings
from spotrl_trainer import serialization
from spotrl_trainer.engines import weights
from spotrl_trainer.engines.arrays import converter, imitation
from spotrl_trainer.engines.arrays.algorithms.base import Batch
from spotrl_trainer.engines.arrays.buffers.rollout import Array, Rollout, flattened, preprocess_obs
from spotrl_trainer.engines.arrays.loops import OffPolicyLoop, OnPolicyLoop
from spotrl_trainer.engines.arrays.recipe import Recipe
from spotrl_trainer.engines.task import Task
from spotrl_trainer.envs.normalize import rewards
from spotrl_trainer.envs.normalize.observation_filter import Filter, RunningMeanStd, standardized
from spotrl_trainer.envs.results import Result
from spotrl_trainer.errors import MisfitError
from spotrl_trainer.node import host
from spotrl_trainer.rollout.sampler import OutOfTime, Policy, Sampler
from spotrl_trainer.session.checkpoints.files import State
from spotrl_trainer.train.engine import About, Measures, Observer

NAME = "arrays"
_VERSION = "2"  # Of what `save` writes.
_LEAST_OBS, _MOST_OBS = 16, 128  # For `_action_stats`.
_SMALL_UPDATE = 3e6  # Parameters times batch size. Up to this, one thread is fastest.


class ArrayEngine:
    """Holds the algorithm and the running statistics. Its `loop` decides when to update."""

    def __init__(self, task: Task, recipe: Recipe, sampler: Sampler, device: str) -> None:
        if recipe.seed is not None:
            torch.manual_seed(recipe.seed + recipe.seed_offset)
        self._task = task
        self._recipe = recipe
        self._settings = settings = recipe.settings
        self._sampler = sampler
        self._device = device
        self._obs_rms = RunningMeanStd()
        self._return_rms = RunningMeanStd()
        self._share_done = 0.0
        self._anchor: imitation.Anchor | None = None
        self._last_obs: Array | None = None  # A sample of the newest rollout's.
        self.steps = 0
        self.algorithm = recipe.build(device)
        self.loop: OnPolicyLoop | OffPolicyLoop
        size = settings.train_batch_size_per_learner
        if isinstance(settings, OffPolicySettings):
            self.loop = OffPolicyLoop(settings, recipe.seed, device)
        else:
            assert isinstance(settings, PPOSettings)
            self.loop, size = OnPolicyLoop(settings, device), settings.minibatch_size or size
        if "OMP_NUM_THREADS" not in task.spec.environment:
            torch.set_num_threads(self._useful_threads(size))
        self.about = About(
            name=NAME,
            version=_VERSION,
            format=serialization.SAFETENSORS,
            spaces=task.spaces([recipe.encoding]),
            notes=task.notes,
            choices=task.choices,
            envs_per_runner=settings.num_envs_per_env_runner,
            recent_episodes=settings.metrics_num_episodes_for_smoothing,
            replay_capacity=self.loop.capacity,
        )

    def _useful_threads(self, size: int) -> int:
        """Runners mostly wait during updates, but only a large update gains from their cores."""
        parameters = sum(adam.flat.values.numel() for adam in self.algorithm.optimizers.values())
        return min(max(int(math.sqrt(parameters * size / _SMALL_UPDATE)), 1), host.cpus())

    @torch.no_grad()
    def iterate(self, observer: Observer) -> Measures:
        settings = self._settings
        least_steps = self.steps + max(settings.min_sample_timesteps_per_iteration or 0, 1)
        earliest_end = time.monotonic() + (settings.min_time_s_per_iteration or 0)
        stats: Batch = {}
        if self._anchor and self.steps >= self._anchor.until_steps:
            self._set_anchor(None)
        self.schedule(self.steps, observer.share_done)
        with suppress(OutOfTime):
            while self.steps < least_steps or time.monotonic() < earliest_end:
                stats = self.loop.learn(self, observer, report=not stats) or stats
                self.algorithm.schedule(self.steps, self._share_done)
        return self._measures(stats)

    def schedule(self, steps: int, share_done: float) -> None:
        self.steps, self._share_done = steps, min(share_done, 1)
        self.algorithm.schedule(steps, self._share_done)

    @torch.no_grad()
    def learn_from(self, data: list[Any], steps: int, observer: Observer) -> Measures:
        """Trains on fragments that a `TeamEngine` has sampled."""
        assert isinstance(self.loop, OnPolicyLoop)
        self.steps, rollouts = steps, self._merge_statistics(data)
        return self._measures(self.loop.train(self, rollouts, observer)) if rollouts else {}

    def _measures(self, stats: Batch) -> Measures:
        values = {name: float(value) for name, value in stats.items()}
        losses = {k: weights.finite_loss(k, v) for k, v in values.items() if k.endswith("loss")}
        others = {k: v for k, v in values.items() if k not in losses and math.isfinite(v)}
        return {"losses": losses, "learner": others | self._action_stats()}

    def _action_stats(self) -> dict[str, float]:
        """Signs of a collapsed policy: how often it takes its usual action, or one at a bound."""
        obs = self._last_obs
        if obs is None or self.algorithm.state_size or len(obs) < _LEAST_OBS:
            return {}
        if not self.algorithm.on_policy:  # Its rollouts are raw.
            obs = self._normalize_obs(obs)
        inputs = preprocess_obs(torch.from_numpy(obs).to(self._device))
        actions = self.algorithm.predict(inputs).cpu().numpy()
        if actions.dtype.kind != "f":
            return {"same_action": float((actions == np.median(actions, 0)).mean(0).min())}
        if not self._recipe.action_scaling:
            return {}
        shares = [(side * actions > 0.95).mean(0) for side in (1, -1)]
        return {"at_bound": float(np.maximum(*shares).min())}

    def _normalize_obs(self, obs: Array) -> Array:
        return standardized(obs, *self._scaling()) if self._recipe.filtered else obs

    def _preprocess(self, raw_obs: Array) -> torch.Tensor:
        return preprocess_obs(torch.from_numpy(self._normalize_obs(raw_obs)).to(self._device))

    def _set_anchor(self, saved: State | None) -> None:
        self._anchor = anchor = imitation.Anchor(**saved) if saved else None
        self.algorithm.imitation_backward = (
            partial(anchor.backward, self.algorithm, self._preprocess) if anchor else None
        )

    def sample(self, steps: int, observer: Observer, **options: Any) -> list[Any]:
        poll = observer.while_sampling
        fragments = self._sampler.sample(self.for_runners(), steps, poll, **options)
        self.steps += sum(fragment.steps for fragment in fragments)
        return self._merge_statistics([fragment.data for fragment in fragments])

    def _merge_statistics(self, data: list[Any]) -> list[Any]:
        """Adds the fragments' statistics to the running ones, and returns their rollouts."""
        rollouts = []
        for rollout, obs_rms, return_rms in data:
            rollouts.append(rollout)
            self._obs_rms += obs_rms
            self._return_rms += return_rms
        if rollouts:
            obs = rollouts[-1]["obs"] if self.algorithm.on_policy else flattened(rollouts[-1].obs)
            self._last_obs = obs[:: max(len(obs) // _MOST_OBS, 1)]
        return rollouts

    def normalized(self, batch: dict[str, Array]) -> dict[str, Array]:
        scale = rewards.scale(self._return_rms, self._settings)
        return batch | {
            "obs": self._normalize_obs(batch["obs"]),
            "rewards": rewards.scaled(batch["rewards"], scale, self._settings),
        }

    def _unnormalized(self, rollout: Rollout) -> Rollout:
        if self._settings.normalize_rewards:
            scale = rewards.scale(self._return_rms, self._settings)
            rollout = replace(rollout, rewards=rollout.rewards * scale)
        if not self._recipe.filtered:
            return rollout
        mean, std = self._scaling()
        obs, final_obs = (
            (o * std + mean).astype(np.float32) for o in (rollout.obs, rollout.final_obs)
        )
        return replace(rollout, obs=obs, final_obs=final_obs)

    def _scaling(self) -> tuple[Array, Array]:
        observations = self._recipe.encoding.observations
        return Filter(self._obs_rms, observations.mask_size).scaling(observations.space.shape or ())

    def evaluate(self, episodes: int, observer: Observer) -> list[Result]:
        return self._sampler.evaluate(self.for_runners(), episodes, observer.while_sampling)

    def policy(self) -> Policy:
        networks = self.algorithm.get_weights()
        return {
            **self._task.stamp,
            "weights": {name: networks[name] for name in self.algorithm.acting_networks},
            "obs_rms": vars(self._obs_rms),
        }

    def save(self) -> State:
        algorithm = self.algorithm
        weights.require_finite(networks := algorithm.get_weights())
        return {
            **self._task.stamp,
            **self._task.for_warm_starts,
            "weights": networks,
            "obs_rms": vars(self._obs_rms),
            rewards.KEY: vars(self._return_rms),
            "steps": self.steps,
            "optimizers": {name: adam.save() for name, adam in algorithm.optimizers.items()},
            "scalars": algorithm.get_scalars(),
            "loop": self.loop.save(),
            imitation.KEY: self._anchor and vars(self._anchor),
        }

    def restore(self, saved: State, chunks: Iterable[Any | None], changed: Set[str]) -> None:
        saved = self._load_networks(saved, MisfitError)
        algorithm, self.steps = self.algorithm, saved["steps"]
        kept = weights.still_adapted(saved["scalars"], changed)
        algorithm.set_scalars(algorithm.get_scalars() | kept)
        for name, adam in algorithm.optimizers.items():
            adam.restore(saved["optimizers"][name])
        algorithm.schedule(self.steps)
        self._set_anchor(None if differences.of_steps(changed) else saved.get(imitation.KEY))
        log = (converter.replay_chunk(chunk, self._unnormalized) for chunk in chunks if chunk)
        self.loop.restore(saved["loop"], log, changed, self.steps)

    def warm_start(self, saved: State) -> None:
        self._load_networks(saved, weights.unfit_warm_start)
        self._set_anchor(saved[imitation.KEY] if self._task.spec.imitation else None)

    def _load_networks(self, saved: State, refusal: weights.Refusal) -> State:
        saved = converter.training_state(saved)
        self.algorithm = self._recipe.build(self._device, like=saved["weights"])
        weights.require_same_networks(saved["weights"], self.algorithm.get_weights(), refusal)
        weights.require_same_acting(saved, self._task.acting, refusal)
        self.algorithm.set_weights(saved["weights"])
        self._obs_rms = RunningMeanStd.restored(saved["obs_rms"])
        self._return_rms = RunningMeanStd(**saved.get(rewards.KEY, {}))
        return saved

    def for_runners(self) -> Policy:
        return {
            "weights": self.algorithm.runner_weights.values.cpu().numpy().copy(),
            "steps": self.steps,
            "share_done": self._share_done,
            "obs_rms": self._obs_rms,
            "return_rms": self._return_rms,
        }
