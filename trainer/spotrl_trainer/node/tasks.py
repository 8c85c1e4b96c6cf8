"""Runs a task as a process of its own.

Ray ends its driver without an exception when the cluster dies, and users' code can crash the
interpreter. The supervisor must outlive both.
"""

import faulthandler
import logging
import os
import runpy
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from spotrl_contract.protocol.node_files import Outcome, Termination
from spotrl_trainer.node import output_throttle
from spotrl_trainer.node.failures import ending_for
from spotrl_trainer.node.fork_server import ForkServer
from spotrl_trainer.node.mailbox import Mailbox


def command(module: str, mailbox: Mailbox) -> list[str]:
    """By name, so that whoever starts a task need not import its libraries."""
    return [sys.executable, "-Pum", f"spotrl_trainer.{module}", str(mailbox.folder)]


def run_afresh(module: str, mailbox: Mailbox) -> None:
    subprocess.run(command(module, mailbox), check=False)


def run_forked(forks: ForkServer, module: str, mailbox: Mailbox) -> None:
    """The same, less the time for imports."""
    with forks.start(partial(_run_as_main, module, mailbox)) as task:
        task.poll(None)


def _run_as_main(module: str, mailbox: Mailbox, _: object) -> None:
    sys.argv[1:] = [str(mailbox.folder)]
    runpy.run_module(f"spotrl_trainer.{module}", run_name="__main__", alter_sys=True)


def set_up_logging() -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("spotrl_trainer")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def run(task: Callable[[Mailbox], Termination], otherwise: Outcome = "user_error") -> NoReturn:
    """Almost all that can raise in a task is the user's environment, settings or model."""
    set_up_logging()
    output_throttle.throttle()
    mailbox = Mailbox(Path(sys.argv[1]))
    faulthandler.enable((mailbox.folder / "crash").open("w"), all_threads=False)
    try:
        ending = task(mailbox)
    except (Exception, SystemExit) as error:
        ending = ending_for(error, otherwise)
        print(ending.traceback, file=sys.__stderr__)
    end(mailbox, ending)


def end(mailbox: Mailbox, ending: Termination) -> NoReturn:
    sys.stdout.flush()
    mailbox.post(ending)
    os._exit(0)  # Ray's and RLlib's own shutdown can hang; the supervisor ends what is left.
