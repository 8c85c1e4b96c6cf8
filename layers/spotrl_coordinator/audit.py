"""Logs what was done to a run, and by whom.

Only an upload's event names its sender, but any invocation may be the one to act on the upload,
before or after that event. So each leaves its half under `senders/`, and then looks for the other.
"""

import hashlib
from contextlib import suppress
from datetime import datetime, timedelta

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.audit import UNKNOWN, Deed
from spotrl_contract.protocol.file import File
from spotrl_contract.storage.bucket import ABSENT, Bucket, ConflictError, Stored

_SAME_UPLOAD = timedelta(seconds=10)  # Every empty request has the same ETag.


class Sender(File):
    at: datetime
    requester: str = UNKNOWN
    address: str = UNKNOWN
    request_id: str = UNKNOWN


class _Pending(File):
    key: str
    deed: Deed


def log_sender(bucket: Bucket, key: str, etag: str, sender: Sender) -> None:
    stem = _stem(key, etag)
    bucket.put(f"{stem}sender", sender.to_bytes())
    _join(bucket, stem)


def log(bucket: Bucket, upload: Stored, run: str, action: str, name: str | None = None) -> None:
    """May be repeated."""
    deed = Deed(at=upload.modified_at, run=run, action=action, name=name)
    stem = _stem(upload.key, upload.etag)
    key = f"{keys.AUDIT}{run}/{deed.at:%Y%m%dT%H%M%SZ}-{action}-{upload.stamp}.json"
    bucket.put(f"{stem}deed", _Pending(key=key, deed=deed).to_bytes())
    if not _join(bucket, stem):
        with suppress(ConflictError):
            bucket.put(key, deed.to_bytes(), ABSENT)


def _stem(key: str, etag: str) -> str:
    upload = hashlib.sha256((key + etag.strip('"')).encode()).hexdigest()[:32]
    return f"{keys.SENDERS}{upload}."


def _join(bucket: Bucket, stem: str) -> bool:
    """Writes the entry if both halves are there, and says whether they were."""
    if not ((done := bucket.get(f"{stem}deed")) and (sent := bucket.get(f"{stem}sender"))):
        return False
    pending = _Pending.model_validate_json(done.body)
    sender = Sender.model_validate_json(sent.body)
    if abs(sender.at - pending.deed.at) > _SAME_UPLOAD:
        return False
    entry = bucket.get(pending.key)
    if entry and Deed.model_validate_json(entry.body) != pending.deed:
        bucket.discard(done)  # It was logged twice, and this sender is a later upload's.
        return True
    joined = pending.deed.model_copy(update=sender.model_dump(exclude={"at"}))
    bucket.put(pending.key, joined.to_bytes())
    bucket.discard(done)
    bucket.discard(sent)
    return True
