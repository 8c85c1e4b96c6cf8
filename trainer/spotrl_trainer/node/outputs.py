"""Copies what a node writes under `/opt/ml/output` to the run's folder, as it is written."""

import logging
import threading
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from spotrl_contract.protocol import keys
from spotrl_contract.storage.bucket import Bucket, UnavailableError
from spotrl_trainer.node.host import Host

log = logging.getLogger(__name__)

_EVERY_S = 60
_LAST_COPY_S = 100  # Inside the 120 s that SageMaker gives a job that is being stopped.


class Outputs:
    def __init__(self, host: Host, bucket: Bucket) -> None:
        self._bucket, self._root = bucket, host.root / "output"
        # A folder for each boot, since a restarted node would otherwise overwrite its own files.
        started = f"{datetime.now(UTC):%Y%m%dT%H%M%S}"
        self._prefix = f"{keys.RunKeys(host.run).output}{host.node}/{started}/"
        self._folders = [self._root / "intermediate", self._root / "data"]
        for folder in self._folders:
            folder.mkdir(parents=True, exist_ok=True)
        self._sent: dict[Path, tuple[int, int]] = {}
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        self._ending.set()
        self._thread.join(_LAST_COPY_S)

    def _serve(self) -> None:
        while not self._ending.wait(_EVERY_S):
            self._copy()
        self._copy()
        for path, version in self._sent.items():  # Or SageMaker would store them a second time.
            with suppress(OSError):
                if version == (path.stat().st_size, path.stat().st_mtime_ns):
                    path.unlink()

    def _copy(self) -> None:
        for path in (path for folder in self._folders for path in folder.rglob("*")):
            try:
                version = path.stat().st_size, path.stat().st_mtime_ns
                if path.is_file() and self._sent.get(path) != version:
                    self._bucket.upload(
                        path, self._prefix + path.relative_to(self._root).as_posix()
                    )
                    self._sent[path] = version
            except (OSError, UnavailableError) as error:
                log.warning("could not copy %s: %s", path, error)
