"""A published name."""

from datetime import datetime

from spotrl_contract.protocol.file import File


class Publication(File):
    name: str
    run: str
    prefix: str  # Of its own copy of the model, which outlives the run.
    at: datetime
    episode_return: float | None
    verdict: str | None
