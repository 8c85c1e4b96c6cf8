"""The local bucket as it lies on disk, where it can be read whether or not the cloud is up."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from io import BufferedReader
from pathlib import Path
from urllib.parse import quote, unquote

from spotrl_contract.storage.bucket import Bucket, Entry, MissingError, Stored
from spotrl_local import BUCKET

_LONGEST_NAME = 255
_LARGE_BYTES = 2**20


def write_durably(path: Path, body: bytes, scratch: Path) -> None:
    with scratch.open("wb") as file:
        file.write(body)
        file.flush()
        os.fsync(file.fileno())
    _move_durably(scratch, path)


def _move_durably(scratch: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


class Disk(Bucket):
    """A bucket's ways of reading. Files are replaced whole, so a reader needs no lock."""

    def __init__(self, folder: Path) -> None:
        super().__init__(None, BUCKET)  # type: ignore[arg-type]  # Writes go through the cloud.
        self._folder, self.scratch = folder, folder.with_name("uploading")
        self._etags: dict[tuple[int, int, int], str] = {}

    def get(self, key: str, max_bytes: int | None = None, unless: str = "") -> Stored | None:
        if (file := self.open(key)) is None:
            return None
        with file:
            entry = self.entry(key, file)
            body = file.read(-1 if max_bytes is None else max_bytes + 1)
        return None if entry.etag == unless else Stored(**vars(entry), body=body)

    def head(self, key: str) -> Entry | None:
        if (file := self.open(key)) is None:
            return None
        with file:
            return self.entry(key, file)

    def entries(self, prefix: str) -> Iterator[Entry]:
        return filter(None, map(self.head, self.keys(prefix)))

    def folders(self, prefix: str) -> Iterator[str]:
        return (key[len(prefix) : -1] for key, is_folder in self.children(prefix) if is_folder)

    def download(self, key: str, path: Path, size_bytes: int | None = None) -> None:
        if (file := self.open(key)) is None:
            raise MissingError(f"{key} does not exist")
        path.parent.mkdir(parents=True, exist_ok=True)
        with file, path.open("wb") as copy:
            shutil.copyfileobj(file, copy)

    def open(self, key: str) -> BufferedReader | None:
        with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return self._path(key).open("rb") if self._fits(key) else None
        return None

    def entry(self, key: str, file: BufferedReader) -> Entry:
        """An ETag takes a reading of the whole file, so those of large ones are remembered."""
        status = os.fstat(file.fileno())
        version = status.st_ino, status.st_mtime_ns, status.st_size
        etag = self._etags.get(version) or f'"{hashlib.file_digest(file, "md5").hexdigest()}"'
        file.seek(0)
        if status.st_size > _LARGE_BYTES:
            self._etags[version] = etag
        return Entry(key, etag, status.st_size, datetime.fromtimestamp(int(status.st_mtime), UTC))

    def keys(self, prefix: str) -> Iterator[str]:
        for key, is_folder in self.children(prefix):
            yield from self.keys(key) if is_folder else [key]

    def children(self, prefix: str) -> list[tuple[str, bool]]:
        """In S3's order, the keys one level down, each with whether it is a folder's."""
        parent, found = prefix[: prefix.rfind("/") + 1], []
        with suppress(FileNotFoundError, NotADirectoryError):
            if self._fits(parent):
                for entry in os.scandir(self._path(parent + "_").parent):
                    name = unquote(entry.name.removeprefix("%~")) + "/" * entry.is_dir()
                    found.append((parent + name, entry.is_dir()))
        return sorted(entry for entry in found if entry[0].startswith(prefix))

    def can_hold(self, key: str) -> bool:
        path = self._path(key)
        return self._fits(key) and not path.is_dir() and not any(map(Path.is_file, path.parents))

    def stage(self, chunks: Iterable[bytes]) -> Path:
        """A file beside the bucket, which `place` then moves into it."""
        self.scratch.mkdir(parents=True, exist_ok=True)
        path = self.scratch / secrets.token_hex(16)
        try:
            with path.open("wb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
        except Exception:
            path.unlink()
            raise
        return path

    def place(self, key: str, staged: Path) -> None:
        _move_durably(staged, self._path(key))

    def remove(self, key: str) -> None:
        if self.can_hold(key) and (path := self._path(key)).exists():
            path.unlink()
            while (path := path.parent) != self._folder and not any(path.iterdir()):
                path.rmdir()

    def _path(self, key: str) -> Path:
        """The key as a path that people can browse, and that cannot leave the folder."""
        parts = (p if p.strip(".") else "%~" + p for p in quote(key, safe="/ ").split("/"))
        return self._folder.joinpath(*parts)

    def _fits(self, key: str) -> bool:
        return all(len(part) <= _LONGEST_NAME for part in quote(key, safe="/ ").split("/"))
