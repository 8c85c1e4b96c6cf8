"""What the doctor says of one subject."""

from collections.abc import Callable
from dataclasses import dataclass

from spotrl.backends.targets import aws_errors
from spotrl_contract.errors import SpotrlError


@dataclass(frozen=True)
class Finding:
    subject: str
    fault: str | None = None

    def __str__(self) -> str:
        return f"FAIL  {self.subject}: {self.fault}" if self.fault else f"ok    {self.subject}"


def check(subject: str, attempt: Callable[[], object]) -> Finding:
    try:
        with aws_errors():
            attempt()
    except SpotrlError as error:
        return Finding(subject, str(error))
    return Finding(subject)
