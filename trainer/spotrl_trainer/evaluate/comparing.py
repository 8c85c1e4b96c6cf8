"""`spotrl evaluate`: a model and some baselines, one after the other, on the same episodes."""

import math
import shutil
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from spotrl_contract.spec.schema.model import RANDOM
from spotrl_trainer.envs import episode_limit, episodes
from spotrl_trainer.envs.env_spec import EnvSpec
from spotrl_trainer.envs.episodes import Step, Watcher
from spotrl_trainer.envs.results import means
from spotrl_trainer.evaluate import baselines, verdicts
from spotrl_trainer.evaluate.playback import ModelPlayer
from spotrl_trainer.evaluate.trace import Trace
from spotrl_trainer.evaluate.video import VideoRecorder


@dataclass(frozen=True)
class Compared:
    returns: list[float]
    info: dict[str, float]
    baselines: dict[str, verdicts.Entry]
    verdict: str
    notes: list[str]


def compare(
    folder: Path,
    card: dict[str, Any],
    env: EnvSpec,
    seeds: range,
    against: dict[str, str],
    is_asked: bool,
    video: Path | None,
    trace: Path | None,
) -> Compared:
    """Baselines that the user `is_asked` for are traced too, and their faults are raised."""
    notes, entries = list[str](), dict[str, verdicts.Entry | str]()
    asked = {n: baselines.player("--against", given) for n, given in against.items() if is_asked}
    with ExitStack() as stack:
        table = stack.enter_context(tempfile.NamedTemporaryFile("w", newline="", encoding="utf-8"))
        tracer, film = Trace(table.file, list(env.info_signs)), _Film(video)
        tracing: list[Watcher] = [tracer] if trace else []
        model, started = ModelPlayer.of_card(folder, card), time.monotonic()
        stack.callback(film.close)
        first: list[Watcher] = [*tracing, film] if video else tracing
        ours = (
            []
            if env.is_game
            else list(episodes.play(env, model, len(seeds), seeds.start, watchers=first))
        )
        random_s = baselines.random_limit_s(time.monotonic() - started)
        for name, given in against.items():
            tracer.baseline = name
            options: dict[str, Any] = {"watchers": (tracing if is_asked else []) if ours else first}
            limit_s = random_s if given == RANDOM and not is_asked else math.inf
            try:
                other = asked.get(name) or baselines.player(f"baselines.{name}", given)
                if env.is_game:
                    games = list(
                        episodes.play(
                            env, model, len(seeds), seeds.start, opponents=[other], **options
                        )
                    )
                    entries[name], ours = verdicts.match(games), ours + games
                else:
                    start = partial(episodes.play, env, other, len(ours), seeds.start, **options)
                    theirs = baselines.within(limit_s, start)
                    entries[name] = verdicts.entry(ours, theirs, env.info_signs)
            except Exception as error:
                if is_asked or (given == RANDOM and not ours):
                    raise
                entries[name] = verdicts.failed(name, error, notes)
        if trace:  # Only now, so that a failure leaves an earlier file as it was.
            table.flush()
            trace.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(table.name, trace)
    returns = [episode.total for episode in ours]
    cut = [episode_limit.note("this model")] if ours[-1].was_cut else []
    return Compared(
        returns=returns,
        info=means(episode.info for episode in ours),
        baselines=verdicts.judged(entries),
        verdict=verdicts.sentence(fmean(returns), len(returns), entries),
        notes=[*cut, *film.notes, *notes],
    )


class _Film:
    """A watcher of the first episode."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._recorder: VideoRecorder | None = None

    def __call__(self, env: Any, step: Step) -> None:
        if self._path and not step.episode:
            self._recorder = self._recorder or VideoRecorder(env.render, self._path)
            self._recorder.shoot()

    @property
    def notes(self) -> list[str]:
        return [self._recorder.note] if self._recorder and self._recorder.note else []

    def close(self) -> None:
        if self._recorder:
            self._recorder.close()
