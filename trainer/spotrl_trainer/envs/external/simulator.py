"""The process of one environment's simulator: started, watched, and ended with its children."""

import functools
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

import psutil

from spotrl_contract.spec.checks import commands
from spotrl_contract.spec.parse import durations
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.spec.schema.sections import PORT
from spotrl_trainer.errors import SimulatorError
from spotrl_trainer.node import node_log
from spotrl_trainer.node.output_throttle import Throttled
from spotrl_trainer.node.program import Program
from spotrl_trainer.node.redaction import redact

_LOOPBACK = "127.0.0.1"
_POLL_S = 0.05
_WATCH_S = 0.5
_DYING_S = 0.5  # A connection breaks a moment before the exit is known.
_LONGEST_LINE = 2000

_living: set["Simulator"] = set()
_printing = threading.Lock()


@dataclass(frozen=True)
class Settings:
    command: str | list[str]
    start_within_s: float
    timeout_s: float  # Of one call.

    @classmethod
    def of(cls, spec: Spec) -> Self | None:
        if spec.simulator is None:
            return None
        times = spec.simulator.start_within, spec.limits.env_timeout
        return cls(spec.simulator.command, *(time.total_seconds() for time in times))


def end_all() -> None:
    """Ends every simulator, even that of an environment which was abandoned half made."""
    for simulator in list(_living):
        simulator.end()


@functools.cache
def _log() -> Throttled:
    """One for the process, so that a restart brings no new quota."""
    return Throttled(node_log.stream())


class Simulator:
    def __init__(self, settings: Settings) -> None:
        with socket.create_server((_LOOPBACK, 0)) as probe:
            self._port: int = probe.getsockname()[1]
        self.address = f"{_LOOPBACK}:{self._port}"
        self._settings = settings
        self._unfinished_line = b""
        self._called_at: float | None = None
        self._fault = ""
        self._ended = threading.Event()
        argv = [word.replace(PORT, str(self._port)) for word in commands.as_argv(settings.command)]
        self._program = Program(argv, {}, self._show)
        _living.add(self)

    def serve(self, make: Callable[[str], Any]) -> Any:
        """The environment for its address, made once it listens. Closing that ends it."""
        try:
            self._await_port()
            threading.Thread(target=self._watch, daemon=True).start()
            with self._calling():
                env = make(self.address)
        except BaseException:
            self.end()
            raise
        env.reset, env.step = self._calling()(env.reset), self._calling()(env.step)
        env.close = functools.partial(self._close, env.close)
        return env

    def end(self) -> None:
        self._ended.set()
        self._program.close()
        _living.discard(self)

    @property
    def _is_alive(self) -> bool:
        """A script may put the simulator in the background, and exit."""
        program = self._program
        return program.is_running or (program.status == 0 and bool(program.processes))

    def _await_port(self) -> None:
        """Without connecting, since a simple server accepts only once."""
        deadline = time.monotonic() + self._settings.start_within_s
        while not self._listens():
            if not self._is_alive:
                raise self._failure()
            if time.monotonic() > deadline:
                within = durations.show(durations.parse(self._settings.start_within_s))
                self._fault = f"did not listen on its port within {within} (simulator.start_within)"
                raise self._failure()
            time.sleep(_POLL_S)

    def _listens(self) -> bool:
        for process in self._program.processes:
            with suppress(psutil.Error):
                connections = process.net_connections("tcp")
                if any(c.status == "LISTEN" and c.laddr.port == self._port for c in connections):
                    return True
        return False

    def _watch(self) -> None:
        """Ending it breaks the connection, and so frees a client that would wait for ever."""
        while not self._ended.wait(_WATCH_S):
            since = self._called_at
            if since and time.monotonic() - since > self._settings.timeout_s:
                self._fault = "hung for longer than limits.env_timeout"
            if self._fault or not self._is_alive:
                self.end()

    @contextmanager
    def _calling(self) -> Iterator[None]:
        self._called_at = time.monotonic()
        try:
            yield
        except Exception as error:
            deadline = time.monotonic() + _DYING_S
            while self._is_alive and time.monotonic() < deadline:
                time.sleep(_POLL_S)
            if self._fault or not self._is_alive:
                raise self._failure() from error
            raise
        finally:
            self._called_at = None

    def _close(self, close_client: Callable[[], None]) -> None:
        with suppress(Exception), self._calling():
            close_client()
        self.end()

    def _failure(self) -> SimulatorError:
        self.end()
        what, lines = self._fault or self._program.how_it_ended, self._program.last_lines
        return SimulatorError(f"\n{lines}\nthe simulator {what}")

    def _show(self, output: bytes) -> None:
        *lines, rest = (self._unfinished_line + output).split(b"\n")
        self._unfinished_line = rest[: 5 * _LONGEST_LINE]
        with _printing:
            for line in lines:
                text = redact(line[: 5 * _LONGEST_LINE].decode(errors="replace"))
                _log().write(f"simulator {self._port}: {text[:_LONGEST_LINE].rstrip()}\n")
