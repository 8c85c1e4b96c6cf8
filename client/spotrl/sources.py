"""Packs a folder of code into an archive named by its content."""

import gzip
import os
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from spotrl_contract import folders, keys
from spotrl_contract.bucket import Bucket
from spotrl_contract.files import RefusedError

MAX_BYTES = 1024**3


def upload(bucket: Bucket, source: str) -> str:
    if source.startswith("s3://"):
        return source
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch) / "source.tar.gz"
        pack(Path(source), archive)
        key = f"{keys.SOURCES}{folders.digest(archive).sha256[:32]}.tar.gz"
        if bucket.head(key) is None:
            bucket.upload(archive, key)
    return f"s3://{bucket.name}/{key}"


def pack(folder: Path, archive: Path) -> None:
    """The same files give the same bytes."""
    files = sorted(_files(folder))
    if sum(path.stat().st_size for path in files) > MAX_BYTES:
        raise RefusedError(f"source: {folder} holds more than 1 GB; keep only code in it")
    with gzip.GzipFile(archive, "wb", mtime=0) as zipped, tarfile.open(None, "w", zipped) as tar:
        for path in files:
            member, status = tarfile.TarInfo(path.relative_to(folder).as_posix()), path.stat()
            member.size, member.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
            with path.open("rb") as content:
                tar.addfile(member, content)


def _files(folder: Path) -> Iterator[Path]:
    """Leaves out what is hidden (`.git`, `.env`), caches, and virtual environments."""
    for parent, children, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        children[:] = [
            name
            for name in children
            if not name.startswith((".", "__pycache__"))
            and not (here / name / "pyvenv.cfg").exists()
            and not here.resolve().is_relative_to((here / name).resolve())
        ]
        yield from (here / n for n in names if not n.startswith(".") and (here / n).is_file())
