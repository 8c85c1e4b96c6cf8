"""An environment that fails now and then is restarted. One that is broken ends the run."""

import logging
import traceback
from dataclasses import dataclass
from typing import Self

from spotrl_trainer.errors import SimulatorError, UserError
from spotrl_trainer.node.failures import blame
from spotrl_trainer.node.redaction import redact

log = logging.getLogger(__name__)

_MOST_PER_RUNNER = 5  # In one iteration. More, and the environment is broken, not flaky.
_MOST_UNPROVEN = 2  # Of a simulator, for each runner, before the first iteration has finished.


@dataclass(frozen=True)
class Crash:
    traceback: str
    fatal: bool = False
    place: str = ""
    of_simulator: bool = False

    @classmethod
    def of_exception(cls, error: BaseException) -> Self:
        # A library may wrap an environment's exception in an empty one of its own.
        cause = error.__cause__ if error.__cause__ and not str(error) else error
        details = "".join(traceback.format_exception(cause))
        if isinstance(cause, SimulatorError):  # The client's traceback only shows a broken pipe.
            return cls(str(cause).strip(), of_simulator=True)
        return cls(details, isinstance(cause, UserError), blame(details))

    @classmethod
    def of_death(cls, stack: str, out_of_memory: bool) -> Self:
        """`stack` is what faulthandler wrote as the runner's process ended, if anything."""
        if stack.startswith("Timeout"):
            cause = "it hung for longer than limits.env_timeout"
        elif stack:
            cause = stack.partition("\n")[0]
        elif out_of_memory:
            cause = "it ran out of memory; choose a larger instance type"
        else:
            cause = "its process exited or was killed, perhaps out of memory"
        return cls(f"{redact(stack)[:6000]}\n{cause}")

    @property
    def summary(self) -> str:
        last_line = self.traceback.strip().rpartition("\n")[2]
        return last_line.rpartition("UserError: ")[2] + self.place


class Crashes:
    def __init__(self, count: int = 0, proven: bool = False) -> None:
        self.count = count
        self.last: str | None = None
        self._proven = proven  # Whether the environment has ever got through an iteration.
        self._recent = 0

    def add(self, crash: Crash, node: str, runners: int) -> None:
        """Raises UserError if it is not worth going on."""
        log.warning("the environment failed on %s:\n%s", node, crash.traceback)
        self.count += 1
        self.last = crash.traceback
        self._recent += 1
        # Simulators do fail to start now and then, which code that raises at once does not.
        unproven = not crash.of_simulator or self._recent > _MOST_UNPROVEN * max(runners, 1)
        if crash.fatal or (unproven and not self._proven):
            raise UserError(f"the environment failed: {crash.summary}", crash.traceback)
        if self._recent > _MOST_PER_RUNNER * max(runners, 1):
            times = f"{self._recent} times in one iteration"
            raise UserError(f"the environment failed {times}: {crash.summary}", crash.traceback)

    def end_iteration(self) -> None:
        self._proven = True
        self._recent = 0
