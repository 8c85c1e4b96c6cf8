"""The base of every JSON file in the bucket. Each is read tolerantly, since releases mix."""

from typing import Literal

from pydantic import BaseModel, GetPydanticSchema

# Marks a Literal that a later release may extend: a word outside it is read as it is.
OPEN = GetPydanticSchema(lambda _, schema_of: schema_of(str))


class File(BaseModel):
    """Unknown keys are ignored, so that an older reader opens a newer file of the same format."""

    format: Literal[1] = 1

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()
