"""What each runner does for the array engine: it steps environments, and fills arrays."""

import random
import secrets
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from spotrl_contract.spec.overrides import merge
from spotrl_contract.spec.schema.sections import Evaluation
from spotrl_trainer.engines.arrays.algorithms.base import Algorithm
from spotrl_trainer.engines.arrays.buffers.rollout import Array, Rollout, as_inputs
from spotrl_trainer.engines.arrays.envs import Envs
from spotrl_trainer.engines.arrays.recipe import Recipe
from spotrl_trainer.envs import episode_limit, seeding
from spotrl_trainer.envs.normalize import rewards
from spotrl_trainer.envs.normalize.observation_filter import Filter, RunningMeanStd
from spotrl_trainer.envs.results import Result
from spotrl_trainer.rollout.sampler import Policy, RolloutFragment

_LONGEST_EXTRA_S = 0.25  # With slow environments, the learner should not wait for a full rollout.


class ArrayWorker:
    """A fragment's data is a postprocessed rollout, and its observations' and returns' moments."""

    def __init__(self, recipe: Recipe, number: int, seed: int | None) -> None:
        for set_seed in (random.seed, np.random.seed, torch.manual_seed):
            set_seed(secrets.randbits(32) if seed is None else seed)  # Forks begin with one state.
        self._recipe = recipe
        self._seed = seed
        self._count = recipe.settings.num_envs_per_env_runner
        self._algorithm = recipe.build("cpu")
        self._envs = Envs(recipe, self._count, number, recipe.settings.stagger_steps)
        self._rewards = rewards.Rewards(recipe.settings, replays=not recipe.kind.on_policy)
        self._obs: Array | None = None
        self._name = secrets.token_hex(8)
        self._rollouts = 0

    @torch.no_grad()
    def sample(self, policy: Policy, steps: int, up_to: int = 0, **_: Any) -> RolloutFragment:
        fragment = self.collect(policy, steps, up_to)
        rollout, *moments = fragment.data
        return replace(fragment, data=(self._algorithm.postprocess(rollout), *moments))

    @torch.no_grad()
    def collect(self, policy: Policy, steps: int, up_to: int = 0) -> RolloutFragment:
        """It goes on `up_to` that many steps, for as long as that is quick."""
        obs_filter, enough_at = self._load(policy), time.monotonic() + _LONGEST_EXTRA_S
        on_policy = self._algorithm.on_policy

        def filtered(raw: Array) -> Array:
            return obs_filter(raw, learn=True) if self._recipe.filtered else raw

        # A replay buffer takes raw steps, and normalises them as they are sampled from it.
        stored = filtered if on_policy else (lambda raw: raw)
        obs = stored(self._envs.reset(self._seed)) if self._obs is None else self._obs
        rows: list[tuple[Any, ...]] = []
        final_obs, results, taken = {}, [], 0
        while taken < steps or (taken < up_to and time.monotonic() < enough_at):
            inputs = as_inputs(torch.from_numpy(obs if on_policy else filtered(obs)))
            outputs = self._algorithm.explore(inputs, policy["steps"] + taken)
            next_obs, step_rewards, terminated, ends = self._envs.step(outputs["actions"].numpy())
            for env, (final, result) in ends.items():
                final_obs[env, len(rows)] = stored(final[None])[0]
                if result:
                    results.append(result)
            rows.append((obs, outputs, step_rewards, terminated))
            obs, taken = stored(next_obs), taken + self._count
        self._obs = obs
        rollout, return_rms = self._with_learning_rewards(self._stacked(rows, final_obs), policy)
        return RolloutFragment((rollout, obs_filter.new, return_rms), taken, results)

    def evaluate(self, policy: Policy, episodes: int) -> Iterator[list[Result]]:
        """Only each environment's first episode of a round counts, or short ones would win."""
        spec, obs_filter = self._recipe.spec, self._load(policy)
        settings, count = spec.evaluation or Evaluation(), seeding.copies(episodes, self._count)
        held_out = {"env_config": merge(spec.env_config, settings.env_config)}
        recipe, seed = replace(self._recipe, spec=spec.model_copy(update=held_out)), settings.seed
        with seeding.repeatable(seed), closing(Envs(recipe, count, runner=1)) as envs:
            for played in range(0, episodes, count):
                obs, going = envs.reset(seed + played), set(range(count))
                for step in episode_limit.steps(spec.limits.episode.total_seconds()):
                    obs, _, _, ends = envs.step(
                        predict(self._recipe, self._algorithm, obs_filter, obs)
                    )
                    if ends or step % 10 == 0:
                        yield [
                            result for env, (_, result) in ends.items() if result and env in going
                        ]
                    if not (going := going - ends.keys()):
                        break
                if going:
                    yield [{"episode_return": envs.returns[n], episode_limit.CUT: 1} for n in going]
                    break

    def close(self) -> None:
        self._envs.close()

    def _load(self, policy: Policy) -> Filter:
        self._algorithm.runner_weights.values.numpy()[:] = policy["weights"]
        self._algorithm.schedule(policy["steps"], policy["share_done"])
        return Filter(policy["obs_rms"], self._recipe.encoding.observations.mask_size)

    def _with_learning_rewards(
        self, rollout: Rollout, policy: Policy
    ) -> tuple[Rollout, RunningMeanStd]:
        streams = dict(enumerate(zip(rollout.rewards, rollout.done.tolist(), strict=True)))
        changed, return_rms = self._rewards.changed(streams, policy["return_rms"])
        return replace(rollout, rewards=np.stack(list(changed.values()))), return_rms

    def _stacked(
        self, rows: list[tuple[Any, ...]], final_obs: dict[tuple[int, int], Array]
    ) -> Rollout:
        obs, outputs, step_rewards, terminated = zip(*rows, strict=True)
        done = np.zeros((self._count, len(rows)), bool)
        for env_and_time in final_obs:
            done[env_and_time] = True
        assert self._obs is not None
        final_obs = {(env, len(rows) - 1): last for env, last in enumerate(self._obs)} | final_obs
        self._rollouts += 1
        return Rollout(
            obs=np.stack(obs, 1),
            rewards=np.array(step_rewards, np.float64).T.copy(),
            terminated=np.array(terminated).T.copy(),
            done=done,
            final_obs=np.stack([final_obs[key] for key in sorted(final_obs)]),
            source=(self._name, self._rollouts),
            has_fixed_horizon=self._envs.have_one_length,
            **{name: torch.stack([row[name] for row in outputs], 1).numpy() for name in outputs[0]},
        )


@torch.no_grad()
def predict(recipe: Recipe, algorithm: Algorithm[Any], obs_filter: Filter, obs: Array) -> Array:
    inputs = obs_filter(obs, learn=False) if recipe.filtered else obs
    return algorithm.predict(as_inputs(torch.from_numpy(inputs))).numpy()
