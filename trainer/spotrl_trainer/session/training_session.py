"""The seam between whatever trains and the run: a head's time in one epoch.

Its user restores, says that it is ready, then sends heartbeats, logs and commits until it is done
or warned, and finishes. It needs to know nothing of the bucket or the supervisor.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import CheckpointFacts, Heartbeat, Ready
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec.choices import Choices
from spotrl_contract.spec.parse.table import Table
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.storage import metrics
from spotrl_contract.storage.bucket import Bucket
from spotrl_trainer.errors import UserError
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.session.checkpoints import transfer
from spotrl_trainer.session.checkpoints.uploads import Uploads, retrying
from spotrl_trainer.session.metrics_log import MetricsLog

log = logging.getLogger(__name__)

_START = "warm_start"


class TrainingSession:
    def __init__(self, record: Record, bucket: Bucket, uploads: Uploads, mailbox: Mailbox) -> None:
        self._record = record
        self._bucket = bucket
        self._uploads = uploads
        self._mailbox = mailbox
        self._metrics = MetricsLog(bucket, uploads, record.name, record.epoch, mailbox.folder)
        self._untried = iter(record.head.resume_from if record.head else [])
        self._corrupt: list[str] = []
        self._parent: str | None = None  # The last checkpoint that was restored or committed.
        self._sequence = 0
        self._warned_at: float | None = None

    def restore(
        self, is_whole: Callable[[transfer.Downloaded], bool] = bool
    ) -> transfer.Downloaded | None:
        """The newest whole checkpoint, if there is one. Called again, the one before that."""
        record, folder = self._record, self._mailbox.folder / "restored"
        for candidate in self._untried:
            found = transfer.download(self._bucket, record, candidate, folder)
            if found and is_whole(found):
                self._parent = candidate
                changed, keeps = record.changed_since(candidate), record.keeps_replay_of(candidate)
                return replace(found, changed=changed, keeps_replay=keeps)
            self._corrupt.append(candidate)
        return None

    def warm_start(self) -> Path | None:
        """A folder with the training state that the spec says to begin from."""
        address, folder = self._record.spec.warm_start_checkpoint, self._mailbox.folder / _START
        if address and not folder.exists():
            name = keys.PICKLED_TRAINING_STATE if address.endswith(".pkl") else keys.TRAINING_STATE
            self._download(address, folder / name)
        return folder if folder.exists() else None

    def own_warm_start(self) -> Path:
        """A folder for the head to write one into."""
        (folder := self._mailbox.folder / _START).mkdir()
        return folder

    def demonstrations(self) -> Table | None:
        imitation, path = self._record.spec.imitation, self._mailbox.folder / "demonstrations"
        if not (imitation and imitation.demonstrations):
            return None
        self._download(imitation.demonstrations, path)
        try:
            return Table(path)
        except RefusedError as refusal:
            raise UserError(f"warm_start.demonstrations: {refusal}") from None

    def _download(self, address: str, path: Path) -> None:
        retrying(partial(self._bucket.download, self._bucket.key_of(address), path))

    def ready(
        self,
        spec: Spec,
        notes: list[str],
        envs_per_runner: int | None,
        choices: Choices | None = None,
    ) -> None:
        """`spec` is the one in effect, to which a launcher script may have added."""
        for note in notes:
            log.info(note)
        self._mailbox.post(
            Ready(
                epoch=self._record.epoch,
                corrupt=self._corrupt,
                notes=notes[-20:],
                stop=spec.stop,
                checkpoint=spec.checkpoint,
                envs_per_runner=envs_per_runner,
                choices=choices,
            )
        )

    def heartbeat(self, heartbeat: Heartbeat) -> None:
        self._mailbox.post(heartbeat)
        self._metrics.flush_if_due()

    def log(self, line: metrics.Line) -> None:
        self._metrics.add({"epoch": self._record.epoch, **line})
        log.info(metrics.log_line(line))

    def amend(self, values: metrics.Line) -> None:
        """Adds to the last line."""
        self._metrics.amend(values)

    @property
    def warned_s(self) -> float | None:
        """How long ago the head was asked to wind down."""
        if self._warned_at is None and self._mailbox.asked_to_wind_down:
            self._warned_at = time.monotonic()
        return None if self._warned_at is None else time.monotonic() - self._warned_at

    @property
    def is_uploading(self) -> bool:
        """Whether the last checkpoint is still on its way."""
        return self._newest_folder.exists()

    @contextmanager
    def committing(self, facts: CheckpointFacts) -> Iterator[Path]:
        """A folder to fill, which is then uploaded in the background. Its name is the id."""
        self._sequence += 1
        folder = self._newest_folder
        folder.mkdir()
        self._metrics.settle()
        yield folder
        facts = facts.model_copy(update={"parent": self._parent, "run_id": self._record.id})
        self._uploads.add(partial(transfer.upload, self._bucket, self._record.name, folder, facts))
        self._parent = folder.name

    def finish(self) -> None:
        """Returns once all that was logged and committed is in the bucket."""
        self._metrics.flush()
        self._uploads.finish()

    @property
    def _newest_folder(self) -> Path:
        return self._mailbox.folder / keys.checkpoint_id(self._record.epoch, self._sequence)
