"""The part of a record that a list of runs shows. The rest is most of the time to read one."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ValidationError

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.file import File
from spotrl_contract.protocol.node_files import Progress
from spotrl_contract.protocol.record import Job, Model, Record
from spotrl_contract.protocol.usage import Usage
from spotrl_contract.storage import record_store
from spotrl_contract.storage.bucket import Bucket, Stored

ENDED = {"succeeded", "failed", "stopped"}


class _Spec(BaseModel):
    algorithm: str | None
    command: str | list[str] | None = None
    entry_point: str | None
    env: str | None
    prices: dict[str, float]
    search: object = None
    tags: dict[str, str]


class RunSummary(File):
    name: str
    group: str | None
    state: str
    state_since: datetime
    created_at: datetime
    reason: str | None
    progress: Progress
    latest: str | None
    best: str | None
    model: Model | None
    spec: _Spec
    chosen: dict[str, Any] | None = None
    jobs: dict[str, Job]
    usage: list[Usage]
    trial: object = None
    stored: Stored | None = None

    @property
    def ended(self) -> bool:
        return self.state in ENDED


def read(bucket: Bucket, name: str) -> RunSummary | Record | None:
    """Raises as `record_store.load` does."""
    if (stored := bucket.get(keys.RunKeys(name).status, record_store.MAX_BYTES)) is None:
        return None
    try:
        summary = RunSummary.model_validate_json(stored.body)
    except ValidationError:
        return record_store.parse(stored)
    summary.stored = stored
    return summary


def whole(status: RunSummary | Record) -> Record:
    if isinstance(status, Record):
        return status
    assert status.stored
    return record_store.parse(status.stored)
