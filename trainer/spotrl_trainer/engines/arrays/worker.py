"""What each runner does for the array engine: it steps environments, and fills arrays."""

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
from spotrl_trainer.engines.arrays import envs
from spotrl_trainer.engines.arrays.acting import Acting
from spotrl_trainer.engines.arrays.algorithms.base import Batch
from spotrl_trainer.engines.arrays.buffers import frames
from spotrl_trainer.engines.arrays.buffers.rollout import Array, Rollout
from spotrl_trainer.engines.arrays.envs import Copies, VecStep
from spotrl_trainer.engines.arrays.recipe import Recipe
from spotrl_trainer.envs import episode_limit, seeding
from spotrl_trainer.envs.results import Result
from spotrl_trainer.rollout.sampler import Policy, RolloutFragment

_LONGEST_EXTRA_S = 0.25  # With slow environments, the learner should not wait for a full rollout.


class ArrayWorker:
    """A fragment's data is a postprocessed rollout, and the statistics of its obs and returns."""

    def __init__(self, recipe: Recipe, number: int, seed: int | None) -> None:
        seeding.seed_process(seed)
        self._recipe = recipe
        self._seed = seed
        self._acting = Acting(recipe)
        self._envs = envs.for_training(recipe, number)
        self._obs: Array | None = None
        self._states = self._acting.initial_states(self._envs.count)
        self._name = secrets.token_hex(8)
        self._rollouts = 0

    @torch.no_grad()
    def sample(self, policy: Policy, steps: int, up_to: int = 0, **_: Any) -> RolloutFragment:
        fragment = self.collect(policy, steps, up_to)
        rollout, *statistics = fragment.data
        return replace(fragment, data=(self._acting.algorithm.postprocess(rollout), *statistics))

    @torch.no_grad()
    def collect(self, policy: Policy, steps: int, up_to: int = 0) -> RolloutFragment:
        """At least `steps`. While time allows, it goes on `up_to` that many."""
        acting, enough_at = self._acting, time.monotonic() + _LONGEST_EXTRA_S
        acting.load(policy)
        # A replay buffer takes raw steps, and normalises them as they are sampled from it.
        on_policy = acting.algorithm.on_policy
        stored = acting.normalize_obs if on_policy else (lambda raw: raw)
        obs = stored(self._envs.reset(self._seed)) if self._obs is None else self._obs
        rows: list[tuple[Array, Batch, VecStep]] = []
        final_obs: dict[tuple[int, int], Array] = {}
        results, taken = list[Result](), 0
        while taken < steps or (taken < up_to and time.monotonic() < enough_at):
            inputs = obs if on_policy else acting.normalize_obs(obs)
            outputs, self._states = acting.act(inputs, self._states, policy["steps"] + taken)
            stepped = self._envs.step(outputs["actions"].numpy())
            if ends := stepped.ends:
                last_obs = stored(np.array([last for last, _ in ends.values()]))
                final_obs |= {(n, len(rows)): last for n, last in zip(ends, last_obs, strict=True)}
                results += [result for _, result in ends.values() if result]
                if acting.algorithm.state_size:
                    self._states = self._states.index_fill(0, torch.tensor(list(ends)), 0)
            rows.append((obs, outputs, stepped))
            skipped = 0 if stepped.skipped is None else int(stepped.skipped.sum())
            obs, taken = stored(stepped.obs), taken + self._envs.count - skipped
        self._obs = obs
        rollout = self._stacked(rows, final_obs, obs)
        return RolloutFragment(acting.normalize_rewards(rollout), taken, results)

    def evaluate(self, policy: Policy, episodes: int) -> Iterator[list[Result]]:
        """In rounds of one episode for each environment, so as not to favour short episodes."""
        spec, acting = self._recipe.spec, self._acting
        acting.load(policy)
        settings = spec.evaluation or Evaluation()
        count = seeding.copies(episodes, self._recipe.settings.num_envs_per_env_runner)
        held_out = {"env_config": merge(spec.env_config, settings.env_config)}
        recipe, seed = replace(self._recipe, spec=spec.model_copy(update=held_out)), settings.seed
        with seeding.repeatable(seed), closing(Copies(recipe, count, runner=1)) as copies:
            for played in range(0, episodes, count):
                obs, running = copies.reset(seed + played), set(range(count))
                states = acting.initial_states(count)
                for step in episode_limit.steps(spec.limits.episode.total_seconds()):
                    outputs, states = acting.act(acting.normalize_obs(obs, learn=False), states)
                    obs, _, _, ends, _ = copies.step(outputs["actions"].numpy())
                    if ends or step % 10 == 0:
                        yield [result for n, (_, result) in ends.items() if result and n in running]
                    if not (running := running - ends.keys()):
                        break
                if running:
                    yield [
                        {"episode_return": copies.returns[n], episode_limit.CUT: 1} for n in running
                    ]
                    break

    def close(self) -> None:
        self._envs.close()

    def _stacked(
        self,
        rows: list[tuple[Array, Batch, VecStep]],
        final_obs: dict[tuple[int, int], Array],
        last_obs: Array,
    ) -> Rollout:
        obs, outputs, stepped = zip(*rows, strict=True)
        done = np.zeros((self._envs.count, len(rows)), bool)
        for env_and_time in final_obs:
            done[env_and_time] = True
        final_obs = {(env, len(rows) - 1): last for env, last in enumerate(last_obs)} | final_obs
        has_skipped = stepped[0].skipped is not None
        self._rollouts += 1
        return Rollout(
            obs=frames.sent_once(np.stack(obs, 1)),
            rewards=np.array([step.rewards for step in stepped], np.float64).T.copy(),
            terminated=np.array([step.terminated for step in stepped]).T.copy(),
            done=done,
            final_obs=np.array([final_obs[key] for key in sorted(final_obs)]),
            source=(self._name, self._rollouts),
            has_fixed_horizon=self._envs.have_one_length,
            skipped=np.array([step.skipped for step in stepped]).T.copy() if has_skipped else None,
            **{name: torch.stack([row[name] for row in outputs], 1).numpy() for name in outputs[0]},
        )
