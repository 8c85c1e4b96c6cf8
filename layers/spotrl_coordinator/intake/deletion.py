"""Removes an ended run, or a group of them. The record goes last, so a crash only delays it."""

from datetime import datetime

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Group, Record
from spotrl_contract.storage import record_store
from spotrl_contract.storage.bucket import ConflictError, UnavailableError
from spotrl_coordinator import announce
from spotrl_coordinator.cloud import Cloud

_EMPTIED: dict[str, object] = {
    "deleting": True,
    "state": "stopped",
    "reason": "it is being deleted",
    "checkpoints": [],
    "unannounced": [],
    **dict.fromkeys(["latest", "best", "model"]),
}


def delete(cloud: Cloud, holder: Record | Group, asked_at: datetime) -> list[str]:
    """Returns the objections, if there are any."""
    if asked_at < holder.created_at.replace(microsecond=0):
        return [f"{holder.name} was started after this request"]
    if isinstance(holder, Record) and holder.group:
        return [f"{holder.name} is part of a group; delete {holder.group} as a whole"]
    bucket = cloud.bucket
    names = holder.runs if isinstance(holder, Group) else [holder.name]
    found = list(filter(None, (record_store.load(bucket, name) for name in names)))
    if busy := [record.name for record, _ in found if record.jobs or not record.ended]:
        return [f"{name} still has jobs; stop it first" for name in busy]
    for record, etag in found:
        if not all(announce.notify(cloud, record.name, record.unannounced).values()):
            raise UnavailableError(f"the ending of {record.name} could not be announced yet")
        run_keys = keys.RunKeys(record.name)
        closed = record.model_copy(update=_EMPTIED | {"generation": record.generation + 1})
        try:  # From here on no resume is accepted.
            bucket.put(run_keys.status, closed.to_bytes(), etag)
        except ConflictError:
            return delete(cloud, holder, asked_at)
        bucket.delete([e.key for e in bucket.entries(run_keys.root) if e.key != run_keys.status])
        bucket.delete([run_keys.status])
    if isinstance(holder, Group):
        bucket.delete([keys.RunKeys(holder.name).status])
    return []
