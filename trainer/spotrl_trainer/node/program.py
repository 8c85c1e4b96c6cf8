"""A user's program: a process group under a keeper, with the last of what it printed."""

import functools
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO

import psutil

from spotrl_trainer.node import ml_root
from spotrl_trainer.node.redaction import redact

_NOT_STARTED = 127  # As in a shell.
_TAIL_CHARACTERS = 6000
_TAIL_BYTES = 5 * _TAIL_CHARACTERS  # So that its cut start, where a secret may be, is never shown.
_LAST_LINES = 30


@functools.cache
def _path() -> str:
    """With `python` as this interpreter. A link would lose its virtual environment."""
    folders = [Path(sys.executable).parent]
    if (folders[0] / "python").resolve() != Path(sys.executable).resolve():
        folders.insert(0, Path(tempfile.mkdtemp()))
        (folders[0] / "python").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
        (folders[0] / "python").chmod(0o755)
    return os.pathsep.join([*map(str, folders), os.environ["PATH"]])


class Program:
    def __init__(
        self,
        argv: list[str],
        variables: Mapping[str, str],
        show: Callable[[bytes], object],
        show_stdout: Callable[[bytes], object] | None = None,
    ) -> None:
        """`show` is given its stderr, and its stdout unless that has its own. b'' ends each."""
        self.status: int | None = None  # Negative for a signal.
        self.statuses: list[int] = []  # Also of those that outlived their parents.
        self._tail = b""
        self._closing = threading.Lock()
        exits, exits_end = os.pipe()
        output, output_end = os.pipe()
        printed, printed_end = os.pipe()
        keeper = [sys.executable, "-Pm", "spotrl_trainer.node.keeper", str(exits_end)]
        self._keeper = subprocess.Popen(
            [*keeper, *map(ml_root.relocated_text, argv)],
            env={**os.environ, "PYTHONUNBUFFERED": "1", "PATH": _path(), **variables},
            stdin=subprocess.PIPE,
            stdout=printed_end if show_stdout else output_end,
            stderr=output_end,
            pass_fds=[exits_end],
            start_new_session=True,
        )
        for end in (exits_end, output_end, printed_end):
            os.close(end)
        reports = os.fdopen(exits)
        self._id = int(reports.readline() or 0)
        self._readers = [
            threading.Thread(target=self._read_exits, args=[reports], daemon=True),
            threading.Thread(target=_pass_on, args=[output, self._keep, show], daemon=True),
            threading.Thread(target=_pass_on, args=[printed, show_stdout or len], daemon=True),
        ]
        for reader in self._readers:
            reader.start()

    @property
    def processes(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return psutil.Process(self._keeper.pid).children(recursive=True)
        return []

    @property
    def is_running(self) -> bool:
        return self.status is None

    @property
    def has_members(self) -> bool:
        """Whether any process of its group is left. A shell may end before its child does."""
        return self.send(0)

    def send(self, number: int) -> bool:
        with suppress(ProcessLookupError, PermissionError):
            if self._id:
                os.killpg(self._id, number)
                return True
        return False

    def close(self) -> None:
        """Kills whatever is left of it, in its group or not. Any thread may call it."""
        with self._closing:
            if self._keeper.returncode is None:
                self._keeper.communicate(b"\n")  # A fork of this process may hold the pipe open.
        for reader in self._readers:
            reader.join(timeout=5)

    @property
    def last_lines(self) -> str:
        """Whole once it is closed. Of a progress bar, only the last state."""
        tail = redact(self._tail.decode(errors="replace"))[-_TAIL_CHARACTERS:]
        text = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", tail)
        lines = [line.rstrip().rpartition("\r")[2] for line in text.split("\n")]
        return "\n".join([line for line in lines if line][-_LAST_LINES:])

    @property
    def how_it_ended(self) -> str:
        """With its last line."""
        status, last = self.status or 0, self.last_lines.rpartition("\n")[2].strip()[:300]
        if status in (-signal.SIGKILL, 128 + signal.SIGKILL):  # The second is a shell's report.
            return (
                "was killed, most likely for running out of memory; choose a larger instance type"
            )
        how = f"died ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
        if re.search("MemoryError|out of memory", last):
            how = "ran out of memory"
        return f"{how}: {last}" if last else how

    def _read_exits(self, reports: IO[str]) -> None:
        with reports:
            for line in reports:
                process, status = map(int, line.split())
                self.statuses.append(status)
                if process == self._id:
                    self.status = status
        if self.is_running:  # It was closed, or its keeper was killed.
            self.send(signal.SIGKILL)
            self.status = -signal.SIGKILL if self._id else _NOT_STARTED

    def _keep(self, chunk: bytes) -> None:
        self._tail = (self._tail + chunk)[-_TAIL_BYTES:]


def _pass_on(descriptor: int, *takers: Callable[[bytes], object]) -> None:
    with os.fdopen(descriptor, "rb", buffering=0) as pipe:
        for chunk in chain(iter(functools.partial(pipe.read, 2**16), b""), [b""]):
            for take in takers:
                take(chunk)
