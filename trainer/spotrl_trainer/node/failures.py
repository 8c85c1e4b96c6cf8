"""Turns an exception into the ending that a node reports."""

import errno
import re
import traceback

from spotrl_contract.protocol.node_files import Outcome, Termination
from spotrl_contract.storage.bucket import UnavailableError
from spotrl_trainer.errors import MachineError, MisfitError, SimulatorError, UserError
from spotrl_trainer.node import ml_root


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
    elif isinstance(error, SimulatorError):  # Another try may go better.
        details = str(error).strip()
        reason = details.rpartition("\n")[2]
    elif isinstance(error, UserError):
        outcome, reason, details = "user_error", str(error), error.details or details
    elif not isinstance(error, MachineError | UnavailableError):
        outcome = "system_error" if kind.__module__ == "ray.exceptions" else otherwise
    return Termination(
        outcome=outcome, reason=reason, traceback=details, misfit=kind is MisfitError
    )
