"""A host's first process. It runs the trainer, and takes every descendant with it when it ends.

It ends when its connection to the cloud closes, which the system sees to even if that is killed.
"""

import multiprocessing
import os
import shutil
import signal
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from spotrl_trainer.node import keeper
from spotrl_trainer.node.fork_server import ForkServer

_TICK_S = 0.02


@dataclass(frozen=True)
class Boot:
    trainer: Callable[[], object]
    environment: dict[str, str]
    disk: Path
    log: Path


class Machine:
    """The cloud's side."""

    def __init__(self, forks: ForkServer, boot: Boot) -> None:
        self._connection = forks.start(partial(_run, boot))
        self._exit_code: int | None = None
        self.failure: str | None = None

    def terminate(self) -> None:
        self._send(signal.SIGTERM)

    def kill(self) -> None:
        self._send(signal.SIGKILL)
        self.exit_code(wait_s=None)
        self._connection.close()

    def exit_code(self, wait_s: float | None = 0) -> int | None:
        if self._exit_code is None and self._connection.poll(wait_s):
            self._exit_code = 1
            with suppress(EOFError, OSError):
                self._exit_code, self.failure = self._connection.recv()
        return self._exit_code

    def _send(self, number: int) -> None:
        with suppress(OSError):  # It has ended already.
            self._connection.send(number)


def _run(boot: Boot, cloud: Connection) -> None:
    os.setsid()
    keeper.adopt_orphans()
    os.environ.clear()
    os.environ.update(boot.environment)
    tempfile.tempdir = None  # It is read again, from the new TMPDIR.
    with boot.log.open("ab") as log, Path(os.devnull).open("rb") as nothing:
        for descriptor, file in enumerate([nothing, log, log]):
            os.dup2(file.fileno(), descriptor)
    trainer = multiprocessing.get_context("fork").Process(target=boot.trainer)
    trainer.start()
    signal.signal(signal.SIGTERM, lambda *_: trainer.terminate())  # It must live to tidy up.
    with suppress(EOFError, OSError):  # The cloud has ended.
        while trainer.is_alive():
            if cloud.poll(_TICK_S):
                if cloud.recv() == signal.SIGKILL:
                    break
                trainer.terminate()
    is_clean = trainer.exitcode == 0
    keeper.kill_descendants()
    failure = boot.disk / "ml/output/failure"
    ending = 0 if is_clean else 1, failure.read_text() if failure.exists() else None
    shutil.rmtree(boot.disk, ignore_errors=True)
    with suppress(OSError):
        cloud.send(ending)
