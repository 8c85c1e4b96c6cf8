"""Plays the baselines as training starts: to refuse a broken one, and to have lines to pass."""

import pickle
import time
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
        references[name] = Reference(training=_returns(played), evaluation=evaluation)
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
    played, budget = list[Episode](), _Budget(order)
    with closing(
        episodes.play(order.env, player, _EPISODES, _SEED, until=budget.cuts_step, **options)
    ) as play:
        for episode in play:
            played.append(episode)
            is_enough = len(played) >= _ENOUGH_EPISODES and budget.has_had_its_steps
            if is_enough or budget.spent_s is not None:
                break
    return played


def _evaluated(order: SurveyOrder, player: Player, opponents: list[Player]) -> Returns | None:
    """Only if all of the evaluation's episodes fit into the budget."""
    if not (settings := order.evaluation):
        return None
    layout = order.env.changed(settings.env_config), player, settings.episodes, settings.seed
    until = _Budget(order).cuts_step
    found = _returns(list(episodes.play(*layout, opponents=opponents, until=until)))
    return found if found and found.episodes == settings.episodes else None


def _returns(played: list[Episode]) -> Returns | None:
    """A cut episode is a long one, so the others are no fair sample without it."""
    if any(episode.was_cut for episode in played):
        return None
    return summarized([episode.total for episode in played])


class _Budget:
    """Once it is spent, the episode that is going has as long again to end."""

    def __init__(self, order: SurveyOrder) -> None:
        self._longest_s = order.longest_s
        self._steps_left = max(_SHARE * order.steps, _LEAST_STEPS)
        self._started = 0.0
        self.spent_s: float | None = None

    @property
    def has_had_its_steps(self) -> bool:
        return self._steps_left <= 0

    def cuts_step(self) -> bool:
        """The clock starts at the first step, since a simulator starts slowly."""
        self._started = self._started or time.monotonic()
        self._steps_left -= 1
        elapsed_s = time.monotonic() - self._started
        allowed_s = self._longest_s / (10 if self.has_had_its_steps else 2)
        if self.spent_s is None and elapsed_s > allowed_s:
            self.spent_s = elapsed_s
        return self.spent_s is not None and elapsed_s > 2 * self.spent_s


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
