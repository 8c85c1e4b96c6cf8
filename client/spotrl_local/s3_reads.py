"""S3's answers to a read of an object or a list, from the disk."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedReader
from urllib.parse import quote
from xml.sax.saxutils import escape

from werkzeug import Request, Response
from werkzeug.exceptions import RequestedRangeNotSatisfiable
from werkzeug.wsgi import wrap_file

from spotrl_contract.storage.bucket import Entry
from spotrl_local import BUCKET
from spotrl_local.disk import Disk

OF_A_LIST = {
    "list-type", "prefix", "delimiter", "encoding-type", "max-keys", "fetch-owner",
    "continuation-token", "start-after", "marker",
}  # fmt: skip
NOT_OFFERED = 501, "NotImplemented", "The local cloud does not offer this call."
_PAGE = 1000
_MISSING = 404, "NoSuchKey", "The specified key does not exist."


class S3Error(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.fields = xml(Code=code, Message=message)
        self.response = Response(xml(Error=self.fields), status)


def xml(**elements: object) -> str:
    return "".join(f"<{name}>{content}</{name}>" for name, content in elements.items())


def reply(**elements: object) -> Response:
    return Response(xml(**elements), content_type="application/xml")


def opened(disk: Disk, key: str) -> BufferedReader:
    if (file := disk.open(key)) is None:
        raise S3Error(*_MISSING)
    return file


def require_bucket(name: str) -> None:
    if name != BUCKET:
        raise S3Error(404, "NoSuchBucket", f"The local cloud has one bucket, named {BUCKET}.")


def require_etag(entry: Entry | None, etag: str) -> None:
    if entry is None:
        raise S3Error(*_MISSING)
    if etag.strip('"') not in ("*", entry.etag.strip('"')):
        raise S3Error(412, "PreconditionFailed", "The object has another ETag.")


def get_object(disk: Disk, key: str, request: Request) -> Response:
    with ExitStack() as unless_sent:
        file = unless_sent.enter_context(opened(disk, key))
        entry = disk.entry(key, file)
        require_etag(entry, request.headers.get("If-Match", "*"))
        headers = {"ETag": entry.etag, "Content-Length": str(entry.size_bytes)}
        content = wrap_file(request.environ, file, 2**20)
        response = Response(content, headers=headers, content_type="binary/octet-stream")
        response.last_modified, response.direct_passthrough = entry.modified_at, True
        try:
            response.make_conditional(request, True, entry.size_bytes)
        except RequestedRangeNotSatisfiable:
            raise S3Error(416, "InvalidRange", "The requested range is not satisfiable.") from None
        unless_sent.pop_all()
        return response


def list_objects(disk: Disk, request: Request) -> Response:
    asked = request.args
    prefix, delimiter = asked.get("prefix", ""), asked.get("delimiter", "")
    after = asked.get("start-after", asked.get("marker", ""))
    after = bytes.fromhex(asked.get("continuation-token", "")).decode() or after
    most = min(asked.get("max-keys", _PAGE, int), _PAGE)
    later = (entry for entry in _listed(disk, prefix, delimiter) if entry[0] > after)
    page = list(itertools.islice(later, most + 1))
    text = quote if "encoding-type" in asked else escape
    parts = [xml(Name=BUCKET, Prefix=text(prefix), MaxKeys=most, KeyCount=len(page[:most]))]
    parts.append(xml(EncodingType="url") if text is quote else "")
    parts.append(xml(IsTruncated=str(len(page) > most > 0).lower()))
    if len(page) > most > 0:
        last = page[most - 1][0]
        parts.append(xml(NextContinuationToken=last.encode().hex(), NextMarker=text(last)))
    for key, is_folder in page[:most]:
        if is_folder:
            parts.append(xml(CommonPrefixes=xml(Prefix=text(key))))
        elif entry := disk.head(key):
            at = f"{entry.modified_at:%Y-%m-%dT%H:%M:%S}.000Z"
            fields = xml(Key=text(key), LastModified=at, ETag=entry.etag, Size=entry.size_bytes)
            parts.append(xml(Contents=fields + xml(StorageClass="STANDARD")))
    return reply(ListBucketResult="".join(parts))


def _listed(disk: Disk, prefix: str, delimiter: str) -> Iterator[tuple[str, bool]]:
    """Each key or common prefix, and whether it is the latter."""

    def cut(key: str) -> tuple[str, bool]:
        end = key.find(delimiter, len(prefix)) if delimiter else -1
        return (key, False) if end < 0 else (key[: end + len(delimiter)], True)

    if delimiter == "/":  # Without walking the folders to their ends.
        return (
            child for child in disk.children(prefix) if not child[1] or any(disk.keys(child[0]))
        )
    return (entry for entry, _ in itertools.groupby(map(cut, disk.keys(prefix))))
