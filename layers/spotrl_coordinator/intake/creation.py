"""Makes a run's first record, and claims its name."""

import json
import secrets
from contextlib import suppress

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Event, Group, Record
from spotrl_contract.protocol.search import SearchState
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.storage import record_store
from spotrl_contract.storage.bucket import ABSENT, Bucket, ConflictError
from spotrl_contract.version import VERSION
from spotrl_coordinator import queue
from spotrl_coordinator.cloud import Cloud


def record(
    cloud: Cloud, spec: Spec, images: dict[str, str], upload_key: str, upload: str
) -> Record:
    assert spec.name
    name, now = spec.name, cloud.now()
    return Record(
        name=name,
        id=secrets.token_hex(6),
        state_since=now,
        created_at=now,
        upload_key=upload_key,
        upload=upload,
        spec=spec,
        images=images,
        version=VERSION,
        max_run_hours=cloud.settings.max_run_hours,
        search=SearchState() if spec.search else None,
        events=[Event(number=1, at=now, kind="run", text=f"accepted as {name}")],
    )


def claim(cloud: Cloud, new: Record | Group) -> Record | Group | None:
    """What holds this name, which is `new` if nothing did. None if that is damaged."""
    while True:
        try:
            if holder := record_store.find(cloud.bucket, new.name):
                return holder
        except record_store.DamagedError:
            return None
        if isinstance(new, Record):
            queue.mark(cloud.bucket, new)
        with suppress(ConflictError):
            cloud.bucket.put(keys.RunKeys(new.name).status, new.to_bytes(), ABSENT)
            return new


def write_spec(bucket: Bucket, record: Record) -> None:
    key = keys.RunKeys(record.name).spec
    frozen = {"format": 1, **record.spec.model_dump(mode="json"), "images": record.images}
    while bucket.head(key) is None:
        with suppress(ConflictError):
            bucket.put(key, json.dumps(frozen, indent=1).encode(), ABSENT)
