"""S3's uploads and copies, whole or in parts. They stream, so that memory stays flat."""

import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

from werkzeug import Request, Response

from spotrl_local.disk import Disk
from spotrl_local.s3_reads import (
    NOT_OFFERED,
    S3Error,
    opened,
    reply,
    require_bucket,
    require_etag,
    xml,
)

_CHUNK_BYTES = 2**20
_SOURCE = "x-amz-copy-source"
_OTHER_CONDITIONS = "none-match", "modified-since", "unmodified-since"


def content(disk: Disk, request: Request) -> Iterator[bytes]:
    """What a PUT writes: its body, or the object that it copies."""
    if _SOURCE not in request.headers:
        return _received(request)
    source = unquote(request.headers[_SOURCE].partition("?")[0])
    bucket, _, key = source.removeprefix("/").partition("/")
    require_bucket(bucket)
    if any(f"{_SOURCE}-if-{name}" in request.headers for name in _OTHER_CONDITIONS):
        raise S3Error(*NOT_OFFERED)
    return _copied(disk, key, request)


def written(of_a_copy: str, etag: str, request: Request) -> Response:
    """A copy gives its ETag in this element, and an upload in a header."""
    if _SOURCE in request.headers:
        return reply(**{of_a_copy: xml(ETag=etag)})
    return Response(headers={"ETag": etag})


def _received(request: Request) -> Iterator[bytes]:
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


def _copied(disk: Disk, key: str, request: Request) -> Iterator[bytes]:
    with opened(disk, key) as file:
        entry = disk.entry(key, file)
        require_etag(entry, request.headers.get(f"{_SOURCE}-if-match", "*"))
        span = request.headers.get(f"{_SOURCE}-range", f"=0-{entry.size_bytes}")
        first, last = map(int, span.partition("=")[2].split("-"))
        file.seek(first)
        while chunk := file.read(min(last + 1 - file.tell(), _CHUNK_BYTES)):
            yield chunk


class Multipart:
    def __init__(self, disk: Disk) -> None:
        self._disk, self._folder = disk, disk.scratch / "parts"

    def create(self) -> Response:
        (self._folder / (upload := secrets.token_hex(16))).mkdir(parents=True)
        return reply(InitiateMultipartUploadResult=xml(UploadId=upload))

    def add(self, request: Request) -> Response:
        number = request.args.get("partNumber", 0, int)
        part = self._place_of(request) / str(number)
        self._disk.stage(content(self._disk, request)).replace(part)
        return written("CopyPartResult", f'"{number}"', request)

    def joined(self, request: Request) -> Path:
        place = self._place_of(request)
        numbers = ElementTree.fromstring(request.get_data()).iterfind(".//{*}PartNumber")
        parts = [place / str(int(number.text or 0)) for number in numbers]
        if not all(map(Path.exists, parts)):
            raise S3Error(400, "InvalidPart", "One of the parts was not uploaded.")
        whole = self._disk.stage(chunk for part in parts for chunk in _chunks(part))
        shutil.rmtree(place)
        return whole

    def abort(self, request: Request) -> Response:
        shutil.rmtree(self._place_of(request))
        return Response(status=204)

    def _place_of(self, request: Request) -> Path:
        upload = request.args["uploadId"]
        if not (upload.isalnum() and (self._folder / upload).exists()):
            raise S3Error(404, "NoSuchUpload", "The specified upload does not exist.")
        return self._folder / upload


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
