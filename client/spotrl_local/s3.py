"""S3 on disk, atomic and durable, and with events in real AWS's shape.

It offers what spotrl calls, and what general clients need to list, read, write and delete.
"""

import shutil
import threading
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from werkzeug import Request, Response

from spotrl_local import BUCKET, events, s3_reads, s3_writes
from spotrl_local.disk import Disk
from spotrl_local.s3_reads import NOT_OFFERED, S3Error, reply, require_bucket, require_etag, xml

_BUCKETS = xml(Buckets=xml(Bucket=xml(Name=BUCKET, CreationDate="2000-01-01T00:00:00Z")))


class S3:
    def __init__(self, disk: Disk, emit: Callable[[events.Event], None]) -> None:
        self._disk, self._emit = disk, emit
        shutil.rmtree(disk.scratch, ignore_errors=True)  # What the last cloud left unfinished.
        self._multipart = s3_writes.Multipart(disk)
        self._lock = threading.Lock()  # A condition must still hold when its write lands.

    def serve(self, request: Request) -> Response:
        asked = sorted(request.args.keys() - {"x-id"})
        bucket, _, key = request.path.removeprefix("/").partition("/")
        try:
            if not bucket:
                return reply(ListAllMyBucketsResult=_BUCKETS)
            require_bucket(bucket)
            if key and request.method in ("PUT", "POST") and not self._disk.can_hold(key):
                raise S3Error(400, "InvalidArgument", "This key is too long, or is also a folder.")
            if (
                response := self._of_key(request, asked, key)
                if key
                else self._of_all(request, asked)
            ):
                return response
            raise S3Error(*NOT_OFFERED)
        except S3Error as error:
            return error.response

    def _of_all(self, request: Request, asked: list[str]) -> Response | None:
        match request.method, asked:
            case "GET", _ if s3_reads.OF_A_LIST.issuperset(asked):
                return s3_reads.list_objects(self._disk, request)
            case "POST", ["delete"]:
                named = ElementTree.fromstring(request.get_data()).iterfind("{*}Object")
                return reply(DeleteResult="".join(map(self._removed, named)))
            case "GET", ["location"]:
                return reply(LocationConstraint="")
            case "HEAD" | "PUT", []:
                return Response()
        return None

    def _of_key(self, request: Request, asked: list[str], key: str) -> Response | None:
        match request.method, asked:
            case "GET" | "HEAD", []:
                return s3_reads.get_object(self._disk, key, request)
            case "PUT", []:
                staged = self._disk.stage(s3_writes.content(self._disk, request))
                return s3_writes.written(
                    "CopyObjectResult", self._place(request, key, staged), request
                )
            case "DELETE", []:
                self._remove(key, request.headers.get("If-Match"))
                return Response(status=204)
            case "POST", ["uploads"]:
                return self._multipart.create()
            case "PUT", ["partNumber", "uploadId"]:
                return self._multipart.add(request)
            case "POST", ["uploadId"]:
                etag = self._place(request, key, self._multipart.joined(request))
                return reply(CompleteMultipartUploadResult=xml(ETag=etag))
            case "DELETE", ["uploadId"]:
                return self._multipart.abort(request)
            case "GET", ["tagging"]:  # The AWS command line asks, before it copies in parts.
                return reply(Tagging=xml(TagSet=""))
        return None

    def _place(self, request: Request, key: str, staged: Path) -> str:
        with staged.open("rb") as file:
            entry = self._disk.entry(key, file)
        try:
            with self._lock:
                if request.if_none_match and self._disk.head(key):
                    raise S3Error(412, "PreconditionFailed", "The key exists.")
                if request.if_match:
                    require_etag(self._disk.head(key), request.headers["If-Match"])
                self._disk.place(key, staged)
        finally:
            staged.unlink(missing_ok=True)
        self._emit(
            events.object_created(BUCKET, key, entry.size_bytes, entry.etag, entry.modified_at)
        )
        return entry.etag

    def _remove(self, key: str, etag: str | None) -> None:
        with self._lock:
            if etag:
                require_etag(self._disk.head(key), etag)
            self._disk.remove(key)

    def _removed(self, named: ElementTree.Element) -> str:
        """One of many, which go on if it is refused."""
        key = named.findtext("{*}Key", "")
        try:
            self._remove(key, named.findtext("{*}ETag"))
        except S3Error as error:
            return xml(Error=xml(Key=escape(key)) + error.fields)
        return xml(Deleted=xml(Key=escape(key)))
