"""Runs a program, and ends all that it started once this process's standard input closes.

The system closes that however the parent dies, so nothing outlives it even after SIGKILL. To the
descriptor in the first argument it writes the program's id, then each process's id and status
as it ends.
"""

import ctypes
import os
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """They become this process's children, instead of escaping."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        with suppress(ChildProcessError):
            os.wait()


def _exits() -> Iterator[tuple[int, int]]:
    with suppress(ChildProcessError):
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            yield found[0], os.waitstatus_to_exitcode(found[1])


def main(report: int, argv: list[str]) -> None:
    adopt_orphans()
    parent = os.getppid()  # A fork of the parent may hold the pipe open.
    try:
        program = subprocess.Popen(argv, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        sys.exit(f"cannot run {argv[0]}: {error.strerror}")
    try:
        os.write(report, b"%d\n" % program.pid)
        while os.getppid() == parent and not select.select([sys.stdin], [], [], 0.05)[0]:
            for ended in _exits():
                os.write(report, b"%d %d\n" % ended)
    finally:
        kill_descendants()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
