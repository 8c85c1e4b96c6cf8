"""Plays the baselines as training starts: to refuse a broken one, and to have lines to pass."""

import itertools
import pickle
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from gymnasium import spaces

from spotrl_contract.protocol.node_files import Reference, Returns, Termination
from spotrl_contract.spec.schema.model import RANDOM
from spotrl_trainer.envs import episodes
from spotrl_trainer.envs.episodes import Episode
from spotrl_trainer.envs.players import Player, RandomPlay
from spotrl_trainer.envs.results import summarized
from spotrl_trainer.envs.spaces.actions import Actions
from spotrl_trainer.errors import BaselineError
from spotrl_trainer.evaluate import baselines, signs
from spotrl_trainer.node import tasks
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.train.diagnosis import Survey
from spotrl_trainer.train.side_tasks import SURVEY_ORDER, SurveyOrder

_EPISODES, _ENOUGH_EPISODES = 100, 25
_SEED = 2_000_000  # Apart from the export's episodes, and from an evaluation's.
_SHARE = 0.005  # Of the run's steps, for each play.
_LEAST_STEPS = 500
_REPEATED_STEPS = 500


def survey(order: SurveyOrder) -> Survey:
    """Raises BaselineError."""
    players = {n: baselines.player(f"baselines.{n}", own) for n, own in order.baselines.items()}
    watch, other, references = signs.Watch(), signs.Watch(), {}
    players[RANDOM] = RandomPlay()
    opponents = list(players.values()) if order.env.is_game else []
    for name, player in players.items():
        watchers = [watch] if name == RANDOM else []
        played = _played(order, player, watchers=watchers, opponents=opponents)
        evaluation = _evaluated(order, player, opponents)
        references[name] = Reference(training=_ended(played), evaluation=evaluation)
    enough = min(len(watch.rewards), _REPEATED_STEPS)
    again: dict[str, Any] = {"watchers": [other], "until": lambda: len(other.rewards) >= enough}
    list(episodes.play(order.env, RandomPlay(stream=1), _EPISODES, _SEED, **again))
    actions = Actions(watch.spaces[1]).space if watch.spaces else None
    return Survey(
        baselines=references,
        findings=dict(signs.findings(watch, played, other)),
        amounts=spaces.flatdim(actions) if isinstance(actions, spaces.Box) else 0,
    )


def _played(order: SurveyOrder, player: Player, **options: Any) -> list[Episode]:
    """Beyond its share of the steps, it goes on only until there are enough episodes."""
    played, until = list[Episode](), _budget(order)
    with closing(
        episodes.play(order.env, player, _EPISODES, _SEED, until=until, **options)
    ) as play:
        for episode in play:
            played.append(episode)
            if len(played) >= _ENOUGH_EPISODES and sum(e.steps for e in played) >= _steps(order):
                break
    return played


def _steps(order: SurveyOrder) -> float:
    return max(_SHARE * order.steps, _LEAST_STEPS)


def _evaluated(order: SurveyOrder, player: Player, opponents: list[Player]) -> Returns | None:
    """Only if all of the evaluation's episodes fit into the budget."""
    if not (settings := order.evaluation):
        return None
    env, until = order.env.changed(settings.env_config), _budget(order)
    layout = env, player, settings.episodes, settings.seed
    found = _ended(list(episodes.play(*layout, opponents=opponents, until=until)))
    return found if found and found.episodes == settings.episodes else None


def _ended(played: list[Episode]) -> Returns | None:
    return summarized([episode.total for episode in played if not episode.was_cut])


def _budget(order: SurveyOrder) -> Callable[[], bool]:
    """It is asked at each step. The clock starts at the first, since a simulator starts slowly."""
    calls, steps, started = itertools.count(), _steps(order), 0.0

    def is_spent() -> bool:
        nonlocal started
        started = started or time.monotonic()
        taken, elapsed_s = next(calls), time.monotonic() - started
        return elapsed_s > order.longest_s or (taken >= steps and elapsed_s > order.longest_s / 10)

    return is_spent


def _beside_training(mailbox: Mailbox) -> Termination:
    try:
        mailbox.post(survey(pickle.loads((mailbox.folder / SURVEY_ORDER).read_bytes())))
    except BaselineError:
        raise
    except Exception as error:  # A fault of the environment is for training to meet and report.
        return Termination(outcome="system_error", reason=repr(error))
    return Termination(outcome="finished", reason="")


if __name__ == "__main__":
    tasks.run(_beside_training, otherwise="system_error")
