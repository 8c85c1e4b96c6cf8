"""Writes a head's metrics to the bucket, in chunks, as JSON lines and for TensorBoard."""

import json
import time
from functools import partial
from pathlib import Path

from spotrl_contract.protocol import keys
from spotrl_contract.storage import metrics
from spotrl_contract.storage.bucket import Bucket
from spotrl_trainer.session import tensorboard
from spotrl_trainer.session.checkpoints.uploads import Uploads

_SEND_EVERY_S = 4
_CHUNK_LINES = 200


class MetricsLog:
    def __init__(
        self, bucket: Bucket, uploads: Uploads, run: str, epoch: int, folder: Path
    ) -> None:
        self._bucket = bucket
        self._uploads = uploads
        self._run = run
        self._epoch = epoch
        self._events_path = folder / "events"
        self._lines: list[metrics.Line] = []
        self._events = tensorboard.EventFile(self._events_path)
        self._unsent = False
        self._sent_at = 0.0

    def add(self, line: metrics.Line) -> None:
        if len(self._lines) >= _CHUNK_LINES:
            self.settle()
            self._lines = []
            self._events = tensorboard.EventFile(self._events_path)
        self._lines.append(line)
        self._unsent = True
        self.flush_if_due()

    def flush_if_due(self) -> None:
        if self._uploads.idle and time.monotonic() - self._sent_at >= _SEND_EVERY_S:
            self.flush()

    def amend(self, values: metrics.Line) -> None:
        if self._lines:
            self._lines[-1].update(values)
            self._unsent = True

    def settle(self) -> None:
        """Before a checkpoint, after which these iterations will not be repeated."""
        self.flush()
        if body := self._events.extended(self._lines):
            name = tensorboard.file_name(self._epoch, self._lines[0]["iteration"])
            key = keys.RunKeys(self._run).tensorboard + name
            self._uploads.add(partial(self._bucket.put, key, body))

    def flush(self) -> None:
        if not self._unsent:
            return
        key = metrics.chunk_key(self._run, self._epoch, self._lines[0]["iteration"])
        body = "".join(json.dumps(line) + "\n" for line in self._lines).encode()
        self._uploads.add(partial(self._bucket.put, key, body))
        self._unsent = False
        self._sent_at = time.monotonic()
