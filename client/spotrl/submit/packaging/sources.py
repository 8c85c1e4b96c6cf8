"""Uploads the local folders that a spec names, each under a name made from its content."""

import gzip
import hashlib
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from spotrl.backends.targets import Stack, Target
from spotrl.submit.packaging import requirements
from spotrl.submit.packaging.files import Selection, local_demonstrations, local_sources
from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.spec.schema.sections import Imitation
from spotrl_contract.storage import folders, unused
from spotrl_contract.storage.bucket import Bucket

MAX_BYTES = 1024**3
_ARCHIVE = ".tar.gz"
_LEVEL = 3  # Of gzip. Its default takes many times as long over a package's libraries.


def uploaded(spec: Spec, target: Target) -> Spec:
    """The spec with an s3:// address in place of every folder."""
    for address in [*spec.stored_files, *spec.inputs.values()]:
        if address.startswith("s3://"):
            target.attempt(partial(_claim, address=address))
    local, for_image = local_sources(spec), isinstance(target, Stack)
    with tempfile.TemporaryDirectory() as scratch:
        packages = Path(scratch)
        requirements.install(local, spec.requirements, packages, for_image)
        installed = [path for path in packages.rglob("*") if path.is_file()]
        source = [target.attempt(partial(_code, packages, installed))] if installed else []
    source += [_address(target, _code, place, "source") for place in spec.source]
    inputs = {name: _address(target, _data, place, "inputs") for name, place in spec.inputs.items()}
    changes: dict[str, object] = {"source": source, "inputs": inputs, "requirements": []}
    if table := local_demonstrations(spec):
        changes["warm_start"] = Imitation(demonstrations=target.attempt(partial(_file, table)))
    return spec.model_copy(update=changes)


def _address(target: Target, upload: Callable[..., str], place: str, of: str) -> str:
    if place.startswith("s3://"):
        return place
    selection = Selection(Path(place), of)
    selection.warn_of_left_out()
    return target.attempt(partial(upload, selection.folder, selection.files))


def _code(folder: Path, files: list[Path], bucket: Bucket) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch) / "source.tar.gz"
        pack(folder, archive, files)
        return _file(archive, bucket, _ARCHIVE)


def _file(path: Path, bucket: Bucket, suffix: str = ".csv") -> str:
    _claim(bucket, key := _key_of(path, suffix))
    if bucket.head(key) is None:
        bucket.upload(path, key)
    return f"s3://{bucket.name}/{key}"


def _data(folder: Path, paths: list[Path], bucket: Bucket) -> str:
    files = {path.relative_to(folder).as_posix(): path for path in paths}
    content = repr([(name, folders.digest(path).sha256) for name, path in files.items()])
    prefix = f"{keys.INPUTS}{hashlib.sha256(content.encode()).hexdigest()[:32]}/"
    _claim(bucket, prefix)
    present = {entry.key for entry in bucket.entries(prefix)}
    for name, path in files.items():
        if prefix + name not in present:
            bucket.upload(path, prefix + name)
    return f"s3://{bucket.name}/{prefix}"


def key_for(folder: Path) -> str:
    """What this folder's code would be uploaded as."""
    with tempfile.TemporaryDirectory() as scratch:
        selection = Selection(folder)
        pack(selection.folder, archive := Path(scratch) / "source.tar.gz", selection.files)
        return _key_of(archive, _ARCHIVE)


def _key_of(path: Path, suffix: str) -> str:
    return f"{keys.SOURCES}{folders.digest(path).sha256[:32]}{suffix}"


def _claim(bucket: Bucket, address: str) -> None:
    """From here on `delete --unused` leaves it be. Time is by S3's clock, not this machine's."""
    while True:
        bucket.put(claim_key := unused.claim_key(bucket.key_of(address)), b"")
        claim = bucket.head(claim_key)
        if claim and not unused.is_being_cleared(bucket, claim.modified_at):
            return
        time.sleep(2)


def pack(folder: Path, archive: Path, paths: Iterable[Path]) -> None:
    """The same files give the same bytes."""
    files = sorted(paths)
    if sum(path.stat().st_size for path in files) > MAX_BYTES:
        raise RefusedError(f"source: {folder} holds more than 1 GB; keep only code in it")
    with (
        gzip.GzipFile(archive, "wb", _LEVEL, mtime=0) as zipped,
        tarfile.open(None, "w", zipped) as tar,
    ):
        for path in files:
            member, status = tarfile.TarInfo(path.relative_to(folder).as_posix()), path.stat()
            member.size, member.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
            with path.open("rb") as content:
                tar.addfile(member, content)
