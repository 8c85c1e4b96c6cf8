"""The base of every JSON file in the bucket."""

from typing import Literal

from pydantic import BaseModel


class File(BaseModel):
    """Unknown keys are ignored, so that an older reader opens a newer file of the same format."""

    format: Literal[1] = 1

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()
