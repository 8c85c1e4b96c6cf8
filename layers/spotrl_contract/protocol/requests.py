"""What a file in `requests/<run>/` may say. An empty file is enough."""

from typing import Annotated, Any, Literal

from pydantic import Field

from spotrl_contract.spec.schema.values import CheckpointChoice, RunName, Section


class Request(Section):
    format: Literal[1] = 1
    id: str | None = None  # Any text, to tell this request's receipt from the last one's.


class StopRequest(Request):
    reason: Annotated[str, Field(max_length=500)] | None = None


class ExportRequest(Request):
    checkpoint: CheckpointChoice | None = None


class ResumeRequest(ExportRequest):
    """Any key of a spec may stand beside these, and is merged into the run's."""

    spec: dict[str, Any] | None = None  # A whole spec, in place of the run's.
    renew_images: bool = False  # Takes the images that their tags name today.
    keep_replay: bool = False  # Although the environment or its reward changes.


class PublishRequest(Request):
    """Also for `unpublish`."""

    name: RunName
    force: bool = False
