"""An in-memory S3 with boto3's calls, replies and errors."""

import bisect
import hashlib
import io
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

Request = dict[str, Any]
_PAGE = 1000


def failure(code: str, message: str = "") -> ClientError:
    return ClientError({"Error": {"Code": code, "Message": message}}, "simulated")


@dataclass(frozen=True)
class Item:
    body: bytes
    etag: str
    at: datetime


class S3:
    def __init__(self, now: Callable[[], datetime], changed: Callable[[str], None]) -> None:
        self._now, self._changed = now, changed
        self.items: dict[str, Item] = {}
        self._keys: list[str] = []

    def keys(self, prefix: str) -> list[str]:
        start = bisect.bisect_left(self._keys, prefix)
        return self._keys[start : bisect.bisect_left(self._keys, prefix + "\uffff", start)]

    def write(self, key: str, body: bytes) -> Item:
        if key not in self.items:
            bisect.insort(self._keys, key)
        etag = f'"{hashlib.md5(body).hexdigest()}"'
        item = self.items[key] = Item(body, etag, self._now().replace(microsecond=0))
        self._changed(key)
        return item

    def remove(self, key: str) -> None:
        if self.items.pop(key, None):
            del self._keys[bisect.bisect_left(self._keys, key)]
            self._changed(key)

    def _find(self, key: str, if_match: str | None = None) -> Item:
        if key not in self.items:
            raise failure("NoSuchKey")
        if if_match not in (None, self.items[key].etag):
            raise failure("PreconditionFailed")
        return self.items[key]

    def get_object(self, request: Request) -> Request:
        item = self._find(request["Key"])
        if request.get("IfNoneMatch") == item.etag:
            raise failure("304")
        return {
            "Body": io.BytesIO(item.body),
            "ETag": item.etag,
            "ContentLength": len(item.body),
            "LastModified": item.at,
        }

    head_object = get_object

    def put_object(self, request: Request) -> Request:
        if "IfMatch" in request:
            self._find(request["Key"], request["IfMatch"])
        if "IfNoneMatch" in request and request["Key"] in self.items:
            raise failure("PreconditionFailed")
        return {"ETag": self.write(request["Key"], request["Body"]).etag}

    def upload_file(self, request: Request) -> None:
        self.write(request["Key"], Path(request["Filename"]).read_bytes())

    def download_file(self, request: Request) -> None:
        Path(request["Filename"]).write_bytes(self._find(request["Key"]).body)

    def copy(self, request: Request) -> None:
        source = self._find(request["CopySource"]["Key"], request["ExtraArgs"]["CopySourceIfMatch"])
        self.write(request["Key"], source.body)

    def delete_object(self, request: Request) -> None:
        self._find(request["Key"], request["IfMatch"])
        self.remove(request["Key"])

    def delete_objects(self, request: Request) -> Request:
        for target in request["Delete"]["Objects"]:
            self.remove(target["Key"])
        return {}

    def list_objects_v2(self, request: Request) -> Request:
        if "Delimiter" in request:
            return self._folders(request)
        keys = self.keys(request["Prefix"])
        keys = keys[bisect.bisect_right(keys, request.get("ContinuationToken", "")) :]
        page = [(key, self.items[key]) for key in keys[:_PAGE]]
        return {
            "Contents": [
                {"Key": key, "ETag": item.etag, "Size": len(item.body), "LastModified": item.at}
                for key, item in page
            ],
            "IsTruncated": len(keys) > _PAGE,
            "NextContinuationToken": page[-1][0] if page else "",
        }

    def _folders(self, request: Request) -> Request:
        prefix, found = request["Prefix"], list[str]()
        at = bisect.bisect_right(self._keys, str(request.get("ContinuationToken", prefix)))
        while at < len(self._keys) and self._keys[at].startswith(prefix) and len(found) < _PAGE:
            name, slash, _ = self._keys[at].removeprefix(prefix).partition("/")
            if slash:
                found.append(f"{prefix}{name}/")
            at = bisect.bisect_left(self._keys, found[-1] + "\uffff") if slash else at + 1
        return {
            "CommonPrefixes": [{"Prefix": folder} for folder in found],
            "IsTruncated": len(found) == _PAGE,
            "NextContinuationToken": found[-1] + "\uffff" if found else "",
        }
