"""What a file in `requests/<run>/` may say. An empty file is enough."""

from typing import Annotated, Any, Literal

from pydantic import Field

from spotrl_contract.spec.values import CheckpointChoice, Section


class Request(Section):
    format: Literal[1] = 1
    id: str | None = None  # Any text, to tell this request's receipt from the last one's.


class StopRequest(Request):
    reason: Annotated[str, Field(max_length=500)] | None = None


class ExportRequest(Request):
    checkpoint: CheckpointChoice | None = None


class ResumeRequest(ExportRequest):
    """Each other key is merged into the spec's key of the same name."""

    stop: dict[str, Any] | None = None
    limits: dict[str, Any] | None = None
    primary: dict[str, Any] | None = None
    secondary: Any = None
    deadline: Any = None
