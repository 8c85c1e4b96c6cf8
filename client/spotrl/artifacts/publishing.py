"""The published names, and the files behind a name or a run."""

import time
from collections.abc import Callable

from spotrl.backends import inbox
from spotrl.backends.targets import Stack, Target
from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.published import Publication
from spotrl_contract.storage import record_store
from spotrl_contract.storage.bucket import Bucket


def ask(target: Target, run: str, kind: keys.AnyRequestKind, **request: object) -> None:
    """Returns once the serving function's cached pointer has expired."""
    target.require_same_version()
    inbox.ask(target, run, kind, request)
    if isinstance(target, Stack):
        time.sleep(keys.POINTER_FRESH_S)


def find(bucket: Bucket, name: str) -> Publication | None:
    stored = bucket.get(keys.published(name))
    return Publication.model_validate_json(stored.body) if stored else None


def read_all(bucket: Bucket) -> list[Publication]:
    return list(filter(None, (find(bucket, name) for name in bucket.folders(keys.PUBLISHED))))


def files_of(target: Target, name: str) -> Callable[[str], bytes]:
    """A published name comes before a run of the same name."""

    def prefix_in(bucket: Bucket) -> str:
        if publication := find(bucket, name):
            return publication.prefix
        found = record_store.load(bucket, name)
        if not found:
            raise RefusedError(f"{name} is no folder, published name or run")
        record, _ = found
        if not record.model or record.spec.command:
            raise RefusedError(f"{name} has no model that spotrl can load")
        return record.model.prefix

    prefix = target.read(prefix_in)

    def read(file: str) -> bytes:
        if (stored := target.read(lambda bucket: bucket.get(prefix + file))) is None:
            raise RefusedError(f"{name}'s model has no {file}")
        return stored.body

    return read
