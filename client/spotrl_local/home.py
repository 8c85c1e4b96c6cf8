"""`SPOTRL_HOME`: the bucket on disk, and the files by which commands find each other.

The locks here are the system's, and so end with the process that holds them.
"""

import fcntl
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from spotrl_contract.protocol.file import File
from spotrl_contract.version import UNSTATED
from spotrl_local import REGION


class Address(File):
    port: int
    key: str
    version: str = UNSTATED

    @property
    def variables(self) -> dict[str, str]:
        """What points the AWS CLI or boto3 at the local cloud."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": "local",
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def find(cls, root: str | Path | None = None) -> Self:
        path = Path(root or os.environ.get("SPOTRL_HOME") or "~/.spotrl").expanduser().resolve()
        (path / "locks").mkdir(mode=0o700, parents=True, exist_ok=True)
        return cls(path)

    @property
    def bucket(self) -> Path:
        return self.root / "bucket"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def address_file(self) -> Path:
        return self.root / "locks/address.json"

    def address(self) -> Address | None:
        """Where the cloud last listened."""
        try:
            return Address.model_validate_json(self.address_file.read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def lock(self, name: str, shared: bool = False) -> IO[bytes] | None:
        """Held until the file is closed. A shared lock is waited for; another is only tried."""
        file = (self.root / "locks" / hashlib.sha256(name.encode()).hexdigest()[:24]).open("ab")
        try:
            fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    def is_locked(self, name: str) -> bool:
        if file := self.lock(name):
            file.close()
        return file is None
