"""Reads a run's record, and the events that have left it."""

import re
from contextlib import suppress

from pydantic import ValidationError

from spotrl_contract.errors import SpotrlError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Event, Group, History, Record
from spotrl_contract.storage.bucket import Bucket, Stored

MAX_BYTES = 8 * 1024**2


class DamagedError(SpotrlError):
    """Something other than the coordinator has written to a record."""


class GroupError(DamagedError):
    def __init__(self, group: Group) -> None:
        super().__init__(f"{group.name} is a group; name one of {', '.join(group.runs)}")
        self.group = group


def parse(stored: Stored) -> Record:
    try:
        return Record.model_validate_json(stored.body)
    except ValidationError as error:
        with suppress(ValidationError):
            raise GroupError(Group.model_validate_json(stored.body)) from None
        fault = error.errors()[0]
        raise DamagedError(
            f"{stored.key} is damaged, or from a newer spotrl: {fault['loc']} {fault['msg']}"
        ) from None


def load(bucket: Bucket, run: str) -> tuple[Record, str] | None:
    """The record and its ETag."""
    stored = bucket.get(keys.RunKeys(run).status, MAX_BYTES)
    return (parse(stored), stored.etag) if stored else None


def find(bucket: Bucket, name: str) -> Record | Group | None:
    try:
        return found[0] if (found := load(bucket, name)) else None
    except GroupError as error:
        return error.group


def busy_trials(bucket: Bucket, search: Record) -> list[str]:
    """An ended search's trial may be exporting. Only one with a marker can be."""
    if not search.search:
        return []
    marked = bucket.entries(f"{keys.ACTIVE}{search.name}.trial")
    busy = []
    for name in sorted({keys.run_of(marker.key) for marker in marked}):
        with suppress(DamagedError):
            found = load(bucket, name)
            if found and found[0].group == search.name and found[0].is_busy:
                busy.append(name)
    return busy


def history_key(run: str, first_event: int) -> str:
    return f"{keys.RunKeys(run).history}{first_event:08}.json"


def events(bucket: Bucket, record: Record, after: int = 0) -> list[Event]:
    found = {event.number: event for event in record.events}
    if after + 1 < min(found):
        for entry in bucket.entries(keys.RunKeys(record.name).history):
            if re.search(r"/history/\d+\.json$", entry.key) and (stored := bucket.get(entry.key)):
                found |= {e.number: e for e in History.model_validate_json(stored.body).events}
    return [found[number] for number in sorted(found) if number > after]
