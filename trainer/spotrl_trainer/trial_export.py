"""Runs the trial export beside the first iterations, in a process of its own."""

import subprocess
import sys
from pathlib import Path

from spotrl_contract.node_files import Termination
from spotrl_contract.record import Record
from spotrl_trainer.tasks import Mailbox, UserError


class TrialExport:
    def __init__(self, folder: Path) -> None:
        self._mailbox = Mailbox(folder)
        self._process: subprocess.Popen[bytes] | None = None
        self._warning: str | None = None

    def start(self, record: Record) -> None:
        self._mailbox.folder.mkdir()
        self._mailbox.post(record)
        module = [sys.executable, "-Pum", "spotrl_trainer.export.trial"]
        self._process = subprocess.Popen(["nice", *module, str(self._mailbox.folder)])

    def warning(self) -> str | None:
        """Raises if no model at all can be made."""
        if self._process and self._process.poll() is not None:
            self._process, verdict = None, self._mailbox.read(Termination)
            if verdict and verdict.outcome == "user_error":
                remedy = "to train all the same, set export.trial to false"
                raise UserError(f"the trial export failed: {verdict.reason}; {remedy}")
            self._warning = verdict.reason if verdict and verdict.outcome == "finished" else None
        return self._warning or None
