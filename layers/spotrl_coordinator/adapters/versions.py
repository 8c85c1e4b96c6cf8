"""What a versioned bucket keeps of deleted files."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from spotrl_contract.storage.bucket import Bucket, Stored, UnavailableError, calling


@dataclass(frozen=True)
class Versions:
    bucket: Bucket

    def newest(self, key: str) -> Iterator[Stored]:
        """The last few contents of a key, newest first."""
        for version in self._page(Prefix=key, MaxKeys=20).get("Versions", []):
            if version["Key"] == key:
                with calling(key):
                    body = self.bucket.client.get_object(
                        Bucket=self.bucket.name, Key=key, VersionId=version["VersionId"]
                    )["Body"].read()
                yield Stored(key, version["ETag"], version["Size"], version["LastModified"], body)

    def undelete(self, prefix: str, since: datetime, after: str) -> Iterator[str]:
        """After each page of the list, yields the `after` from which to go on."""
        if after > prefix and not after.startswith(prefix):
            return
        query = {"Prefix": prefix} | ({"KeyMarker": after} if after.startswith(prefix) else {})
        while True:
            page = self._page(**query)
            markers = [
                {"Key": marker["Key"], "VersionId": marker["VersionId"]}
                for marker in page.get("DeleteMarkers", [])
                if marker["LastModified"] >= since
            ]
            self._remove(markers)
            # A heartbeat has thousands of versions, and those past its newest are of no use.
            # A page that ends among a key's markers is listed again, without those just removed.
            if passed := page.get("Versions") or (not markers and page.get("DeleteMarkers")):
                query["KeyMarker"] = passed[-1]["Key"]
            yield query.get("KeyMarker", prefix)
            if not page["IsTruncated"]:
                return

    def _page(self, **query: Any) -> Any:
        with calling(query["Prefix"]):
            return self.bucket.client.list_object_versions(Bucket=self.bucket.name, **query)

    def _remove(self, markers: list[Any]) -> None:
        if not markers:
            return
        with calling(markers[0]["Key"]):
            reply = self.bucket.client.delete_objects(
                Bucket=self.bucket.name, Delete={"Objects": markers, "Quiet": True}
            )
        for failure in reply.get("Errors", []):
            raise UnavailableError(f"S3 failed on {failure['Key']}: {failure['Message']}")
