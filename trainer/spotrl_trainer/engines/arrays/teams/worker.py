"""A runner's work for several agents. All that are to act by one policy are one batch."""

import itertools
import random
import time
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete

from spotrl_contract.spec.schema.model import POLICY_RETURN
from spotrl_contract.spec.schema.sections import Evaluation
from spotrl_trainer.engines.arrays.acting import Acting
from spotrl_trainer.engines.arrays.buffers.rollout import Array
from spotrl_trainer.engines.arrays.recipe import Recipe
from spotrl_trainer.engines.arrays.teams.streams import Log, Stream
from spotrl_trainer.envs import episode_limit, episodes, seeding
from spotrl_trainer.envs.agents import ALL
from spotrl_trainer.envs.env_spec import EnvSpec
from spotrl_trainer.envs.episodes import Episode
from spotrl_trainer.envs.players import Act, Player, Seat
from spotrl_trainer.envs.results import Result, info_numbers
from spotrl_trainer.rollout.sampler import Policy, RolloutFragment

EARLIER = " earlier"  # Among the policies for runners: a version from the pool.

_AGAINST_EARLIER = 0.1  # The share of games. More would pull a mixed strategy off its balance.
_SCORING_SHARE = 0.1  # Of the time that sampling takes.
_MOST_SCORED = 50  # Games in one fragment.


@dataclass(frozen=True)
class Team:
    recipes: dict[str, Recipe]  # By policy. They differ only in their spaces.
    policy_of: dict[Any, str]
    trained: list[str]
    env: EnvSpec
    opponents: Callable[[], list[Player]]  # The fixed ones, in a game.

    @property
    def recipe(self) -> Recipe:
        return next(iter(self.recipes.values()))

    def player(self, by_policy: dict[str, Acting], scored: bool) -> Player:
        def seated(seat: Seat) -> Act:
            acting = by_policy[self.policy_of[seat.agent]]
            is_choice = isinstance(acting.recipe.encoding.actions.raw, Discrete)
            return acting(seat, mixes=scored and self.env.is_game and is_choice)

        return seated

    def result(self, returns: dict[Any, float], info: Result) -> Result:
        by_policy = defaultdict[str, float](float)
        for agent, own in returns.items():
            by_policy[POLICY_RETURN + self.policy_of[agent]] += own
        return {"episode_return": sum(returns.values()), **by_policy, **info}

    def result_of(self, episode: Episode) -> Result:
        cut = {episode_limit.CUT: 1.0} if episode.was_cut else {}
        if self.env.is_game:
            return {"episode_return": episode.total, **episode.info, **cut}
        return self.result(episode.returns, episode.info | cut)


@dataclass
class _Table:
    """One environment, and its episode so far."""

    env: Any
    waiting: dict[Any, Any] = field(default_factory=dict)  # The observations to act on.
    policy_of: dict[Any, str] = field(default_factory=dict)
    streams: dict[Any, Stream] = field(default_factory=dict)
    returns: dict[Any, float] = field(default_factory=dict)


