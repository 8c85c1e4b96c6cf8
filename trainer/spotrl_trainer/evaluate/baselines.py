"""The players that a run's policy is held against."""

import tempfile
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from spotrl_contract.spec.schema.model import RANDOM, Spec
from spotrl_trainer.envs import episodes
from spotrl_trainer.envs.env_spec import EnvSpec
from spotrl_trainer.envs.episodes import Episode, Step
from spotrl_trainer.envs.players import Player, RandomPlay, Rule
from spotrl_trainer.envs.spaces import columns
from spotrl_trainer.evaluate.playback import OtherModel

_MOST_POINTS, _MOST_ACTIONS = 500, 4


def of(spec: Spec) -> dict[str, str]:
    return spec.baselines | {RANDOM: RANDOM}


def players(named: dict[str, str]) -> list[Player]:
    """The named baselines, and then random play."""
    return [*(player(f"baselines.{name}", given) for name, given in named.items()), RandomPlay()]


def random_limit_s(models_s: float) -> float:
    """Random episodes may last far longer than a model's, so fewer of them may be played."""
    return max(4 * models_s, 20)


def player(key: str, given: str) -> Player:
    """`given` is `random`, a rule, or the address or the path of a model."""
    if given == RANDOM:
        return RandomPlay()
    if not given.startswith("s3://"):
        return OtherModel(key, Path(given)) if given.endswith(".onnx") else Rule(key, given)
    from spotrl_trainer.node import host  # A model's folder is played without boto3.
    from spotrl_trainer.session.checkpoints.uploads import retrying

    with tempfile.TemporaryDirectory() as scratch:
        bucket, path = host.connect(), Path(scratch, "model")
        retrying(partial(bucket.download, bucket.key_of(given), path))
        return OtherModel(key, path)


@dataclass
class FirstEpisode:
    """A watcher. It keeps no observations, which may be the user's private data."""

    returns: list[float] = field(default_factory=list)  # So far, after each step.
    actions: dict[str, list[float]] = field(default_factory=dict)

    def __call__(self, env: Any, step: Step) -> None:
        if step.episode or step.number >= _MOST_POINTS:
            return
        ours = (own for agent, own in step.rewards.items() if step.seat in (None, agent))
        self.returns.append(sum(self.returns[-1:]) + sum(map(float, ours)))
        if None in step.actions:
            named = columns.values("action", env.action_space, step.actions[None])
            for name in list(named)[:_MOST_ACTIONS]:
                self.actions.setdefault(name, []).append(float(named[name]))


def play(
    env: EnvSpec, key: str, given: str, count: int, seed: int, limit_s: float, most_steps: int
) -> tuple[list[Episode], FirstEpisode]:
    first, baseline = FirstEpisode(), player(key, given)
    start = partial(
        episodes.play, env, baseline, count, seed, most_steps=most_steps, watchers=[first]
    )
    return within(limit_s, start), first


def within(limit_s: float, start: Callable[..., Generator[Episode, None, None]]) -> list[Episode]:
    """Plays `start(until=...)`. No episode begins after half of the time, so the last can end.

    A deadline mostly falls in a long episode, so those that end before it are not a fair sample.
    """
    played, started = [], time.monotonic()
    with closing(start(until=lambda: time.monotonic() - started > limit_s)) as playing:
        for episode in playing:
            played.append(episode)
            if time.monotonic() - started > limit_s / 2:
                break
    return played
