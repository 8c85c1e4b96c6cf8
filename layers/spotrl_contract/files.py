"""The base of every JSON file in the bucket, and the error for input that is refused."""

from typing import Literal

from pydantic import BaseModel


class File(BaseModel):
    """Unknown keys are ignored, so that an older reader opens a newer file of the same format."""

    format: Literal[1] = 1

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()


class SpotrlError(Exception):
    """An expected failure. Its message names the cause and, where there is one, the remedy."""


class RefusedError(SpotrlError):
    """A spec or a request is faulty. `problems` has one sentence for each fault."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = list(problems)
