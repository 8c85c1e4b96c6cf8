"""Which runs are active, and which of them may hold machines.

A marker is written before the commit that starts a generation, and deleted once that generation
is over. `admitted.json` lists the markers whose turn has come. It is replaced conditionally, and
can always be rebuilt from the markers, so there is no lock to go stale.
"""

import re
import secrets

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.file import File
from spotrl_contract.protocol.record import Record
from spotrl_contract.storage.bucket import ABSENT, Bucket, ConflictError, Entry
from spotrl_coordinator.decide.search.controller import most_parallel

_MARKER = re.compile(rf"{keys.ACTIVE}[^/]+/({keys.SEARCH_MARK})?\d+")


class Admitted(File):
    revision: int = 0
    markers: list[str] = []


def mark(bucket: Bucket, record: Record) -> None:
    # A new body each time, so that deleting a marker seen as stale spares one written since.
    body = f'{{"format": 1, "nonce": "{secrets.token_hex(8)}"}}'.encode()
    bucket.put(record.marker, body)


def markers(bucket: Bucket) -> list[Entry]:
    """Oldest first."""
    found = (e for e in bucket.entries(keys.ACTIVE) if _MARKER.fullmatch(e.key))
    return sorted(found, key=lambda entry: (entry.modified_at, entry.key))


def generation(marker: Entry) -> int:
    return int(marker.key.rpartition("/")[2].removeprefix(keys.SEARCH_MARK))


def is_of_search(marker: Entry) -> bool:
    return marker.key.rpartition("/")[2].startswith(keys.SEARCH_MARK)


def _of_trials(active: list[Entry]) -> set[str]:
    searches = {keys.run_of(marker.key) for marker in active if is_of_search(marker)}
    return {m.key for m in active if keys.run_of(m.key).rpartition(".trial")[0] in searches}


def admit(bucket: Bucket, most: int) -> tuple[list[str], list[Entry]]:
    """Gives free places to the oldest markers. Returns those with a place, and all markers.

    However many searches there are, their trials leave one place to other runs.
    """
    while True:
        stored = bucket.get(keys.ADMITTED, 1024**2)
        try:
            before = Admitted.model_validate_json(stored.body) if stored else Admitted()
        except ValueError:
            before = Admitted()
        active = markers(bucket)
        order, placed = [e.key for e in active if not is_of_search(e)], set(before.markers)
        admitted = [key for key in order if key in placed]
        trials = _of_trials(active)
        for key in order:
            room = key not in trials or len(trials.intersection(admitted)) < most_parallel(most)
            if room and key not in placed and len(admitted) < most:
                admitted.append(key)
        if set(admitted) <= placed:
            return admitted, active
        after = Admitted(revision=before.revision + 1, markers=admitted)
        try:
            bucket.put(keys.ADMITTED, after.to_bytes(), stored.etag if stored else ABSENT)
        except ConflictError:
            continue
        return admitted, active
