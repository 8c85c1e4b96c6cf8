"""The Ray actor that steps environments on one core of one node."""

import faulthandler
import importlib
import math
import os
import time
import traceback
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from spotrl_trainer.envs import old_libraries
from spotrl_trainer.machine import output_throttle
from spotrl_trainer.machine.tasks import UserError, blame

_CONNECTORS = "env_to_module_connector"

Result = dict[str, float]  # A finished episode's return, and numbers from its last `info`.


@dataclass(frozen=True)
class Piece:
    """Part of a batch."""

    episodes: list[Any]
    steps: int
    seconds: float
    results: list[Result]
    metrics: dict[str, Any]
    connectors: dict[str, Any]


@dataclass(frozen=True)
class Crash:
    traceback: str
    fatal: bool = False
    place: str = ""


def _crash(error: BaseException) -> Crash:
    # RLlib wraps an environment's exception in an empty one of its own.
    cause = error.__cause__ if error.__cause__ and not str(error) else error
    details = "".join(traceback.format_exception(cause))
    return Crash(details, isinstance(cause, UserError), blame(details))


class Runner:
    def __init__(self, index: int) -> None:
        # What a segfault or a hang leaves here is read by the runner that takes this one's place.
        path = Path(os.environ["RAY_TMPDIR"]) / f"runner-{index}.stack"
        self._last_words = path.read_text() if path.exists() else ""
        self._stack_file = path.open("w")
        faulthandler.enable(self._stack_file, all_threads=False)
        output_throttle.throttle()
        old_libraries.restore()  # Before the settings arrive, which may import the user's code.
        self._env_runner: Any = None
        self._returns: dict[str, float] = defaultdict(float)
        self._players = importlib.import_module(
            "spotrl_trainer.rllib.env_runners"
        )  # Takes seconds.

    def last_words(self) -> str:
        return self._last_words

    def prepare(self, config: Any, number: int, info_keys: list[str], timeout_s: float) -> Any:
        def replace_env_runner() -> None:
            self._env_runner, crashed = None, self._env_runner
            if crashed:
                crashed.stop()
            self._env_runner = self._players.env_runner(config, number)

        self._returns.clear()
        self._info_keys = info_keys
        return self._guarded(replace_env_runner, timeout_s)

    def sample(self, state: dict[str, Any], timeout_s: float, **options: Any) -> Any:
        def piece() -> Piece:
            started, env_runner = time.perf_counter(), self._env_runner
            env_runner.set_state(state)
            episodes = env_runner.sample(**options)
            return Piece(
                episodes=episodes,
                steps=sum(episode.env_steps() for episode in episodes),
                results=self._results(episodes),
                metrics=env_runner.get_metrics(),
                connectors=env_runner.get_state(components=_CONNECTORS)[_CONNECTORS],
                seconds=time.perf_counter() - started,
            )

        return self._guarded(piece, timeout_s)

    def evaluate(self, state: dict[str, Any], timeout_s: float, episodes: int) -> Any:
        def results() -> list[Result]:
            found = []
            for chunks in self._players.evaluate(self._env_runner.config, state, episodes):
                found += self._results(chunks)
                self._watch_for_hang(timeout_s)
            return found

        return self._guarded(results, timeout_s)

    def _watch_for_hang(self, timeout_s: float) -> None:
        faulthandler.dump_traceback_later(timeout_s, exit=True, file=self._stack_file)

    def _guarded(self, work: Callable[[], Any], timeout_s: float) -> Any:
        self._watch_for_hang(timeout_s)
        try:
            return work()
        except Exception as error:
            return _crash(error)
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _results(self, chunks: list[Any]) -> list[Result]:
        for chunk in chunks:
            self._returns[chunk.id_] += float(chunk.get_return())
            if not math.isfinite(self._returns[chunk.id_]):
                raise UserError(f"it gave a reward of {self._returns[chunk.id_]}")
        return [
            {"episode_return": self._returns.pop(chunk.id_)} | self._numbers(chunk)
            for chunk in chunks
            if chunk.is_done
        ]

    def _numbers(self, chunk: Any) -> Result:
        agents = chunk.agent_episodes.values() if hasattr(chunk, "agent_episodes") else [chunk]
        info = ChainMap(*(agent.get_infos(-1) for agent in agents if self._info_keys))
        values = {key: float(info[key]) for key in self._info_keys if key in info}
        return {key: value for key, value in values.items() if math.isfinite(value)}


def means(results: Iterable[Result]) -> Result:
    values = defaultdict(list)
    for result in results:
        for key, value in result.items():
            values[key].append(value)
    return {key: fmean(each) for key, each in values.items()}
