"""Trains several policies from one stream of samples. An `ArrayEngine` updates each one."""

import random
import time
from collections.abc import Iterable, Set
from contextlib import suppress
from dataclasses import replace
from typing import Any

from spotrl_trainer.engines import weights
from spotrl_trainer.engines.arrays.engine import ArrayEngine
from spotrl_trainer.engines.arrays.loops import OnPolicyLoop
from spotrl_trainer.engines.arrays.teams.worker import EARLIER, Team
from spotrl_trainer.engines.task import Task
from spotrl_trainer.envs.normalize.observation_filter import RunningMeanStd
from spotrl_trainer.envs.results import Result
from spotrl_trainer.errors import MisfitError
from spotrl_trainer.rollout.sampler import OutOfTime, Policy, Sampler
from spotrl_trainer.session.checkpoints.files import State
from spotrl_trainer.train.engine import Measures, Observer

POLICIES = "policies"  # In a checkpoint.

_POOL_SIZE = 16


class OpponentPool:
    """Earlier versions of a policy, evenly spread over its whole training."""

    def __init__(self, versions: Iterable[State] = (), gap: int = 1, seen: int = 0) -> None:
        self.versions, self.gap, self.seen = list(versions), gap, seen

    def offer(self, policy: Policy) -> None:
        self.seen += 1
        if self.seen % self.gap == 0:
            self.versions.append({"weights": policy["weights"], "obs_rms": vars(policy["obs_rms"])})
        if len(self.versions) == _POOL_SIZE:
            self.versions, self.gap = self.versions[1::2], 2 * self.gap

    def draw(self, current: Policy) -> Policy:
        version = random.choice(self.versions)
        return current | version | {"obs_rms": RunningMeanStd(**version["obs_rms"])}


class TeamEngine:
    def __init__(self, task: Task, team: Team, sampler: Sampler, device: str) -> None:
        self.steps = 0
        self.members = {
            name: ArrayEngine(task, replace(recipe, seed_offset=n), sampler, device)
            for n, (name, recipe) in enumerate(team.recipes.items())
        }
        self.pool = OpponentPool()
        self._task = task
        self._team = team
        self._sampler = sampler
        self._first = next(iter(self.members.values()))
        spaces = task.spaces(recipe.encoding for recipe in team.recipes.values())
        self.about = replace(self._first.about, spaces=spaces)

    def iterate(self, observer: Observer) -> Measures:
        settings, loop = self._team.recipe.settings, self._first.loop
        least_steps = self.steps + max(settings.min_sample_timesteps_per_iteration or 0, 1)
        earliest_end = time.monotonic() + (settings.min_time_s_per_iteration or 0)
        measures: Measures = {"losses": {}, "learner": {}}
        assert isinstance(loop, OnPolicyLoop)
        with suppress(OutOfTime):
            while self.steps < least_steps or time.monotonic() < earliest_end:
                for member in self.members.values():
                    member.schedule(self.steps, observer.share_done)
                fragments = loop.collect_rollouts(self, observer)
                for name in self._team.trained:
                    data = [fragment[name] for fragment in fragments if name in fragment]
                    learnt = self.members[name].learn_from(data, self.steps, observer)
                    prefix = f"{name}/" if len(self.members) > 1 else ""
                    for group, values in learnt.items():
                        measures[group] |= {prefix + key: value for key, value in values.items()}
        if self._team.env.is_game:
            self.pool.offer(self._first.for_runners())
        return measures

    def sample(self, steps: int, observer: Observer, **options: Any) -> list[Any]:
        policies = self.for_runners()
        if self.pool.versions:
            policies[EARLIER] = self.pool.draw(self._first.for_runners())
        fragments = self._sampler.sample(policies, steps, observer.while_sampling, **options)
        self.steps += sum(fragment.steps for fragment in fragments)
        return [fragment.data for fragment in fragments]

    def evaluate(self, episodes: int, observer: Observer) -> list[Result]:
        return self._sampler.evaluate(self.for_runners(), episodes, observer.while_sampling)

    def policy(self) -> Policy:
        policies = {name: member.policy() for name, member in self.members.items()}
        return {**self._task.stamp, POLICIES: policies}

    def save(self) -> State:
        return {
            **self._task.stamp,
            **self._task.for_warm_starts,
            POLICIES: {name: member.save() for name, member in self.members.items()},
            "steps": self.steps,
            "pool": vars(self.pool),
        }

    def restore(self, saved: State, chunks: Iterable[Any | None], changed: Set[str]) -> None:
        for member, state in self._paired(saved, MisfitError):
            member.restore(state, (), changed)
        self.steps, self.pool = saved["steps"], OpponentPool(**saved["pool"])

    def warm_start(self, saved: State) -> None:
        for member, state in self._paired(saved, weights.unfit_warm_start):
            member.warm_start(state)

    def _paired(self, saved: State, refusal: weights.Refusal) -> list[tuple[ArrayEngine, State]]:
        if (theirs := saved.get(POLICIES, {})).keys() != self.members.keys():
            raise refusal(f"its policies are not {', '.join(self.members)}")
        return [(member, theirs[name]) for name, member in self.members.items()]

    def for_runners(self) -> Policy:
        return {name: member.for_runners() for name, member in self.members.items()}
