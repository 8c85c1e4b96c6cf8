"""Brings a run's model and files into a folder, and touches nothing else that is there."""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from spotrl_contract.errors import SpotrlError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Record
from spotrl_contract.storage import folders
from spotrl_contract.storage.bucket import Bucket

_LEDGER = ".fetched.json"


def require_own_model(folder: Path) -> None:
    if (folder / "model").exists() and not (folder / "model" / keys.MODEL_MANIFEST).exists():
        raise SpotrlError(f"{folder / 'model'} is not from spotrl; choose another folder")


def fetch_model(record: Record, folder: Path, bucket: Bucket) -> None:
    require_own_model(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        model = Path(scratch) / "model"
        if record.model:
            folders.fetch(bucket, record.model.prefix + keys.MODEL_MANIFEST, model)
        # An earlier run's model must not pass for this one's.
        shutil.rmtree(folder / "model", ignore_errors=True)
        if record.model:
            model.rename(folder / "model")


def fetch_files(record: Record, folder: Path, bucket: Bucket) -> None:
    """The ledger lists what was fetched before, which alone may be replaced or removed."""
    run_keys, ledger = keys.RunKeys(record.name), folder / _LEDGER
    before: dict[str, str] = {}
    with suppress(FileNotFoundError, ValueError):
        before = json.loads(ledger.read_text())
    wanted = {
        entry.key.removeprefix(run_keys.root): entry.etag
        for prefix in (run_keys.output, run_keys.tensorboard, run_keys.videos)
        for entry in bucket.entries(prefix)
        if not {"", ".", ".."} & set(entry.key.split("/"))  # Users' code chooses these names.
    }
    if foreign := [name for name in wanted if name not in before and (folder / name).exists()]:
        raise SpotrlError(f"{folder / foreign[0]} is not from spotrl; choose another folder")
    for name in before.keys() - wanted.keys():
        if (folder / name).resolve().is_relative_to(folder.resolve()):
            (folder / name).unlink(missing_ok=True)
    ledger.write_text(json.dumps({name: before.get(name) for name in wanted}))
    for name, etag in wanted.items():
        if before.get(name) != etag or not (folder / name).exists():
            bucket.download(run_keys.root + name, folder / name)
    ledger.write_text(json.dumps(wanted))
