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

from spotrl_contract.spec.schema.sections import Evaluation
from spotrl_trainer.engines.arrays.envs import Envs
from spotrl_trainer.engines.arrays.recipe import Recipe
from spotrl_trainer.engines.arrays.steps import Array, Steps, as_inputs
from spotrl_trainer.envs import episode_limit, seeding
from spotrl_trainer.envs.normalize import rewards
from spotrl_trainer.envs.normalize.observation_filter import Filter, RunningMeanStd
from spotrl_trainer.rollout.sampler import Policy, Result, RolloutFragment

_LONGEST_EXTRA_S = 0.25  # With slow environments, the learner should not wait for a full fragment.


class ArrayWorker:
    """A fragment's data is the method's digest, and the moments of its observations and returns."""

    def __init__(self, recipe: Recipe, number: int, seed: int | None) -> None:
        if seed is not None:
            for set_seed in (random.seed, np.random.seed, torch.manual_seed):
                set_seed(seed)
        self._recipe = recipe
        self._seed = seed
        self._count = recipe.config.num_envs_per_env_runner
        self._method = recipe.build("cpu")
        self._envs = Envs(recipe, self._count, number)
        self._rewards = rewards.Rewards(recipe.config, recipe.replays)
        self._seen: Array | None = None
        self._name = secrets.token_hex(8)
        self._pieces = 0

    @torch.no_grad()
    def sample(self, policy: Policy, steps: int, up_to: int = 0, **_: Any) -> RolloutFragment:
        """It goes on `up_to` that many steps, for as long as that is quick."""
        scale, enough_at = self._take(policy), time.monotonic() + _LONGEST_EXTRA_S

        def filtered(raw: Array) -> Array:
            return scale(raw, learn=True) if self._recipe.filtered else raw

        # A replay buffer takes raw steps, and scales them as they are drawn.
        stored = (lambda raw: raw) if self._recipe.replays else filtered
        seen = stored(self._envs.reset(self._seed)) if self._seen is None else self._seen
        rows: list[tuple[Any, ...]] = []
        finals, results, taken = {}, [], 0
        while taken < steps or (taken < up_to and time.monotonic() < enough_at):
            inputs = as_inputs(torch.from_numpy(filtered(seen) if self._recipe.replays else seen))
            chosen = self._method.explore(inputs, policy["steps"] + taken)
            raw, paid, terminations, ends = self._envs.step(chosen["actions"].numpy())
            for place, (final, result) in ends.items():
                finals[place, len(rows)] = stored(final[None])[0]
                results.append(result)
            rows.append((seen, chosen, paid, terminations))
            seen, taken = stored(raw), taken + self._count
        self._seen = seen
        stacked, returns = self._changed(
            self._stacked(rows, finals), RunningMeanStd(**policy[rewards.KEY])
        )
        return RolloutFragment((self._method.digest(stacked), scale.new, returns), taken, results)

    def evaluate(self, policy: Policy, episodes: int) -> Iterator[list[Result]]:
        """Only each environment's first episode of a round counts, or short ones would win."""
        scale, count = self._take(policy), seeding.copies(episodes, self._count)
        seed = (self._recipe.spec.evaluation or Evaluation()).seed
        with seeding.repeatable(seed), closing(Envs(self._recipe, count, runner=1)) as envs:
            for played in range(0, episodes, count):
                raw, going = envs.reset(seed + played), set(range(count))
                for step in episode_limit.steps(self._recipe.spec.limits.episode.total_seconds()):
                    seen = scale(raw, learn=False) if self._recipe.filtered else raw
                    with torch.no_grad():
                        actions = self._method.exploit(as_inputs(torch.from_numpy(seen)))
                    raw, _, _, ends = envs.step(actions.numpy())
                    if ends or step % 10 == 0:
                        yield [result for place, (_, result) in ends.items() if place in going]
                    if not (going := going - ends.keys()):
                        break
                if going:
                    yield [{"episode_return": envs.returns[n], episode_limit.CUT: 1} for n in going]
                    break

    def close(self) -> None:
        self._envs.close()

    def _take(self, policy: Policy) -> Filter:
        self._method.acting.values.numpy()[:] = policy["weights"]
        return Filter(
            RunningMeanStd(**policy["filter"]), self._recipe.encoding.observations.mask_size
        )

    def _changed(self, steps: Steps, known: RunningMeanStd) -> tuple[Steps, RunningMeanStd]:
        streams = dict(enumerate(zip(steps.rewards, steps.ended.tolist(), strict=True)))
        changed, new = self._rewards.changed(streams, known)
        return replace(steps, rewards=np.stack(list(changed.values()))), new

    def _stacked(self, rows: list[tuple[Any, ...]], finals: dict[tuple[int, int], Array]) -> Steps:
        observations, chosen, paid, terminations = zip(*rows, strict=True)
        ended = np.zeros((self._count, len(rows)), bool)
        for place in finals:
            ended[place] = True
        assert self._seen is not None
        finals = {(place, len(rows) - 1): seen for place, seen in enumerate(self._seen)} | finals
        self._pieces += 1
        return Steps(
            observations=np.stack(observations, 1),
            chosen={
                name: torch.stack([row[name] for row in chosen], 1).numpy() for name in chosen[0]
            },
            rewards=np.array(paid, np.float64).T.copy(),
            terminated=np.array(terminations).T.copy(),
            ended=ended,
            finals=np.stack([finals[place] for place in sorted(finals)]),
            source=(self._name, self._pieces),
        )
