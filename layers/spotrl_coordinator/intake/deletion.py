"""Removes an ended run, a group of them, or the sources and inputs that no run uses."""

from datetime import datetime, timedelta

from spotrl_contract.errors import TooOldError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Group, Record
from spotrl_contract.storage import record_store, unused
from spotrl_contract.storage.bucket import ABSENT, Bucket, ConflictError, UnavailableError
from spotrl_coordinator import announce
from spotrl_coordinator.cloud import Cloud

_CLEARING_BUDGET = timedelta(seconds=60)
_EMPTIED: dict[str, object] = {
    "deleting": True,
    "state": "stopped",
    "reason": "it is being deleted",
    "checkpoints": [],
    "unannounced": [],
    **dict.fromkeys(["latest", "best", "model"]),
}


def delete(cloud: Cloud, holder: Record | Group, asked_at: datetime) -> list[str]:
    """Returns any objections. The record goes last, so a crash only delays it."""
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


def delete_unused(cloud: Cloud) -> list[str]:
    """Returns any objections."""
    bucket, until = cloud.bucket, cloud.now() + _CLEARING_BUDGET
    last = bucket.head(keys.CLEARING)
    if unused.is_being_cleared(bucket, cloud.now()):
        raise unused.ClearingError
    try:
        bucket.put(keys.CLEARING, until.isoformat().encode(), last.etag if last else ABSENT)
    except ConflictError:
        raise unused.ClearingError from None
    try:
        return _clear(cloud, until)
    except (record_store.DamagedError, TooOldError) as error:
        return [f"what a run uses cannot be known: {error}"]
    finally:
        bucket.delete([keys.CLEARING])


def _clear(cloud: Cloud, until: datetime) -> list[str]:
    bucket, records = cloud.bucket, []
    if objections := _unanswered(bucket):  # Each leaves its inbox once a record names its files.
        return objections
    for name in bucket.folders(keys.RUNS):
        if cloud.now() > until:
            return ["there are too many runs to read in a minute; delete some of them first"]
        if isinstance(found := record_store.find(bucket, name), Record):
            records.append(found)
    free = [entry.key for entry in unused.find(bucket, records, cloud.now()).free]
    for start in range(0, len(free), 1000):
        if cloud.now() > until:
            return [f"{len(free) - start:,} files are left, for lack of time; ask again"]
        if objections := _unanswered(bucket):  # One that came meanwhile.
            return objections
        bucket.delete(free[start : start + 1000])
    return []


def _unanswered(bucket: Bucket) -> list[str]:
    specs = [e.key for e in bucket.entries(keys.JOBS) if not e.key.endswith("/")]
    specs += [e.key for e in bucket.entries(keys.REQUESTS) if e.key.endswith("/resume")]
    return [f"{key} has not been answered yet; try again in a minute" for key in specs[:1]]
