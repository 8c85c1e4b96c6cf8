"""Answers an upload, and takes it out of its inbox."""

import hashlib
from contextlib import suppress

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Receipt
from spotrl_contract.spec.parse import document
from spotrl_contract.storage.bucket import ABSENT, Bucket, ConflictError, Stored


def send(bucket: Bucket, upload: Stored, receipt: Receipt) -> None:
    """A stalled invocation must not replace the receipt of a later upload to the same key."""
    while True:
        earlier = bucket.get(key := keys.receipt(upload.key))  # Before the inbox, which follows it.
        waiting = bucket.get(upload.key, document.MAX_BYTES)
        if waiting is None:
            return
        if waiting.stamp != upload.stamp and earlier and digest(waiting).encode() in earlier.body:
            return
        with suppress(ConflictError):
            bucket.put(key, receipt.to_bytes(), earlier.etag if earlier else ABSENT)
            bucket.discard(upload)
            return


def digest(upload: Stored) -> str:
    return hashlib.sha256(upload.body).hexdigest()
