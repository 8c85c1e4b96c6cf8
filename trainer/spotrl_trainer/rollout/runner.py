"""The process that runs an engine's worker on one core, and reports its crashes and hangs."""

import faulthandler
import importlib
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from spotrl_trainer.envs import env_snapshot
from spotrl_trainer.envs.compat import old_libraries
from spotrl_trainer.envs.external import simulator
from spotrl_trainer.envs.results import Result
from spotrl_trainer.node import output_throttle
from spotrl_trainer.rollout.crashes import Crash
from spotrl_trainer.rollout.sampler import Policy, RolloutFragment, Worker

Outcome = TypeVar("Outcome")


class Runner:
    _worker: Worker

    def __init__(self, index: int, preload: str) -> None:
        """The module `preload` takes seconds to import, which are spent before any order comes."""
        # What a segfault or a hang leaves here is read by the runner that takes this one's place.
        path = Path(os.environ["RAY_TMPDIR"]) / f"runner-{index}.stack"
        self._predecessors_stack = path.read_text() if path.exists() else ""
        self._stack_file = path.open("w")
        faulthandler.enable(self._stack_file, all_threads=False)
        output_throttle.throttle()
        old_libraries.offer()  # Before the settings arrive, which may import the user's code.
        importlib.import_module(preload)

    def predecessors_stack(self) -> str:
        """Empty after the first call."""
        stack, self._predecessors_stack = self._predecessors_stack, ""
        return stack

    def call(self, work: Callable[[], Outcome], timeout_s: float) -> Outcome | Crash:
        self._watch_for_hang(timeout_s)
        try:
            return work()
        except Exception as error:
            return Crash.of_exception(error)
        finally:
            faulthandler.cancel_dump_traceback_later()

    def prepare(self, make_worker: Callable[[], Worker], timeout_s: float) -> Crash | None:
        def replace_worker() -> None:
            simulator.end_all()  # First, or closing might wait for one that hangs.
            if crashed := vars(self).pop("_worker", None):
                crashed.close()
            self._worker = make_worker()

        return self.call(replace_worker, timeout_s)

    def sample(
        self, policy: Policy, steps: int, timeout_s: float, **options: Any
    ) -> RolloutFragment | Crash:
        def timed_fragment() -> RolloutFragment:
            started = time.perf_counter()
            fragment = self._worker.sample(policy, steps, **options)
            return replace(
                fragment, seconds=time.perf_counter() - started, kept=env_snapshot.take_kept()
            )

        return self.call(timed_fragment, timeout_s)

    def evaluate(self, policy: Policy, episodes: int, timeout_s: float) -> list[Result] | Crash:
        def results() -> list[Result]:
            found = []
            for some in self._worker.evaluate(policy, episodes):
                found += some
                self._watch_for_hang(timeout_s)
            return found

        return self.call(results, timeout_s)

    def _watch_for_hang(self, timeout_s: float) -> None:
        faulthandler.dump_traceback_later(timeout_s, exit=True, file=self._stack_file)
