"""The failures that spotrl expects, and explains."""


class SpotrlError(Exception):
    """An expected failure. Its message names the cause and, where there is one, the remedy."""


class RefusedError(SpotrlError):
    """A spec or a request is faulty. `problems` has one sentence for each fault."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = list(problems)


class NoEffectWarning(UserWarning):
    """Something in a spec is accepted, and will have no effect."""
