"""Reads the log of who did what."""

import re
from concurrent.futures import ThreadPoolExecutor

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.audit import Deed
from spotrl_contract.storage.bucket import Bucket

_MEMBER = re.compile(r"\.(seed\d+|trial[\w.]+)$")


def read(bucket: Bucket, name: str | None, readers: int) -> list[Deed]:
    """What was done to a group or a search was done to its runs, and the other way round."""
    whole = _MEMBER.sub("", name or "")

    def concerns(run: str) -> bool:
        return name is None or run == whole or name in (run, _MEMBER.sub("", run))

    found = [e.key for e in bucket.entries(keys.AUDIT + whole) if concerns(keys.run_of(e.key))]
    with ThreadPoolExecutor(readers) as pool:
        files = sorted(filter(None, pool.map(bucket.get, found)), key=lambda f: f.modified_at)
    return sorted((Deed.model_validate_json(file.body) for file in files), key=lambda deed: deed.at)
