"""moto's S3, made atomic and durable, and with events in real AWS's shape."""

import io
import os
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote, unquote
from xml.etree import ElementTree

from werkzeug import Request, Response

from spotrl_local import BUCKET, events
from spotrl_local.moto_private import Store

_LONGEST_NAME = 255


def error(status: int, code: str, message: str) -> Response:
    return Response(f"<Error><Code>{code}</Code><Message>{message}</Message></Error>", status)


def write_durably(path: Path, body: bytes, scratch: Path) -> None:
    with scratch.open("wb") as file:
        file.write(body)
        file.flush()
        os.fsync(file.fileno())
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


class S3:
    def __init__(self, folder: Path, emit: Callable[[events.Event], None]) -> None:
        self._folder, self._emit, self._store = folder, emit, Store()
        self._lock = threading.Lock()  # moto's conditional writes can otherwise have two winners.
        folder.mkdir(parents=True, exist_ok=True)
        for path in filter(Path.is_file, folder.rglob("*")):
            key = "/".join(unquote(p.removeprefix("%~")) for p in path.relative_to(folder).parts)
            modified_at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
            self._store.load(key, path.read_bytes(), modified_at)

    def serve(self, request: Request) -> Response:
        body = request.get_data()
        environ = request.environ | {
            "wsgi.input": io.BytesIO(body),
            "CONTENT_LENGTH": str(len(body)),
        }
        environ.pop("HTTP_TRANSFER_ENCODING", None)
        bucket, _, key = request.path.removeprefix("/").partition("/")
        if bucket not in (BUCKET, ""):
            return error(404, "NoSuchBucket", f"The local cloud has one bucket, named {BUCKET}.")
        with self._lock:
            if key and request.method in ("PUT", "POST") and not self._storable(key):
                return error(400, "InvalidArgument", "This key is too long, or is also a folder.")
            response = Response.from_app(self._store.app, environ, buffered=True)
            if response.status_code < 300:
                for changed in _changed_keys(request, key, body):
                    self._sync(changed)
        return response

    def _path(self, key: str) -> Path:
        """The key as a path that people can browse, and that cannot leave the folder."""
        parts = (p if p.strip(".") else "%~" + p for p in quote(key, safe="/ ").split("/"))
        return self._folder.joinpath(*parts)

    def _storable(self, key: str) -> bool:
        path = self._path(key)
        if any(len(part) > _LONGEST_NAME for part in path.parts):
            return False
        return not path.is_dir() and not any(parent.is_file() for parent in path.parents)

    def _sync(self, key: str) -> None:
        path = self._path(key)
        if stored := self._store.read(key):
            body, etag, at = stored
            write_durably(path, body, self._folder.with_suffix(".partial"))
            self._emit(events.object_created(BUCKET, key, len(body), etag, at))
        elif self._storable(key) and path.exists():
            path.unlink()
            while (path := path.parent) != self._folder and not any(path.iterdir()):
                path.rmdir()


def _changed_keys(request: Request, key: str, body: bytes) -> list[str]:
    asked = request.args.keys() - {"x-id"}
    if request.method == "POST" and asked == {"delete"}:
        return [each.text or "" for each in ElementTree.fromstring(body).iterfind(".//{*}Key")]
    whole_object = request.method in ("PUT", "DELETE") and not asked
    last_of_parts = request.method == "POST" and asked == {"uploadId"}
    return [key] if key and (whole_object or last_of_parts) else []