class TeamWorker:
    """A fragment's data has, by policy, what `ArrayWorker`'s has."""

    def __init__(self, team: Team, number: int, seed: int | None) -> None:
        seeding.seed_process(seed)
        self._team = team
        self._acting = {name: Acting(recipe) for name, recipe in team.recipes.items()}
        self._info_keys = team.recipe.spec.info_keys
        self._has_earlier = False
        self._logs: dict[str, Log] = {}
        count = team.recipe.settings.num_envs_per_env_runner
        self._tables = [_Table(team.recipe.env(number, index)) for index in range(count)]
        for index, table in enumerate(self._tables):
            self._begin(table, None if seed is None else seed + index)
        self._games = itertools.count(random.randrange(2**30))
        self._scoring_s = 0.0  # That may still be spent.

    @torch.no_grad()
    def sample(self, policy: Policy, steps: int, **_: Any) -> RolloutFragment:
        started, results, taken = time.monotonic(), list[Result](), 0
        self._load(policy)
        self._logs = {name: Log() for name in self._team.trained}
        while taken < steps:
            for table, actions in zip(self._tables, self._actions(), strict=True):
                results += self._step(table, actions)
            taken += len(self._tables)
        for table in self._tables:
            for agent, stream in table.streams.items():
                if log := self._logs.get(table.policy_of[agent]):
                    log.cut(stream)
        data = {}
        for name, log in self._logs.items():
            if rollout := log.rollout():
                rollout, *moments = self._acting[name].finished(rollout)
                data[name] = self._acting[name].algorithm.postprocess(rollout), *moments
        if self._team.env.is_game:
            results = self._strength(_SCORING_SHARE * (time.monotonic() - started))
        return RolloutFragment(data, taken, results)

    def evaluate(self, policy: Policy, count: int) -> Iterator[list[Result]]:
        team, recipe = self._team, self._team.recipe
        self._load(policy)
        settings = recipe.spec.evaluation or Evaluation()
        played = episodes.play(
            team.env.changed(settings.env_config),
            team.player(self._acting, scored=True),
            count,
            settings.seed,
            opponents=self._opponents,
            copies=seeding.copies(count, recipe.settings.num_envs_per_env_runner),
        )
        yield from ([team.result_of(episode)] for episode in played)

    def close(self) -> None:
        for table in self._tables:
            table.env.close()
        if "_arena" in vars(self):
            self._arena.close()

    @cached_property
    def _opponents(self) -> list[Player]:
        return self._team.opponents() if self._team.env.is_game else []

    @cached_property
    def _arena(self) -> Any:
        return self._team.env.make()

    def _load(self, policy: Policy) -> None:
        for name, own in policy.items():
            if name not in self._acting:
                self._acting[name] = Acting(self._team.recipe)
            self._acting[name].load(own)
        self._has_earlier = EARLIER in policy

    def _begin(self, table: _Table, seed: int | None = None) -> None:
        table.waiting, table.policy_of = table.env.reset(seed=seed)[0], self._team.policy_of
        table.streams, table.returns = {}, defaultdict(float)
        if self._has_earlier and random.random() < _AGAINST_EARLIER:
            seat = random.choice(list(table.policy_of))
            table.policy_of = {a: p if a == seat else EARLIER for a, p in table.policy_of.items()}

    def _actions(self) -> list[dict[Any, Any]]:
        """For each table."""
        turns, actions = defaultdict(list), [dict.fromkeys(t.waiting) for t in self._tables]
        for table, own in zip(self._tables, actions, strict=True):
            for agent, observation in table.waiting.items():
                name = table.policy_of[agent]
                if agent not in table.streams:
                    table.streams[agent] = Stream(self._acting[name].first_states(1))
                turns[name].append((own, agent, observation, table.streams[agent]))
        for name, rows in turns.items():
            acting, (places, agents, observations, streams) = (
                self._acting[name],
                zip(*rows, strict=True),
            )
            obs = self._inputs(acting, observations)
            outputs, states = acting.act(obs, torch.cat([own.state for own in streams]), steps=0)
            columns = {"obs": obs} | {key: values.numpy() for key, values in outputs.items()}
            for n, action in enumerate(acting.recipe.decode(columns["actions"])):
                places[n][agents[n]], stream = action, streams[n]
                stream.state = states[n : n + 1] if acting.algorithm.state_size else stream.state
                if name in self._logs:
                    stream.rows.append({key: values[n] for key, values in columns.items()})
                    stream.rewards.append(0.0)
        return actions

    def _inputs(self, acting: Acting, observations: Any) -> Array:
        encode, dtype = acting.recipe.encoding.observations.quick_encoder()
        return acting.filtered(
            np.array([*map(encode, observations)] if encode else observations, dtype)
        )

    def _step(self, table: _Table, actions: dict[Any, Any]) -> list[Result]:
        obs, rewards, terminated, truncated, infos = table.env.step(actions)
        for agent, reward in rewards.items():
            table.returns[agent] += reward
            if agent in table.streams and table.streams[agent].rewards:
                table.streams[agent].rewards[-1] += reward
        is_over = terminated.get(ALL) or truncated.get(ALL)
        left = {agent for flags in (terminated, truncated) for agent in flags if flags[agent]}
        for agent in [agent for agent in table.streams if is_over or agent in left]:
            stream, name = table.streams.pop(agent), table.policy_of[agent]
            if log := self._logs.get(name):
                has_ended = bool(terminated.get(agent if agent in left else ALL))
                is_shown = agent in obs and not has_ended
                final = self._inputs(self._acting[name], [obs[agent]])[0] if is_shown else None
                log.end(stream, has_ended, final)
        table.waiting = {agent: own for agent, own in obs.items() if agent not in left}
        if not is_over:
            return []
        info = info_numbers(ChainMap(*infos.values()), self._info_keys)
        result = self._team.result(table.returns, info)
        self._begin(table)
        return [result]

    def _strength(self, allowed_s: float) -> list[Result]:
        """Games against the fixed opponents. They are not learnt from, so the verdict is fair."""
        team, results = self._team, list[Result]()
        until = time.monotonic() + allowed_s + min(self._scoring_s, 0)
        player = team.player(self._acting, scored=True)
        while time.monotonic() < until and len(results) < _MOST_SCORED:
            game = Episode(next(self._games))
            steps = episodes.steps(
                team.env, self._arena, player, game, game.number, self._opponents, False
            )
            list(zip(episode_limit.steps(team.env.episode_limit_s), steps, strict=False))
            results.append(team.result_of(game))
        self._scoring_s = until - time.monotonic()
        return results
