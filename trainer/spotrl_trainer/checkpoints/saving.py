"""When the head checkpoints, and how checkpoints and metrics reach the bucket and come back."""

import json
import logging
import shutil
import time
from functools import partial
from pathlib import Path

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import CheckpointManifest, Progress
from spotrl_contract.spec.model import Checkpointing
from spotrl_contract.storage import folders, metrics
from spotrl_contract.storage.bucket import Bucket
from spotrl_trainer.checkpoints.uploads import Uploads, patiently
from spotrl_trainer.training import tensorboard

log = logging.getLogger(__name__)

_AUTO_S = 10
_AUTO_SHARE = 0.01  # Of the training time, spent on saving.
_METRICS_S = 4
_CHUNK_LINES = 200


class Schedule:
    def __init__(self, settings: Checkpointing, iteration: int) -> None:
        self._settings, self.saved_iteration = settings, iteration
        self._saved_at, self._cost_s = time.monotonic(), 0.0

    def due(self, iteration: int, iteration_s: float) -> bool:
        if every := self._settings.iterations:
            return iteration - self.saved_iteration >= every
        unsaved_s = time.monotonic() - self._saved_at
        if interval := self._settings.interval:
            return unsaved_s >= interval.total_seconds()
        # Saves now if one more iteration would put more than the limit at risk.
        return unsaved_s + iteration_s >= _AUTO_S and unsaved_s * _AUTO_SHARE >= self._cost_s

    def saved(self, iteration: int, cost_s: float) -> None:
        self.saved_iteration, self._saved_at, self._cost_s = iteration, time.monotonic(), cost_s


class MetricsLog:
    def __init__(self, bucket: Bucket, run: str, epoch: int, uploads: Uploads) -> None:
        self._bucket, self._run, self._epoch, self._uploads = bucket, run, epoch, uploads
        self._lines: list[metrics.Line] = []
        self._unsent, self._sent_at = False, 0.0
        self._board = tensorboard.EventFile()

    def add(self, line: metrics.Line) -> None:
        if len(self._lines) >= _CHUNK_LINES:
            self.settle()
            self._lines, self._board = [], tensorboard.EventFile()
        self._lines.append(line)
        self._unsent = True
        if self._uploads.idle and time.monotonic() - self._sent_at >= _METRICS_S:
            self.flush()

    def amend(self, values: metrics.Line) -> None:
        for line in self._lines[-1:]:
            line.update(values)
            self._unsent = True

    def settle(self) -> None:
        """Before a checkpoint, after which these iterations will not be repeated."""
        self.flush()
        if body := self._board.extended(self._lines):
            name = tensorboard.file_name(self._epoch, self._lines[0]["iteration"])
            key = keys.RunKeys(self._run).tensorboard + name
            self._uploads.add(partial(self._bucket.put, key, body))

    def flush(self) -> None:
        if not self._unsent:
            return
        key = metrics.chunk_key(self._run, self._epoch, self._lines[0]["iteration"])
        body = "".join(json.dumps(line) + "\n" for line in self._lines).encode()
        self._uploads.add(partial(self._bucket.put, key, body))
        self._unsent, self._sent_at = False, time.monotonic()


def upload_checkpoint(
    bucket: Bucket,
    run: str,
    folder: Path,
    progress: Progress,
    score: float | None,
    replay_from: str | None,
) -> None:
    """The folder's name is the checkpoint's id."""
    manifest = CheckpointManifest(
        files=folders.digests(folder),
        progress=progress,
        score=score,
        replay_from=replay_from,
    )
    folders.publish(bucket, folder, manifest, _manifest_key(run, folder.name))
    shutil.rmtree(folder)


def download_checkpoint(bucket: Bucket, run: str, candidates: list[str], folder: Path) -> list[str]:
    """Downloads the first whole one of the candidates. Returns those found corrupt before it."""
    for tried, checkpoint in enumerate(candidates):
        try:
            patiently(partial(folders.fetch, bucket, _manifest_key(run, checkpoint), folder))
            return candidates[:tried]
        except folders.CorruptError as error:
            log.warning("%s", error)
    return candidates


def _manifest_key(run: str, checkpoint: str) -> str:
    return keys.RunKeys(run).checkpoint(checkpoint) + keys.CHECKPOINT_MANIFEST
