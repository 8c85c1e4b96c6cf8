"""Every use of moto's insides: it has no public way to load a bucket, or to watch one."""

from datetime import UTC, datetime
from typing import Any

from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends

from spotrl_local import ACCOUNT, BUCKET, REGION


class Store:
    def __init__(self) -> None:
        self.app: Any = create_backend_app("s3")
        self._backend = s3_backends[ACCOUNT]["aws"]
        self._backend.create_bucket(BUCKET, REGION)

    def load(self, key: str, body: bytes, modified_at: datetime) -> None:
        stored = self._backend.put_object(BUCKET, key, body, disable_notification=True)
        stored.last_modified = modified_at.replace(tzinfo=None)

    def empty(self) -> None:
        held = self._backend.get_bucket(BUCKET).keys
        for key in list(held):
            held.pop(key)

    def read(self, key: str) -> tuple[bytes, str, datetime] | None:
        stored = self._backend.get_object(BUCKET, key)
        return (
            (stored.value, stored.etag, stored.last_modified.replace(tzinfo=UTC))
            if stored
            else None
        )
