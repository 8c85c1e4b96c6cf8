"""The S3 adapter. Nothing past it sees a botocore error."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boto3.exceptions import Boto3Error, S3UploadFailedError
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import BotoCoreError, ClientError

from spotrl_contract.errors import SpotrlError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

ABSENT = "*"
"""As `expect`: the key must not exist yet."""

_SMALL_BYTES = 256 * 1024  # For these, a managed transfer costs more than the transfer itself.
# Copying tags or annotations would need more permissions.
_BARE = {"TaggingDirective": "REPLACE", "AnnotationDirective": "EXCLUDE"}
_PART_BYTES = 64 * 1024**2  # Of a copy. S3 answers for one well within a call's timeout.


class UnavailableError(SpotrlError):
    """A call failed, and may or may not have taken effect."""


class DeniedError(UnavailableError):
    """A call was not permitted, which waiting will seldom mend."""


class ConflictError(SpotrlError):
    """A conditional call lost to another writer."""


class MissingError(SpotrlError):
    """The key does not exist."""


@dataclass(frozen=True)
class Entry:
    key: str
    etag: str
    size_bytes: int
    modified_at: datetime


@dataclass(frozen=True)
class Stored(Entry):
    body: bytes

    @property
    def stamp(self) -> str:
        """Tells one write of a key from the next, even with the same bytes."""
        return hashlib.sha256(f"{self.etag} {self.modified_at}".encode()).hexdigest()[:16]


@contextmanager
def calling(key: str) -> Iterator[None]:
    try:
        yield
    except (ClientError, BotoCoreError, Boto3Error) as error:
        # boto3 wraps the error of a file's upload in one of its own.
        cause = error.__context__ if isinstance(error, S3UploadFailedError) else error
        code = cause.response.get("Error", {}).get("Code") if isinstance(cause, ClientError) else ""
        if code in ("NoSuchKey", "404"):
            raise MissingError(f"{key} does not exist") from error
        if code in ("PreconditionFailed", "ConditionalRequestConflict", "304"):
            raise ConflictError(f"{key} was changed by another writer") from error
        denied = str(code).startswith(("AccessDenied", "403", "KMS."))
        raise (DeniedError if denied else UnavailableError)(
            f"S3 failed on {key}: {error}"
        ) from error


@dataclass(frozen=True)
class Bucket:
    client: S3Client
    name: str

    def key_of(self, address: str) -> str:
        return address.removeprefix(f"s3://{self.name}/")

    def get(self, key: str, max_bytes: int | None = None, unless: str = "") -> Stored | None:
        """None if the key is missing or has the ETag `unless`. Reads at most `max_bytes` + 1."""
        condition: dict[str, Any] = {"IfNoneMatch": unless} if unless else {}
        try:
            with calling(key):
                reply = self.client.get_object(Bucket=self.name, Key=key, **condition)
                size = reply["ContentLength"]
                too_long = max_bytes is not None and size > max_bytes
                body = reply["Body"].read(max_bytes + 1 if too_long and max_bytes else None)
                reply["Body"].close()
        except ConflictError:
            return None
        except MissingError:
            if unless:
                raise
            return None
        return Stored(key, reply["ETag"], size, reply["LastModified"], body)

    def head(self, key: str) -> Entry | None:
        try:
            with calling(key):
                reply = self.client.head_object(Bucket=self.name, Key=key)
        except MissingError:
            return None
        return Entry(key, reply["ETag"], reply["ContentLength"], reply["LastModified"])

    def put(self, key: str, body: bytes, expect: str | None = None) -> str:
        """Returns the new ETag. `expect` is the ETag to replace, or ABSENT."""
        name = "IfNoneMatch" if expect == ABSENT else "IfMatch"
        condition: dict[str, Any] = {name: expect} if expect else {}
        try:
            with calling(key):
                reply = self.client.put_object(Bucket=self.name, Key=key, Body=body, **condition)
        except MissingError as error:
            raise ConflictError(f"{key} was deleted by another writer") from error
        return reply["ETag"]

    def copy(self, source: Entry, key: str) -> None:
        with calling(source.key):
            self.client.copy(
                Bucket=self.name,
                Key=key,
                CopySource={"Bucket": self.name, "Key": source.key},
                ExtraArgs={"CopySourceIfMatch": source.etag, **_BARE},
                Config=TransferConfig(_PART_BYTES, multipart_chunksize=_PART_BYTES),
            )

    def discard(self, entry: Entry) -> None:
        """Deletes this version of the key, and leaves a newer one."""
        try:
            with calling(entry.key):
                self.client.delete_object(Bucket=self.name, Key=entry.key, IfMatch=entry.etag)
        except (ConflictError, MissingError):
            pass

    def delete(self, keys: list[str]) -> None:
        for start in range(0, len(keys), 1000):
            batch: list[Any] = [{"Key": key} for key in keys[start : start + 1000]]
            with calling(keys[start]):
                reply = self.client.delete_objects(
                    Bucket=self.name, Delete={"Objects": batch, "Quiet": True}
                )
            for failure in reply.get("Errors", []):
                raise UnavailableError(f"S3 failed on {failure['Key']}: {failure['Message']}")

    def entries(self, prefix: str) -> Iterator[Entry]:
        for page in self._pages(Prefix=prefix):
            for item in page.get("Contents", []):
                yield Entry(item["Key"], item["ETag"], item["Size"], item["LastModified"])

    def folders(self, prefix: str) -> Iterator[str]:
        for page in self._pages(Prefix=prefix, Delimiter="/"):
            for item in page.get("CommonPrefixes", []):
                yield item["Prefix"].removeprefix(prefix).rstrip("/")

    def upload(self, path: Path, key: str) -> None:
        if path.stat().st_size <= _SMALL_BYTES:
            self.put(key, path.read_bytes())
            return
        with calling(key):
            self.client.upload_file(Filename=str(path), Bucket=self.name, Key=key)

    def download(self, key: str, path: Path, size_bytes: int | None = None) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if size_bytes is not None and size_bytes <= _SMALL_BYTES:
            with calling(key):
                body = self.client.get_object(Bucket=self.name, Key=key)["Body"]
                path.write_bytes(body.read(_SMALL_BYTES + 1))
            return
        with calling(key):
            self.client.download_file(Bucket=self.name, Key=key, Filename=str(path))

    def _pages(self, **query: Any) -> Iterator[Any]:
        while True:
            with calling(query["Prefix"]):
                page = self.client.list_objects_v2(Bucket=self.name, **query)
            yield page
            if not page["IsTruncated"]:
                return
            query["ContinuationToken"] = page["NextContinuationToken"]
