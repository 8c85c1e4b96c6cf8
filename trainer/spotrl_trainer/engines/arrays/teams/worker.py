"""A runner's work for several agents. Those that share a policy act in one forward pass."""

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
from spotrl_trainer.engines.arrays.teams.streams import RolloutBuilder, Stream
from spotrl_trainer.envs import episode_limit, episodes, seeding
from spotrl_trainer.envs.agents import ALL
from spotrl_trainer.envs.env_spec import EnvSpec
from spotrl_trainer.envs.episodes import Episode
from spotrl_trainer.envs.players import Act, Player, Seat
from spotrl_trainer.envs.results import Result, info_numbers
from spotrl_trainer.rollout.sampler import Policy, RolloutFragment

EARLIER = " earlier"  # The name under which runners get a version from the opponent pool.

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
            is_discrete = isinstance(acting.recipe.encoding.actions.raw, Discrete)
            return acting(seat, stochastic=scored and self.env.is_game and is_discrete)

        return seated

    def result(self, returns: dict[Any, float], info: Result) -> Result:
        by_policy = defaultdict[str, float](float)
        for agent, total in returns.items():
            by_policy[POLICY_RETURN + self.policy_of[agent]] += total
        return {"episode_return": sum(returns.values()), **by_policy, **info}

    def result_of(self, episode: Episode) -> Result:
        cut = {episode_limit.CUT: 1.0} if episode.was_cut else {}
        if self.env.is_game:
            return {"episode_return": episode.total, **episode.info, **cut}
        return self.result(episode.returns, episode.info | cut)


@dataclass
class _EnvCopy:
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
        self._builders: dict[str, RolloutBuilder] = {}
        count = team.recipe.settings.num_envs_per_env_runner
        self._copies = [_EnvCopy(team.recipe.env(number, index)) for index in range(count)]
        for index, copy in enumerate(self._copies):
            self._begin(copy, None if seed is None else seed + index)
        self._game_numbers = itertools.count(random.randrange(2**30))
        self._scoring_s = 0.0  # If negative, how far scoring has overrun its share.

    @torch.no_grad()
    def sample(self, policy: Policy, steps: int, **_: Any) -> RolloutFragment:
        started, results, taken = time.monotonic(), list[Result](), 0
        self._load(policy)
        self._builders = {name: RolloutBuilder() for name in self._team.trained}
        while taken < steps:
            for copy, actions in zip(self._copies, self._actions(), strict=True):
                results += self._step(copy, actions)
            taken += len(self._copies)
        for copy in self._copies:
            for agent, stream in copy.streams.items():
                if builder := self._builders.get(copy.policy_of[agent]):
                    builder.cut(stream)
        data = {}
        for name, builder in self._builders.items():
            if rollout := builder.rollout():
                rollout, *statistics = self._acting[name].normalize_rewards(rollout)
                data[name] = self._acting[name].algorithm.postprocess(rollout), *statistics
        if self._team.env.is_game:
            results = self._score_against_opponents(_SCORING_SHARE * (time.monotonic() - started))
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
        for copy in self._copies:
            copy.env.close()
        if "_scoring_env" in vars(self):
            self._scoring_env.close()

    @cached_property
    def _opponents(self) -> list[Player]:
        return self._team.opponents() if self._team.env.is_game else []

    @cached_property
    def _scoring_env(self) -> Any:
        return self._team.env.make()

    def _load(self, policy: Policy) -> None:
        for name, weights in policy.items():
            if name not in self._acting:
                self._acting[name] = Acting(self._team.recipe)
            self._acting[name].load(weights)
        self._has_earlier = EARLIER in policy

    def _begin(self, copy: _EnvCopy, seed: int | None = None) -> None:
        copy.waiting, copy.policy_of = copy.env.reset(seed=seed)[0], self._team.policy_of
        copy.streams, copy.returns = {}, defaultdict(float)
        if self._has_earlier and random.random() < _AGAINST_EARLIER:
            seat = random.choice(list(copy.policy_of))
            copy.policy_of = {a: p if a == seat else EARLIER for a, p in copy.policy_of.items()}

    def _actions(self) -> list[dict[Any, Any]]:
        """For each environment, by agent."""
        actions = [dict.fromkeys(copy.waiting) for copy in self._copies]
        turns = defaultdict(list)  # By policy.
        for index, copy in enumerate(self._copies):
            for agent, observation in copy.waiting.items():
                name = copy.policy_of[agent]
                if agent not in copy.streams:
                    copy.streams[agent] = Stream(self._acting[name].initial_states(1))
                turns[name].append((index, agent, observation, copy.streams[agent]))
        for name, rows in turns.items():
            acting = self._acting[name]
            indices, agents, observations, streams = zip(*rows, strict=True)
            obs = self._normalized_obs(acting, observations)
            states = torch.cat([stream.state for stream in streams])
            outputs, states = acting.act(obs, states, steps=0)
            columns = {"obs": obs} | {key: values.numpy() for key, values in outputs.items()}
            for n, action in enumerate(acting.recipe.decode(columns["actions"])):
                actions[indices[n]][agents[n]] = action
                if acting.algorithm.state_size:
                    streams[n].state = states[n : n + 1]
                if name in self._builders:
                    streams[n].rows.append({key: values[n] for key, values in columns.items()})
                    streams[n].rewards.append(0.0)
        return actions

    def _normalized_obs(self, acting: Acting, observations: Any) -> Array:
        encode, dtype = acting.recipe.encoding.observations.quick_encoder()
        raw = np.array([*map(encode, observations)] if encode else observations, dtype)
        return acting.normalize_obs(raw)

    def _step(self, copy: _EnvCopy, actions: dict[Any, Any]) -> list[Result]:
        obs, rewards, terminated, truncated, infos = copy.env.step(actions)
        for agent, reward in rewards.items():
            copy.returns[agent] += reward
            if agent in copy.streams and copy.streams[agent].rewards:
                copy.streams[agent].rewards[-1] += reward
        is_over = terminated.get(ALL) or truncated.get(ALL)
        left = {agent for flags in (terminated, truncated) for agent in flags if flags[agent]}
        for agent in [agent for agent in copy.streams if is_over or agent in left]:
            stream, name = copy.streams.pop(agent), copy.policy_of[agent]
            if builder := self._builders.get(name):
                has_ended = bool(terminated.get(agent if agent in left else ALL))
                final_obs = None
                if agent in obs and not has_ended:
                    final_obs = self._normalized_obs(self._acting[name], [obs[agent]])[0]
                builder.end(stream, has_ended, final_obs)
        copy.waiting = {agent: obs[agent] for agent in obs if agent not in left}
        if not is_over:
            return []
        info = info_numbers(ChainMap(*infos.values()), self._info_keys)
        result = self._team.result(copy.returns, info)
        self._begin(copy)
        return [result]

    def _score_against_opponents(self, allowed_s: float) -> list[Result]:
        """Games against the fixed opponents. They are not learnt from, so the verdict is fair."""
        team, results = self._team, list[Result]()
        until = time.monotonic() + allowed_s + min(self._scoring_s, 0)
        player = team.player(self._acting, scored=True)
        while time.monotonic() < until and len(results) < _MOST_SCORED:
            game = Episode(next(self._game_numbers))
            steps = episodes.steps(
                team.env, self._scoring_env, player, game, game.number, self._opponents, False
            )
            list(zip(episode_limit.steps(team.env.episode_limit_s), steps, strict=False))
            results.append(team.result_of(game))
        self._scoring_s = until - time.monotonic()
        return results
