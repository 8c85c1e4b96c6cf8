"""The export's test: the model and each baseline play the same episodes, side by side."""

import json
import time
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import Scores
from spotrl_contract.spec.schema.model import RANDOM, Spec
from spotrl_trainer.envs import episodes
from spotrl_trainer.envs.env_spec import EnvSpec
from spotrl_trainer.envs.episodes import Episode
from spotrl_trainer.envs.players import Player
from spotrl_trainer.envs.results import means
from spotrl_trainer.errors import BaselineError
from spotrl_trainer.evaluate import baselines, verdicts
from spotrl_trainer.evaluate.baselines import FirstEpisode
from spotrl_trainer.node import watchdog
from spotrl_trainer.node.redaction import redact

_RULE_LIMIT_S = 3600  # Within an export's two hours.


def env_config(spec: Spec) -> dict[str, Any]:
    """What is merged over the spec's own."""
    chosen_by = spec.evaluation.env_config if spec.evaluation else {}
    return chosen_by if spec.export.env_config is None else spec.export.env_config


def first_seed(spec: Spec) -> int:
    """No episode that chose the checkpoint may judge it too."""
    chosen_by = spec.evaluation
    overlaps = chosen_by and chosen_by.seed < spec.test_episodes
    return chosen_by.seed + chosen_by.episodes if chosen_by and overlaps else 0


@dataclass
class Test:
    spec: Spec
    env: EnvSpec
    most_steps: int

    def __post_init__(self) -> None:
        self.seed = first_seed(self.spec)
        self.played: list[Episode] = []
        self._first = FirstEpisode()
        self._entries: dict[str, verdicts.Entry | str] = {}
        self._notes: list[str] = []
        self._due_at: dict[str, float] = {}
        self._baselines: dict[str, Future[tuple[list[Episode], FirstEpisode]]] = {}

    def start_baselines(self, where: Executor, expected_s: float) -> None:
        """The model's episodes are expected to take `expected_s`."""
        for name, given in ({} if self.env.is_game else baselines.of(self.spec)).items():
            limit_s = baselines.random_limit_s(expected_s) if name == RANDOM else _RULE_LIMIT_S
            layout = self.spec.test_episodes, self.seed, limit_s, self.most_steps
            key, hung_s = f"baselines.{name}", self.spec.limits.env_timeout.total_seconds()
            self._due_at[name] = time.monotonic() + limit_s + hung_s + watchdog.STARTING_S
            self._baselines[name] = where.submit(baselines.play, self.env, key, given, *layout)

    def play(self, model: Player) -> None:
        options: dict[str, Any] = {"most_steps": self.most_steps, "watchers": [self._first]}
        layout = self.env, model, self.spec.test_episodes, self.seed
        if not self.env.is_game:
            self.played = list(episodes.play(*layout, **options))
            return
        for name, given in baselines.of(self.spec).items():
            try:
                options["opponents"] = [baselines.player(f"baselines.{name}", given)]
                games = list(episodes.play(*layout, **options))
            except BaselineError as error:
                self._entries[name] = verdicts.failed(name, error, self._notes)
                continue
            self._entries[name], options["watchers"] = verdicts.match(games), []
            self.played += games

    @property
    def has_met_all(self) -> bool:
        return not self._notes

    def judge(self, folder: Path, notes: list[str]) -> tuple[Scores, dict[str, Any]]:
        """With the card's part. A baseline that fails costs its verdict, and never the model."""
        entries, plots = self._entries, {"policy": vars(self._first)}
        for name, playing in self._baselines.items():
            try:
                theirs, first = playing.result(max(self._due_at[name] - time.monotonic(), 0))
            except Exception as error:
                entries[name] = verdicts.failed(name, error, self._notes)
                continue
            entries[name] = verdicts.entry(self.played, theirs, self.env.info_signs)
            plots[verdicts.label(name) if name != "policy" else "baseline"] = vars(first)
        notes += map(redact, self._notes)
        (folder / keys.TEST_EPISODE).write_text(json.dumps(plots))
        judged = verdicts.judged(entries)
        mean = fmean(episode.total for episode in self.played)
        scores = Scores(
            episode_return=mean,
            info=means(episode.info for episode in self.played),
            verdict=verdicts.sentence(mean, len(self.played), entries) if entries else None,
            worse_than=[name for name, found in judged.items() if found["verdict"] == "worse"],
        )
        return scores, {"info": scores.info, "verdict": scores.verdict, "baselines": judged}
