"""Brings a deleted run, group or search back, by its deletion's steps in reverse."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Answer, Group, Record
from spotrl_contract.storage import record_store, unused
from spotrl_contract.storage.bucket import ABSENT, ConflictError
from spotrl_coordinator.adapters.versions import Versions
from spotrl_coordinator.cloud import Cloud

_BUDGET = timedelta(seconds=45)
_BOOKMARK = "restored-to"


def restore(cloud: Cloud, name: str, stamp: str) -> list[str]:
    """Returns any objections."""
    if not cloud.settings.keep_deleted_days:
        return ["deleted runs are kept only by a stack with KeepDeletedDays"]
    is_deleting = cloud.bucket.head(keys.RunKeys(name).request("delete"))
    if is_deleting or unused.is_being_cleared(cloud.bucket, cloud.now()):
        raise unused.ClearingError
    try:
        _Restoring(cloud, Answer(request=stamp), cloud.now() + _BUDGET).bring(name, None)
    except ConflictError:  # Another invocation is at it, or the name has just been taken.
        raise unused.ClearingError from None
    except RefusedError as refusal:
        return refusal.problems
    return []


@dataclass(frozen=True)
class _Restoring:
    cloud: Cloud
    answer: Answer
    until: datetime

    def bring(self, name: str, whole: Record | Group | None) -> None:
        bucket, key = self.cloud.bucket, keys.RunKeys(name).status
        holder = record_store.find(bucket, name)
        if holder and not (isinstance(holder, Record) and holder.deleting):
            is_back = whole and whole.upload == holder.upload
            if is_back or holder.answers.get("restore") == self.answer:
                return
            raise RefusedError(f"there is a run named {name}; only a deleted one can be restored")
        found = self._before_deletion(name)
        if isinstance(whole, Record) and not (found and _is_trial_of(whole, found[0])):
            return  # A trial whose values were refused never had a run.
        if found is None:
            days = self.cloud.settings.keep_deleted_days
            raise RefusedError(f"no run named {name} was deleted within KeepDeletedDays ({days:g})")
        last, closed, closed_at = found
        if whole and last.upload != whole.upload:
            raise RefusedError(f"the name {name} has been used by another run since")
        if isinstance(last, Record) and last.group and not whole:
            raise RefusedError(f"{name} was part of {last.group}; restore {last.group} as a whole")
        etag = ABSENT
        if isinstance(last, Record) and closed:
            held = bucket.head(key) if holder else None  # It holds the name, and takes no request.
            etag = held.etag if held else bucket.put(key, closed.to_bytes(), ABSENT)
            self._undelete(last, closed_at)
            last.generation, last.unannounced = closed.generation, []
        for member in last.runs if isinstance(last, Group) else last.trial_runs:
            self.bring(member, last)
        last.answers["restore"] = self.answer
        bucket.put(key, last.to_bytes(), etag)

    def _before_deletion(self, name: str) -> tuple[Record | Group, Record | None, datetime] | None:
        """Also the emptied record that its deletion began with, and when that was written."""
        days, closed, closed_at = self.cloud.settings.keep_deleted_days, None, self.cloud.now()
        for stored in Versions(self.cloud.bucket).newest(keys.RunKeys(name).status):
            try:
                record = record_store.parse(stored)
            except record_store.GroupError as error:
                return error.group, None, closed_at
            if record.deleting:
                closed, closed_at = record, stored.modified_at
            elif closed and self.cloud.now() - closed_at < timedelta(days=days):
                return record, closed, closed_at
            else:
                break
        return None

    def _undelete(self, record: Record, since: datetime) -> None:
        """A long run has more old versions than one request can list, so it keeps a bookmark."""
        bucket, spec, root = self.cloud.bucket, record.spec, keys.RunKeys(record.name).root
        named = [*spec.stored_files, *spec.inputs.values()]
        own = [bucket.key_of(place) for place in named if place.startswith(f"s3://{bucket.name}/")]
        start = kept.body.decode() if (kept := bucket.get(root + _BOOKMARK)) else ""
        for prefix in sorted([root, *own]):
            for reached in Versions(bucket).undelete(prefix, since, start):
                if self.cloud.now() > self.until:
                    bucket.put(root + _BOOKMARK, reached.encode())
                    raise RefusedError("only a part is restored, for lack of time; ask again")
        bucket.delete([root + _BOOKMARK])


def _is_trial_of(search: Record, found: Record | Group) -> bool:
    return isinstance(found, Record) and found.trial is not None and found.trial.search == search.id
