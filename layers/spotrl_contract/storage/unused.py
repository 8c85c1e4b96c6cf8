"""Which sources and inputs no run uses, and how deleting them keeps clear of a submission.

The coordinator writes `CLEARING`, and then reads the claims and the inboxes. A client writes its
claim, and then reads `CLEARING`. So at least one of the two sees the other.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from spotrl_contract.errors import SpotrlError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Record
from spotrl_contract.storage.bucket import Bucket, Entry

LONGEST_CLEARING = timedelta(minutes=2)  # Longer than an invocation can last.
GRACE = timedelta(days=1)  # From an upload, or a claim, to the spec that names it.


@dataclass(frozen=True)
class Unused:
    free: list[Entry]
    recent: list[Entry]  # A submission may be about to name these.


class ClearingError(SpotrlError):
    """What was handed in stays in its inbox, for the next sweep."""


def is_being_cleared(bucket: Bucket, now: datetime) -> bool:
    mark = bucket.head(keys.CLEARING)
    return mark is not None and now - mark.modified_at < LONGEST_CLEARING


def claim_key(key: str) -> str:
    """A client writes it when it is about to name an archive, or a folder of inputs."""
    unit = "/".join(key.split("/")[:2])
    return keys.CLAIMS + hashlib.sha256(unit.encode()).hexdigest()[:32]


def find(bucket: Bucket, records: Iterable[Record], now: datetime) -> Unused:
    archives, folders = set[str](), set[str]()
    for record in records:
        specs = [record.spec, record.undo.spec] if record.undo else [record.spec]
        for spec in specs:
            archives |= set(map(bucket.key_of, spec.stored_files))
            folders |= set(map(bucket.key_of, spec.inputs.values()))
    entries = [*bucket.entries(keys.SOURCES), *bucket.entries(keys.INPUTS)]
    new = [entry.key for entry in entries if now - entry.modified_at < GRACE]
    # A folder whose upload has taken long is kept whole.
    claimed = {*new, *(claim_key(key) for key in new if key.startswith(keys.INPUTS))}
    found, prefixes = Unused([], []), tuple(folders)
    for entry in entries:
        names = {entry.key, keys.frozen(entry.key, entry.etag)}
        if names & archives or entry.key.startswith(prefixes) or entry.key == keys.CLEARING:
            continue
        is_copy = entry.key.startswith(keys.FROZEN)  # No submission needs it to be there.
        if not is_copy and {entry.key, claim_key(entry.key)} & claimed:
            found.recent.append(entry)
        else:
            found.free.append(entry)
    return found
