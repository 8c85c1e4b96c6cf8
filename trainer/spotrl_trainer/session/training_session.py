"""The seam between whatever trains and the run: a head's time in one epoch.

Whatever holds a session restores, says that it is ready, then beats, logs and commits until it is
done or warned, and finishes. It needs to know nothing of the bucket or the record.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from spotrl_contract.protocol.node_files import CheckpointFacts, Heartbeat
from spotrl_contract.spec.choices import Choices
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.storage.metrics import Line
from spotrl_trainer.session.checkpoints.transfer import Downloaded


class TrainingSession(Protocol):
    def restore(self, is_whole: Callable[[Downloaded], bool] = ...) -> Downloaded | None:
        """The newest whole checkpoint, if there is one. Called again, the one before that."""

    def warm_start(self) -> Path | None:
        """A folder with the training state that the spec says to begin from."""

    def ready(
        self,
        spec: Spec,
        notes: list[str],
        envs_per_runner: int | None,
        choices: Choices | None = None,
    ) -> None:
        """`spec` is the one in effect, to which a launcher script may have added."""

    def heartbeat(self, heartbeat: Heartbeat) -> None: ...

    def log(self, line: Line) -> None: ...

    def amend(self, values: Line) -> None:
        """Adds to the last line."""

    @property
    def warned_s(self) -> float | None:
        """How long ago the head was asked to wind down."""

    @property
    def is_uploading(self) -> bool:
        """Whether the last checkpoint is still on its way."""

    def commit(self, write: Callable[[Path], None], facts: CheckpointFacts) -> None:
        """`write` fills a folder, which becomes a checkpoint in the background."""

    def finish(self) -> None:
        """Returns once all that was logged and committed is in the bucket."""
