"""Takes a command's files to the bucket, each once, and brings a listed set of them back."""

import hashlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Set
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.listing import Listing, SavedFile, SavedFolder
from spotrl_contract.storage import folders
from spotrl_contract.storage.bucket import Bucket, MissingError
from spotrl_trainer.command.contents import Version
from spotrl_trainer.session.checkpoints.transfer import Downloaded
from spotrl_trainer.session.checkpoints.uploads import retrying

_CHUNK_BYTES = 1024**2


def listing_of(checkpoint: Downloaded) -> Listing:
    return Listing.model_validate_json((checkpoint.folder / keys.LISTING).read_bytes())


def unpack(bucket: Bucket, run: str, saved: SavedFolder, folder: Path) -> bool:
    """Leaves just these files in the folder. False if one of them is missing or corrupt."""

    def bring(name: str, file: SavedFile) -> bool:
        key = keys.RunKeys(run).files + file.name
        try:
            retrying(partial(bucket.download, key, folder / name, file.size_bytes))
        except MissingError:
            return False
        os.utime(folder / name, ns=(file.modified_ns, file.modified_ns))
        return folders.digest(folder / name).sha256 == file.sha256

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with ThreadPoolExecutor(folders.AT_ONCE) as pool:
        if not all(pool.map(bring, saved.files, saved.files.values())):
            return False
    folders.lay_out(folder, saved.folders, saved.links, saved.absolute)
    return True


class Stash:
    """Copies of a host's files, by hash, so that its command may go on while they upload."""

    def __init__(self, bucket: Bucket, run: str, scratch: Path) -> None:
        self.hashes: dict[Version, str] = {}
        self.archives: dict[str, bool] = {}  # By hash: whether a zip file has its end.
        self._bucket, self._run = bucket, run
        self._place = Path(tempfile.mkdtemp(dir=scratch))

    def has(self, sha256: str) -> bool:
        return (self._place / sha256).exists()

    def add(self, path: Path, version: Version, poll: Callable[[], object], grows: bool) -> bool:
        """False if the file changes meanwhile. One that `grows` is copied to `version`'s size."""
        digest, partial_copy, left = hashlib.sha256(), self._place / "partial", version.size_bytes
        source = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with os.fdopen(source, "rb") as file, partial_copy.open("wb") as copy:
            is_zip = file.peek(4).startswith(b"PK\x03\x04")
            while left:
                chunk = file.read(min(left, _CHUNK_BYTES))
                if not chunk or not (grows or Version.of(os.fstat(source)) == version):
                    return False
                digest.update(chunk)
                left -= copy.write(chunk)
                poll()
        sha256 = self.hashes[version] = digest.hexdigest()
        if is_zip:
            self.archives[sha256] = zipfile.is_zipfile(partial_copy)
        partial_copy.replace(self._place / sha256)
        return True

    def upload(self, hashes: Iterable[str], checkpoint: str) -> None:
        def upload(sha256: str) -> None:
            key = f"{keys.RunKeys(self._run).files}{checkpoint}/{sha256}"
            retrying(partial(self._bucket.upload, self._place / sha256, key))

        with ThreadPoolExecutor(folders.AT_ONCE) as pool:
            list(pool.map(upload, hashes))

    def remember_only(self, versions: Set[Version]) -> None:
        self.hashes = {version: self.hashes[version] for version in versions & self.hashes.keys()}
        self.archives = {h: self.archives[h] for h in self.archives.keys() & self.hashes.values()}

    def keep(self, hashes: Set[str]) -> None:
        for path in self._place.iterdir():
            if path.name not in hashes:
                path.unlink()
