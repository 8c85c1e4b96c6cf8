"""The base of every JSON file in the bucket."""

from typing import Literal

from pydantic import BaseModel


class File(BaseModel):
    """Stored files must always open: a new field needs a default, and a dropped one is ignored."""

    format: Literal[1] = 1

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()
