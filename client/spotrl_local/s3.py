"""S3 on disk, atomic and durable, and with events in real AWS's shape.

Objects and lists are read straight from the disk. moto answers all else, and holds only the
objects that one request names, so that memory does not grow with the bucket.
"""

import io
import threading
from collections.abc import Callable
from urllib.parse import unquote
from xml.etree import ElementTree

from werkzeug import Request, Response

from spotrl_local import BUCKET, events, s3_reads
from spotrl_local.disk import Disk
from spotrl_local.moto_private import Store
from spotrl_local.s3_reads import error


class S3:
    def __init__(self, disk: Disk, emit: Callable[[events.Event], None]) -> None:
        self._disk, self._emit, self._store = disk, emit, Store()
        self._lock = threading.Lock()  # moto's conditional writes can otherwise have two winners.

    def serve(self, request: Request) -> Response:
        body, asked = request.get_data(), request.args.keys() - {"x-id"}
        bucket, _, key = request.path.removeprefix("/").partition("/")
        if bucket not in (BUCKET, ""):
            return error(404, "NoSuchBucket", f"The local cloud has one bucket, named {BUCKET}.")
        if request.method in ("GET", "HEAD") and key and not asked:
            return s3_reads.get_object(self._disk, key, request)
        if request.method == "GET" and bucket and not key and asked <= s3_reads.OF_A_LIST:
            return s3_reads.list_objects(self._disk, request)
        with self._lock:
            if key and request.method in ("PUT", "POST") and not self._disk.can_hold(key):
                return error(400, "InvalidArgument", "This key is too long, or is also a folder.")
            return self._through_moto(request, key, body)

    def _through_moto(self, request: Request, key: str, body: bytes) -> Response:
        environ = request.environ | {
            "wsgi.input": io.BytesIO(body),
            "CONTENT_LENGTH": str(len(body)),
        }
        environ.pop("HTTP_TRANSFER_ENCODING", None)
        copied = unquote(request.headers.get("x-amz-copy-source", "").partition("?")[0])
        names = [
            copied.removeprefix("/").partition("/")[2],
            key * ("partNumber" not in request.args),
        ]
        try:
            for stored in filter(None, map(self._disk.get, filter(None, names))):
                self._store.load(stored.key, stored.body, stored.modified_at)
            response = Response.from_app(self._store.app, environ, buffered=True)
            for changed in _changed_keys(request, key, body) if response.status_code < 300 else ():
                self._sync(changed)
        finally:
            self._store.empty()
        return response

    def _sync(self, key: str) -> None:
        if stored := self._store.read(key):
            body, etag, at = stored
            self._disk.write(key, body)
            self._emit(events.object_created(BUCKET, key, len(body), etag, at))
        else:
            self._disk.remove(key)


def _changed_keys(request: Request, key: str, body: bytes) -> list[str]:
    asked = request.args.keys() - {"x-id"}
    if request.method == "POST" and asked == {"delete"}:
        return [each.text or "" for each in ElementTree.fromstring(body).iterfind(".//{*}Key")]
    whole_object = request.method in ("PUT", "DELETE") and not asked
    last_of_parts = request.method == "POST" and asked == {"uploadId"}
    return [key] if key and (whole_object or last_of_parts) else []
