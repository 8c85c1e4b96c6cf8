"""Whose fault a failure is decides whether it is tried again."""

from spotrl_contract.errors import SpotrlError


class MachineError(Exception):
    """Not the fault of the spec or the user's code, so worth another machine."""


class SimulatorError(Exception):
    """Worth another start. It holds the simulator's last lines, and then what happened."""


class UserError(SpotrlError):
    """It ends the run. `details` stands in for the traceback."""

    def __init__(self, message: str, details: str | None = None) -> None:
        super().__init__(message)
        self.details = details


class ExportError(UserError):
    """This policy cannot be made into a model, however well it is trained."""


class BaselineError(UserError):
    """The fault is in a rule or in another run's model, and not in the environment."""


class MisfitError(UserError):
    """A resume has changed what the checkpoint depends on. The coordinator undoes that."""

    def __init__(self, what: str) -> None:
        super().__init__(f"the changes do not fit the checkpoint: {what}; start a new run")
