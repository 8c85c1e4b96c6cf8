"""Remembers, on this machine, which folders a run's code came from. The run has only archives."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from spotrl.submit.packaging import sources
from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec.schema.model import Spec
from spotrl_local.home import Home

_REMEDY = "the run keeps the code that it has, unless it is resumed with --spec"
_UNKNOWN = (OSError, ValueError, RefusedError)


def _file(upload_key: str) -> Path:
    return Home.find().root / "origins" / hashlib.sha256(upload_key.encode()).hexdigest()[:32]


def remember(upload_key: str, spec: Spec) -> None:
    if folders := [address for address in spec.source if not address.startswith("s3://")]:
        with suppress(OSError):  # A home that cannot be written to must not stop a submission.
            (file := _file(upload_key)).parent.mkdir(exist_ok=True)
            file.write_text(json.dumps(folders))


def _archives(record: Record) -> dict[str, str | None]:
    """By folder that is still there: the run's archive of it, or None if it has changed."""
    if not record.spec.source:
        return {}
    found = {}
    for folder in json.loads(_file(record.upload_key).read_bytes()):
        if Path(folder).is_dir():
            name = sources.key_for(Path(folder)).rpartition("/")[2]
            found[folder] = next((s for s in record.spec.source if s.endswith(name)), None)
    return found


def differences(record: Record) -> Iterator[str]:
    try:
        changed = (folder for folder, archive in _archives(record).items() if archive is None)
        yield from (f"{folder} differs from the run's source; {_REMEDY}" for folder in changed)
    except _UNKNOWN:
        yield f"where the run's source came from is not known here; {_REMEDY}"


def as_folders(record: Record) -> list[str]:
    """The run's `source`, with folders for those archives that they still match."""
    folders = {}
    with suppress(*_UNKNOWN):
        folders = {archive: folder for folder, archive in _archives(record).items()}
    return [folders.get(address, address) for address in record.spec.source]
