"""S3 on disk, atomic and durable, and with events in real AWS's shape.

Reads and plain uploads go straight to the disk. moto answers all else, and holds only the
objects that one request names, so that memory does not grow with the bucket.
"""

import io
import shutil
import threading
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

from werkzeug import Request, Response

from spotrl_local import BUCKET, events, s3_reads, s3_writes
from spotrl_local.disk import Disk
from spotrl_local.moto_private import Store
from spotrl_local.s3_reads import error

_FOR_MOTO = ("If-Match", "If-None-Match", "x-amz-copy-source")


class S3:
    def __init__(self, disk: Disk, emit: Callable[[events.Event], None]) -> None:
        self._disk, self._emit, self._store = disk, emit, Store()
        shutil.rmtree(disk.scratch, ignore_errors=True)  # What the last cloud left unfinished.
        self._multipart = s3_writes.Multipart(disk)
        self._lock = threading.Lock()  # moto's conditional writes can otherwise have two winners.

    def serve(self, request: Request) -> Response:
        asked = request.args.keys() - {"x-id"}
        bucket, _, key = request.path.removeprefix("/").partition("/")
        if bucket not in (BUCKET, ""):
            return error(404, "NoSuchBucket", f"The local cloud has one bucket, named {BUCKET}.")
        if request.method in ("GET", "HEAD") and key and not asked:
            return s3_reads.get_object(self._disk, key, request)
        if request.method == "GET" and bucket and not key and asked <= s3_reads.OF_A_LIST:
            return s3_reads.list_objects(self._disk, request)
        if key and request.method in ("PUT", "POST") and not self._disk.can_hold(key):
            return error(400, "InvalidArgument", "This key is too long, or is also a folder.")
        if key and request.method == "POST" and asked == {"uploads"}:
            return self._multipart.create()
        if key and request.method != "GET" and "uploadId" in asked:
            return self._of_parts(request, key)
        is_plain = not any(map(request.headers.get, _FOR_MOTO))
        if key and request.method == "PUT" and not asked and is_plain:
            staged = self._disk.stage(s3_writes.received(request))
            return Response(headers={"ETag": self._place(key, staged)})
        body = request.get_data()
        with self._lock:
            return self._through_moto(request, key, body)

    def _of_parts(self, request: Request, key: str) -> Response:
        if (place := self._multipart.place_of(request)) is None:
            return error(404, "NoSuchUpload", "The specified upload does not exist.")
        if request.method == "PUT":
            return self._multipart.add(place, request)
        if request.method == "DELETE":
            shutil.rmtree(place)
            return Response(status=204)
        if (staged := self._multipart.joined(place, request)) is None:
            return error(400, "InvalidPart", "One of the parts was not uploaded.")
        return s3_writes.completed(self._place(key, staged))

    def _place(self, key: str, staged: Path) -> str:
        with staged.open("rb") as file:
            entry = self._disk.entry(key, file)
        with self._lock:
            self._disk.place(key, staged)
        self._emit(
            events.object_created(BUCKET, key, entry.size_bytes, entry.etag, entry.modified_at)
        )
        return entry.etag

    def _through_moto(self, request: Request, key: str, body: bytes) -> Response:
        environ = request.environ | {
            "wsgi.input": io.BytesIO(body),
            "CONTENT_LENGTH": str(len(body)),
        }
        environ.pop("HTTP_TRANSFER_ENCODING", None)
        copied = unquote(request.headers.get("x-amz-copy-source", "").partition("?")[0])
        names = [copied.removeprefix("/").partition("/")[2], key]
        try:
            for stored in filter(None, map(self._disk.get, filter(None, names))):
                self._store.load(stored.key, stored.body, stored.modified_at)
            response = Response.from_app(self._store.app, environ, buffered=True)
            if response.status_code < 300:
                for changed in _changed_keys(request, key, body):
                    self._sync(changed)
        finally:
            self._store.empty()
        return response

    def _sync(self, key: str) -> None:
        if stored := self._store.read(key):
            body, etag, at = stored
            self._disk.place(key, self._disk.stage([body]))
            self._emit(events.object_created(BUCKET, key, len(body), etag, at))
        else:
            self._disk.remove(key)


def _changed_keys(request: Request, key: str, body: bytes) -> list[str]:
    asked = request.args.keys() - {"x-id"}
    if request.method == "POST" and asked == {"delete"}:
        return [each.text or "" for each in ElementTree.fromstring(body).iterfind(".//{*}Key")]
    whole_object = request.method in ("PUT", "DELETE") and not asked
    return [key] if key and whole_object else []
