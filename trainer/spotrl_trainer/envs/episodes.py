"""Plays seeded episodes in the user's own environment, one step at a time, for any player."""

import copy
from collections import ChainMap, defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spotrl_trainer.envs import episode_limit, games, making, seeding
from spotrl_trainer.envs.agents import ALL, ByAgent
from spotrl_trainer.envs.env_spec import EnvSpec
from spotrl_trainer.envs.players import Player, Seat
from spotrl_trainer.envs.results import info_numbers


class Step(NamedTuple):
    episode: int
    number: int
    observations: ByAgent  # As they were acted on.
    actions: ByAgent
    rewards: ByAgent
    terminated: bool
    truncated: bool
    info: dict[str, float]
    seat: Any


@dataclass
class Episode:
    number: int
    returns: dict[Any, float] = field(default_factory=lambda: defaultdict(float))  # By agent.
    info: dict[str, float] = field(default_factory=dict)
    steps: int = 0
    was_cut: bool = True
    seat: Any = None  # In a game: the player's own.

    @property
    def total(self) -> float:
        return sum(self.returns.values()) if self.seat is None else self.returns[self.seat]

    @property
    def rivals(self) -> list[float]:
        return [own for agent, own in self.returns.items() if agent != self.seat]


Watcher = Callable[[Any, Step], None]  # It is given the environment too.


def play(
    spec: EnvSpec,
    player: Player,
    count: int,
    seed: int = 0,
    *,
    opponents: Sequence[Player] = (),
    copies: int = 1,
    most_steps: int = episode_limit.MOST_STEPS,
    watchers: Iterable[Watcher] = (),
    until: Callable[[], bool] = lambda: False,
) -> Generator[Episode, None, None]:
    """Episode `n` has the seed `seed + n`, on the copy that an evaluation would give it.

    One is cut at its limit, or as soon as `until` holds, and none follows it.
    """
    copying = bool(watchers)
    with seeding.repeatable(seed):
        for index in range(copies):
            with closing(spec.make(index)) as env:
                for number in range(index, count, copies):
                    episode = Episode(number)
                    limit = episode_limit.steps(spec.episode_limit_s, most_steps)
                    playing = steps(spec, env, player, episode, seed + number, opponents, copying)
                    for _, step in zip(limit, playing, strict=False):
                        for watcher in watchers:
                            watcher(env, step)
                        if until():
                            break
                    yield episode
                    if episode.was_cut or until():
                        return


def steps(
    spec: EnvSpec,
    env: Any,
    player: Player,
    episode: Episode,
    seed: int,
    opponents: Sequence[Player] = (),
    copying: bool = True,
) -> Generator[Step, None, None]:
    """Plays `episode` and fills it in. Without `copying`, a Step is valid only until the next."""
    obs, by_agent = env.reset(seed=seed)[0], making.agent_spaces(env)
    if opponents:
        episode.seat, player = games.lineup(episode.number, list(by_agent), player, opponents)
        episode.returns.update(dict.fromkeys(by_agent, 0.0))
    acts = {
        agent: player(Seat(agent, *both, agent in spec.masked, seed))
        for agent, both in by_agent.items()
    }
    if None in acts:
        obs = {None: obs}
    info_keys = list(spec.info_signs)
    rivals = by_agent.keys() - {episode.seat} if opponents else set()
    while episode.was_cut:
        actions = {agent: acts[agent](own) for agent, own in obs.items()}
        before = copy.deepcopy((obs, actions)) if copying else (obs, actions)
        obs, rewards, terminated, truncated, infos = _step(env, actions)
        for agent, reward in rewards.items():
            episode.returns[agent] += float(reward)
        ends = bool(terminated.get(ALL)), bool(truncated.get(ALL))
        ours = (info for agent, info in infos.items() if agent not in rivals)
        episode.info = info_numbers(ChainMap(*ours), info_keys) if info_keys else {}
        episode.steps, episode.was_cut = episode.steps + 1, not any(ends)
        obs = {a: own for a, own in obs.items() if not (terminated.get(a) or truncated.get(a))}
        yield Step(
            episode.number, episode.steps - 1, *before, rewards, *ends, episode.info, episode.seat
        )


def _step(env: Any, actions: ByAgent) -> tuple[ByAgent, ...]:
    if None not in actions:
        return tuple(env.step(actions))
    obs, reward, terminated, truncated, info = env.step(actions[None])
    return {None: obs}, {None: reward}, {ALL: terminated}, {ALL: truncated}, {None: info}
