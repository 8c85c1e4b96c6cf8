"""A folder of files in the bucket, made whole by a manifest: a checkpoint or a model."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spotrl_contract.errors import SpotrlError
from spotrl_contract.protocol.node_files import Digest, Manifest
from spotrl_contract.storage.bucket import Bucket, MissingError

AT_ONCE = 10  # Files, as many as boto3 keeps connections. Small ones wait on S3's latency.


class CorruptError(SpotrlError):
    """A file is missing, or is not what its manifest says."""


def digest(path: Path) -> Digest:
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    return Digest(size_bytes=path.stat().st_size, sha256=sha256)


def digests(folder: Path) -> dict[str, Digest]:
    files = sorted(path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {path.relative_to(folder).as_posix(): digest(path) for path in files}


def publish(bucket: Bucket, folder: Path, manifest: Manifest, manifest_key: str) -> None:
    prefix = manifest_key.rpartition("/")[0]
    _transfer_all(lambda name: bucket.upload(folder / name, f"{prefix}/{name}"), manifest.files)
    bucket.put(manifest_key, manifest.to_bytes())


def fetch(bucket: Bucket, manifest_key: str, folder: Path) -> None:
    prefix, _, manifest_name = manifest_key.rpartition("/")
    body = stored.body if (stored := bucket.get(manifest_key)) else b""
    try:
        manifest = Manifest.model_validate_json(body)
    except ValueError:
        raise CorruptError(f"{manifest_key} is missing or unreadable") from None
    folder.mkdir(parents=True, exist_ok=True)  # A command's model may have no files.

    def download(name: str) -> None:
        try:
            bucket.download(f"{prefix}/{name}", folder / name, manifest.files[name].size_bytes)
        except MissingError as error:
            raise CorruptError(str(error)) from None
        if digest(folder / name) != manifest.files[name]:
            raise CorruptError(f"{prefix}/{name} does not match its checksum")

    _transfer_all(download, manifest.files)
    (folder / manifest_name).write_bytes(body)
    lay_out(folder, manifest.folders, manifest.links)


def lay_out(
    folder: Path, empty: Iterable[str], links: Mapping[str, str], absolute: Collection[str] = ()
) -> None:
    """After the files, so that nothing is written through a link."""
    for name in empty:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, target in links.items():
        (link := folder / name).parent.mkdir(parents=True, exist_ok=True)
        relative = os.path.relpath(folder.resolve() / target, link.parent.resolve())
        if not os.path.lexists(link):
            link.symlink_to(folder / target if name in absolute else relative)


def _transfer_all(transfer: Callable[[str], object], names: Collection[str]) -> None:
    if len(names) <= AT_ONCE:
        for name in names:
            transfer(name)
        return
    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(transfer, names))


def fetch_all(bucket: Bucket, prefix: str, folder: Path) -> None:
    """As SageMaker brings a channel of inputs."""
    for entry in bucket.entries(prefix):
        path = folder / (entry.key.removeprefix(prefix).lstrip("/") or Path(prefix).name)
        if not entry.key.endswith("/") and ".." not in path.parts:
            bucket.download(entry.key, path)
