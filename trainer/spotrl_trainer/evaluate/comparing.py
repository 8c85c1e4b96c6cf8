"""`spotrl evaluate`: a model and some baselines, one after the other, on the same episodes."""

import math
import shutil
import tempfile
import time
from contextlib import ExitStack, closing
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
    """If the user named the baselines (`is_asked`), they are traced, and their faults raised."""
    notes, entries = list[str](), dict[str, verdicts.Entry | str]()
    asked = {n: baselines.player("--against", given) for n, given in against.items() if is_asked}
    model, play = ModelPlayer.of_card(folder, card), partial(episodes.play, env, seed=seeds.start)
    with ExitStack() as stack:
        table = stack.enter_context(tempfile.NamedTemporaryFile("w", newline="", encoding="utf-8"))
        tracer = Trace(table.file, list(env.info_signs))
        tracers: list[Watcher] = [tracer] if trace else []
        videos = [stack.enter_context(closing(_Video(video)))] if video else []
        watchers: list[Watcher] = [*tracers, *videos]
        started = time.monotonic()
        ours = [] if env.is_game else list(play(model, len(seeds), watchers=watchers))
        random_s = baselines.random_limit_s(time.monotonic() - started)
        for name, given in against.items():
            tracer.baseline = name
            if ours:  # The video is of the first play alone.
                watchers = tracers if is_asked else []
            try:
                other = asked.get(name) or baselines.player(f"baselines.{name}", given)
                if env.is_game:
                    games = list(play(model, len(seeds), opponents=[other], watchers=watchers))
                    entries[name] = verdicts.match(games)
                    ours += games
                else:
                    limit_s = random_s if given == RANDOM and not is_asked else math.inf
                    start = partial(play, other, len(ours), watchers=watchers)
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
        notes=[*cut, *(video.note for video in videos if video.note), *notes],
    )


class _Video(VideoRecorder):
    """A watcher of the first episode."""

    def __init__(self, path: Path) -> None:
        self._env: Any = None
        super().__init__(lambda: self._env.render(), path)

    def __call__(self, env: Any, step: Step) -> None:
        if not step.episode:
            self._env = env
            self.capture_frame()
