"""Removes an ended run, a group or search of them, or the sources and inputs that no run uses."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Answer, Group, Record
from spotrl_contract.storage import record_store, unused
from spotrl_contract.storage.bucket import (
    ABSENT,
    Bucket,
    ConflictError,
    Entry,
    Stored,
    UnavailableError,
)
from spotrl_coordinator import announce, audit
from spotrl_coordinator.cloud import Cloud

_CLEARING_BUDGET = timedelta(seconds=60)
_TRIALS_BUDGET = timedelta(seconds=20)  # A sweep has other runs to visit afterwards.
_EMPTIED: dict[str, object] = {
    "deleting": True,
    "state": "stopped",
    "reason": "it is being deleted",
    "checkpoints": [],
    "unannounced": [],
    **dict.fromkeys(["latest", "best", "model"]),
}


class RevivedError(Exception):
    """These runs were started again once their deletion had begun, too late to refuse it."""

    def __init__(self, runs: list[str]) -> None:
        self.runs = runs


def delete(cloud: Cloud, name: str, request: Stored) -> list[str]:
    """Returns any objections, before anything is deleted.

    The record goes last, so a crash only delays it.
    """
    while True:
        with suppress(ConflictError):
            return _delete_once(cloud, name, request)


def _delete_once(cloud: Cloud, name: str, request: Stored) -> list[str]:
    bucket = cloud.bucket
    entry, holder = bucket.head(_status(name)), record_store.find(bucket, name)
    if entry is None or holder is None:
        return []  # Another invocation has done it.
    if request.modified_at < holder.created_at.replace(microsecond=0):
        return [f"{name} was started after this request"]
    if isinstance(holder, Record) and holder.group and bucket.head(_status(holder.group)):
        return [f"{name} is part of {holder.group}; delete {holder.group} as a whole"]
    answer = holder.answers.get("delete")
    answer = answer if answer and answer.request == request.stamp else None
    if answer and answer.errors:
        return answer.errors
    names = holder.runs if isinstance(holder, Group) else [name]
    loaded = filter(None, (record_store.load(bucket, run) for run in names))
    found = [(record, etag) for record, etag in loaded if record.upload == holder.upload]
    if (now := bucket.head(_status(name))) is None or now.etag != entry.etag:
        raise ConflictError(f"{name} has changed, and may be a later run's name")
    busy = [record.name for record, _ in found if record.is_busy]
    if isinstance(holder, Record):
        busy += record_store.busy_trials(bucket, holder)
    if busy and (answer or any(record.deleting for record, _ in found)):
        raise RevivedError(busy)
    objections = [f"{run} still has jobs; stop it first" for run in busy]
    if not answer and (isinstance(holder, Group) or (busy and not holder.is_busy)):
        verdict = Answer(request=request.stamp, errors=objections)
        entry = _store_answer(bucket, holder, entry, verdict)
    if objections:
        return objections
    audit.log(bucket, request, name, "delete")  # After a crash there may be no run to see.
    for record, etag in [(record, _close(cloud, record, etag)) for record, etag in found]:
        if record.search:
            _delete_trials(cloud, record)
        _remove(bucket, record.name, etag)
    if isinstance(holder, Group):
        bucket.discard(entry)
    return []


def _store_answer(bucket: Bucket, holder: Record | Group, entry: Entry, answer: Answer) -> Entry:
    """Without this, one invocation might refuse to delete a group or search as another does it."""
    holder = holder.model_copy(update={"answers": holder.answers | {"delete": answer}})
    if isinstance(holder, Record):
        holder.revision += 1
    return replace(entry, etag=bucket.put(entry.key, holder.to_bytes(), entry.etag))


def _status(name: str) -> str:
    return keys.RunKeys(name).status


def _close(cloud: Cloud, record: Record, etag: str) -> str:
    """From here on no resume is accepted. Returns the record's last ETag."""
    if record.deleting:
        return etag
    if not all(announce.notify(cloud, record.name, record.unannounced).values()):
        raise UnavailableError(f"the ending of {record.name} could not be announced yet")
    closed = record.model_copy(update=_EMPTIED | {"generation": record.generation + 1})
    return cloud.bucket.put(_status(record.name), closed.to_bytes(), etag)


def _remove(bucket: Bucket, name: str, etag: str) -> None:
    """Spares a later run of this name, which a stalled invocation might otherwise meet."""
    run_keys = keys.RunKeys(name)
    files = [entry.key for entry in bucket.entries(run_keys.root) if entry.key != run_keys.status]
    if (status := bucket.head(run_keys.status)) and status.etag == etag:
        bucket.delete(files)
        bucket.discard(status)
    if bucket.head(run_keys.status):
        raise ConflictError(f"{name} was written to while it was being deleted")


def _delete_trials(cloud: Cloud, search: Record) -> None:
    """What there is no time for is left to the next sweep."""
    until, start = cloud.now() + _TRIALS_BUDGET, f"{search.name}.trial"
    for rest in list(cloud.bucket.folders(keys.RUNS + start)):
        if cloud.now() > until:
            raise unused.ClearingError
        with suppress(record_store.DamagedError):
            if (found := record_store.load(cloud.bucket, start + rest)) is None:
                continue
            trial, etag = found
            # A stalled step of an earlier search of this name may have left one behind.
            is_older = trial.group == search.name and trial.created_at < search.created_at
            if trial.trial and (trial.trial.search == search.id or is_older):
                if trial.is_busy:
                    raise RevivedError([trial.name])
                _remove(cloud.bucket, trial.name, _close(cloud, trial, etag))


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
    except record_store.DamagedError as error:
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
