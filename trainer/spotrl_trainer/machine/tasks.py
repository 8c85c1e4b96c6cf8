"""How the supervisor and a task in its own process talk: through files in one folder.

A task is a separate process because Ray ends its driver without an exception when the cluster
dies, and because users' code can crash the interpreter.
"""

import errno
import faulthandler
import logging
import os
import re
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, TypeVar

from spotrl_contract.errors import SpotrlError
from spotrl_contract.protocol.file import File
from spotrl_contract.protocol.node_files import Outcome, Termination
from spotrl_contract.storage.bucket import UnavailableError
from spotrl_trainer.machine import ml_root, output_throttle

Message = TypeVar("Message", bound=File)


class MachineError(Exception):
    """Not the fault of the spec or the user's code, so worth another machine."""


class UserError(SpotrlError):
    def __init__(self, message: str, details: str | None = None) -> None:
        super().__init__(message)
        self.details = details


@dataclass(frozen=True)
class Mailbox:
    folder: Path

    def post(self, message: File) -> None:
        partial = self.folder / f"{type(message).__name__}.partial"
        partial.write_text(message.model_dump_json())
        partial.replace(partial.with_suffix(".json"))

    def read(self, kind: type[Message]) -> Message | None:
        path = self.folder / f"{kind.__name__}.json"
        return kind.model_validate_json(path.read_bytes()) if path.exists() else None

    def wait_for(self, kind: type[Message]) -> Message:
        while (message := self.read(kind)) is None:
            time.sleep(0.02)
        return message


def set_up_logging() -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("spotrl_trainer")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False


def blame(details: str) -> str:
    """The last line of the user's own code in a traceback."""
    code = re.escape(str(ml_root.find() / "code"))
    places = re.findall(rf'File "{code}/(.+?)", line (\d+)', details)
    return f" (at {':'.join(places[-1])})" if places else ""


def ending_for(error: BaseException, otherwise: Outcome) -> Termination:
    details = "".join(traceback.format_exception(error))
    reason, kind = f"{type(error).__name__}: {error}{blame(details)}", type(error)
    outcome: Outcome = "system_error"
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        reason = "the disk is full; raise volume_gb"
    elif isinstance(error, MemoryError) or kind.__name__ == "OutOfMemoryError":
        reason = "out of memory; choose a larger instance type or a smaller batch"
    elif isinstance(error, UserError):
        outcome, reason, details = "user_error", str(error), error.details or details
    elif not isinstance(error, MachineError | UnavailableError):
        outcome = "system_error" if kind.__module__ == "ray.exceptions" else otherwise
    return Termination(outcome=outcome, reason=reason, traceback=details)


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
        print(ending.traceback, file=sys.stderr)
    sys.stdout.flush()
    mailbox.post(ending)
    os._exit(0)  # Ray's and RLlib's own shutdown can hang; the supervisor ends what is left.
