"""What runs beside training, in processes of their own that yield the processor to it."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from spotrl_contract.protocol.node_files import Progress, Termination
from spotrl_contract.protocol.record import Record
from spotrl_trainer.machine.tasks import Mailbox, UserError
from spotrl_trainer.rllib import state


class _SideTask:
    def __init__(self, parent: Path, module: str) -> None:
        self._mailbox, self._module = Mailbox(Path(tempfile.mkdtemp(dir=parent))), module
        self._process: subprocess.Popen[bytes] | None = None

    def _start(self, record: Record) -> None:
        self._mailbox.post(record)
        module = [sys.executable, "-Pum", f"spotrl_trainer.{self._module}"]
        self._process = subprocess.Popen(["nice", *module, str(self._mailbox.folder)])

    def _verdict(self) -> Termination | None:
        """Given once, when the task has ended."""
        if self._process is None or self._process.poll() is None:
            return None
        self._process = None
        return self._mailbox.read(Termination)


class TrialExport(_SideTask):
    def __init__(self, parent: Path) -> None:
        super().__init__(parent, "export.trial")
        self._warning: str | None = None

    def start(self, record: Record) -> None:
        self._start(record)

    def warning(self) -> str | None:
        """Raises if no model at all can be made."""
        verdict = self._verdict()
        if verdict and verdict.outcome == "user_error":
            remedy = "to train all the same, set export.trial to false"
            raise UserError(f"the trial export failed: {verdict.reason}; {remedy}")
        if verdict and verdict.outcome == "finished":
            self._warning = verdict.reason or None
        return self._warning


class Rollouts(_SideTask):
    def __init__(self, record: Record, parent: Path) -> None:
        super().__init__(parent, "export.recording")
        self._record, self._settings = record, record.spec.record
        self._filming, self._last_s = self._settings.videos, record.progress.training_s

    def start_if_due(self, progress: Progress, env_runner: Any) -> None:
        if (verdict := self._verdict()) and verdict.outcome == "finished" and verdict.reason:
            self._filming = False
        # The gap grows with the run, so that a week gives some seventy videos and not thousands.
        gap_s = max(self._settings.every.total_seconds(), self._last_s / 10)
        wanted = self._filming or self._settings.trajectories
        if wanted and self._process is None and progress.training_s >= self._last_s + gap_s:
            self._last_s = progress.training_s
            (self._mailbox.folder / state.POLICY_FILE).write_bytes(
                pickle.dumps(env_runner.get_state())
            )
            self._start(self._record.model_copy(update={"progress": progress}))
