"""Hands the coordinator a file, and waits for its receipt."""

import hashlib
import json
import secrets
import time
from typing import Any

from spotrl.backends.targets import Target
from spotrl_contract.errors import RefusedError, SpotrlError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Receipt

_ANSWER_S = 420  # A request may wait for jobs to end, and a new stack's events start late.


def ask(
    target: Target,
    name: str,
    kind: keys.AnyRequestKind,
    request: dict[str, Any] | None = None,
) -> Receipt:
    body = json.dumps({**(request or {}), "id": secrets.token_hex(8)}, default=str).encode()
    return hand_in(target, keys.RunKeys(name).request(kind), body)


def without_line(text: str) -> str:
    """What this client hands in is one line of JSON, which its user has never seen."""
    return text.removeprefix("line 1: ")


def hand_in(target: Target, key: str, body: bytes) -> Receipt:
    target.attempt(lambda bucket: bucket.put(key, body))
    started = time.monotonic()
    while (waited_s := time.monotonic() - started) < _ANSWER_S:
        stored = target.attempt(lambda bucket: bucket.get(keys.receipt(key)))
        receipt = Receipt.model_validate_json(stored.body) if stored else None
        if receipt and receipt.upload == hashlib.sha256(body).hexdigest():
            if receipt.errors:
                raise RefusedError(*map(without_line, receipt.errors))
            return receipt
        time.sleep(min(0.05 + waited_s / 5, 2))
    raise SpotrlError(
        f"the coordinator has not answered {key}. It will act on it once it is running, unless "
        f"you delete that key; `spotrl doctor{target.flag}` may say what is wrong"
    )
