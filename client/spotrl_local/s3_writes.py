"""S3's answers to plain and multipart uploads, straight to the disk, so that memory stays flat."""

import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

from werkzeug import Request, Response

from spotrl_local.disk import Disk
from spotrl_local.s3_reads import error

_CHUNK_BYTES = 2**20


def received(request: Request) -> Iterator[bytes]:
    """The body, without the framing that some clients sign or checksum it in."""
    stream = request.stream
    is_framed = request.headers.get("x-amz-content-sha256", "").startswith("STREAMING")
    while is_framed and (left := int(stream.readline().partition(b";")[0], 16)):
        while left and (chunk := stream.read(min(left, _CHUNK_BYTES))):
            left -= len(chunk)
            yield chunk
        stream.readline()
    while chunk := stream.read(_CHUNK_BYTES):
        yield from [] if is_framed else [chunk]


class Multipart:
    def __init__(self, disk: Disk) -> None:
        self._disk, self._folder = disk, disk.scratch / "parts"

    def create(self) -> Response:
        (self._folder / (upload := secrets.token_hex(16))).mkdir(parents=True)
        return _result("InitiateMultipartUpload", f"<UploadId>{upload}</UploadId>")

    def place_of(self, request: Request) -> Path | None:
        upload = request.args["uploadId"]
        return (
            self._folder / upload if upload.isalnum() and (self._folder / upload).exists() else None
        )

    def add(self, place: Path, request: Request) -> Response:
        number, chunks = request.args.get("partNumber", 0, int), received(request)
        if source := unquote(request.headers.get("x-amz-copy-source", "").partition("?")[0]):
            entry = self._disk.head(key := source.removeprefix("/").partition("/")[2])
            if entry is None:
                return error(404, "NoSuchKey", "The specified key does not exist.")
            if request.headers.get("x-amz-copy-source-if-match", entry.etag) != entry.etag:
                return error(412, "PreconditionFailed", "The object has another ETag.")
            span = request.headers.get("x-amz-copy-source-range", f"=0-{entry.size_bytes - 1}")
            chunks = self._copied(key, *map(int, span.partition("=")[2].split("-")))
        self._disk.stage(chunks).replace(place / str(number))
        etag = f'"{number}"'
        return (
            _result("CopyPart", f"<ETag>{etag}</ETag>")
            if source
            else Response(headers={"ETag": etag})
        )

    def joined(self, place: Path, request: Request) -> Path | None:
        """None if a part is missing."""
        numbers = ElementTree.fromstring(request.get_data()).iterfind(".//{*}PartNumber")
        parts = [place / str(int(number.text or 0)) for number in numbers]
        if not all(map(Path.exists, parts)):
            return None
        whole = self._disk.stage(chunk for part in parts for chunk in _chunks(part))
        shutil.rmtree(place)
        return whole

    def _copied(self, key: str, first: int, last: int) -> Iterator[bytes]:
        file = self._disk.open(key)
        assert file
        with file:
            file.seek(first)
            while chunk := file.read(min(last + 1 - file.tell(), _CHUNK_BYTES)):
                yield chunk


def completed(etag: str) -> Response:
    response = _result("CompleteMultipartUpload", f"<ETag>{etag}</ETag>")
    response.headers["ETag"] = etag
    return response


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _result(of: str, content: str) -> Response:
    return Response(f"<{of}Result>{content}</{of}Result>")
