"""Starts processes that need not import again what this one has imported.

`multiprocessing`'s fork server is a new interpreter, which would import it all a second time.
"""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection
from typing import NoReturn

from spotrl_trainer.errors import MachineError

Work = Callable[[Connection], object]


class ForkServer:
    def __init__(self) -> None:
        """Make it before any thread starts. Its forks are copies of this process as it is now."""
        self._lock = threading.Lock()
        self._requests, theirs = Pipe()
        if (pid := os.fork()) == 0:
            self._requests.close()
            _run_and_exit(_serve, theirs)
        self._pid = pid
        theirs.close()

    def start(self, work: Work) -> Connection:
        """Calls `work` in a new process, with a connection to the caller that ends when it does."""
        ours, theirs = Pipe()
        try:
            with self._lock, theirs:
                reduction.send_handle(self._requests, theirs.fileno(), self._pid)
            ours.send(work)
        except OSError as error:
            raise MachineError(
                "no process could be started, most likely for lack of memory"
            ) from error
        return ours


def _serve(requests: Connection) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that no zombies are left.
    with suppress(EOFError):
        while True:
            with Connection(reduction.recv_handle(requests)) as caller, suppress(OSError):
                if os.fork() == 0:  # If this fails, the caller's connection just ends.
                    requests.close()
                    _run_and_exit(_do_work, caller)


def _do_work(caller: Connection) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A child that kept the connection open would hide this process's death.
    os.set_inheritable(caller.fileno(), False)
    os.register_at_fork(after_in_child=caller.close)
    caller.recv()(caller)


def _run_and_exit(work: Work, connection: Connection) -> NoReturn:
    """A fork must never return into the stack that it was copied with."""
    try:
        work(connection)
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(0)
