"""Unpacks the user's code. An archive may not reach outside its folder, or fill the disk."""

import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import IO

from spotrl_contract.storage.bucket import Bucket, MissingError
from spotrl_trainer.errors import UserError
from spotrl_trainer.node import ml_root

MAX_BYTES = 4 * 1024**3
MAX_FILES = 100_000


def install(bucket: Bucket, addresses: list[str], folder: Path, root: Path | None = None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for address in addresses:
        with tempfile.TemporaryDirectory() as scratch:
            archive = Path(scratch) / "archive"
            try:
                bucket.download(bucket.key_of(address), archive)
            except MissingError:
                raise UserError(f"source: {address} has been deleted") from None
            unpack(archive, folder)
    ml_root.relocate_code(folder, root)
    _check_requirements(folder)


def _check_requirements(folder: Path) -> None:
    """Only the client installs them, so an archive that was uploaded by hand may lack some."""
    file = folder / "requirements.txt"
    text = file.read_text(errors="replace") if file.is_file() else ""
    # Lines with a condition or an address are left to the import to find.
    for name in re.findall(r"^([A-Za-z0-9][\w.-]*)(?:[ <>=!~\[][^;:/\n]*)?$", text, re.MULTILINE):
        names = [name, f"{name}-cpu", f"{name}-ce"]  # As the image has tensorflow and pygame.
        if not any(
            any(metadata.distributions(name=n, path=[str(folder), *sys.path])) for n in names
        ):
            raise UserError(
                f"requirements.txt: the image has no {name}, and jobs have no internet; submit "
                "the folder with `spotrl run`, which brings the packages along"
            )


def unpack(archive: Path, folder: Path) -> None:
    """Not with `tarfile`'s `data` filter, which Debian 12's own Python, 3.11.2, lacks."""
    total_bytes = 0
    try:
        for count, (name, size_bytes, mode, content) in enumerate(_members(archive)):
            target, total_bytes = folder / name, total_bytes + size_bytes
            if not target.resolve().is_relative_to(folder.resolve()):
                raise UserError(f"source: {name} would be unpacked outside the code's folder")
            if total_bytes > MAX_BYTES or count >= MAX_FILES:
                raise UserError(f"source: unpacks to more than 4 GB or {MAX_FILES} files")
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(content, file)
            target.chmod(0o755 if mode & 0o100 else 0o644)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError):
        raise UserError("source: is not a whole .tar.gz or .zip archive") from None


def _members(archive: Path) -> Iterator[tuple[str, int, int, IO[bytes]]]:
    if not tarfile.is_tarfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, info.external_attr >> 16, zipped.open(info)
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.isfile() and (content := tar.extractfile(member)):
                yield member.name, member.size, member.mode, content
            elif not member.isdir():
                raise UserError(
                    f"source: {member.name} is a link or a device; pack the file itself"
                )
