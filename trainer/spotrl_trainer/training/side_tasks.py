"""What goes on beside training: a trial export, videos and trajectories, and the profile."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from spotrl_contract.protocol.node_files import Progress, Termination
from spotrl_contract.protocol.record import Record
from spotrl_trainer.checkpoints import files
from spotrl_trainer.errors import UserError
from spotrl_trainer.machine import tasks
from spotrl_trainer.machine.mailbox import Mailbox
from spotrl_trainer.sampling.sampler import Policy
from spotrl_trainer.training.profiling import Profile


class _Task:
    """In a process of its own, which yields the processor to training."""

    def __init__(self, module: str, parent: Path) -> None:
        self.mailbox = Mailbox(Path(tempfile.mkdtemp(dir=parent)))
        self._module = module
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def idle(self) -> bool:
        return self._process is None

    def start(self, record: Record) -> None:
        self.mailbox.post(record)
        self._process = subprocess.Popen(["nice", *tasks.command(self._module, self.mailbox)])

    def take_ending(self) -> Termination | None:
        """Given once, when the task has ended."""
        if self._process is None or self._process.poll() is None:
            return None
        self._process = None
        return self.mailbox.read(Termination)


class SideTasks:
    def __init__(self, record: Record, profile: Profile, folder: Path) -> None:
        self.export_warning: str | None = None
        self._record = record
        self._profile = profile
        self._trial = _Task("export.trial", folder)
        self._recording = _Task("export.recording", folder)
        self._filming = record.spec.record.videos
        self._recorded_s = record.progress.training_s

    def begin(self) -> None:
        """At the start of a run, and not of each epoch."""
        if self._record.spec.export.trial:
            self._trial.start(self._record)

    def attend(self) -> None:
        """Raises UserError if no model at all can be made."""
        ending = self._trial.take_ending()
        if ending and ending.outcome == "user_error":
            remedy = "to train all the same, set export.trial to false"
            raise UserError(f"the trial export failed: {ending.reason}; {remedy}")
        if ending and ending.outcome == "finished":
            self.export_warning = ending.reason or None

    def after_iteration(self, progress: Progress, policy: Callable[[], Policy]) -> None:
        self._profile.after_iteration()
        settings, ending = self._record.spec.record, self._recording.take_ending()
        if ending and ending.outcome == "finished" and ending.reason:  # Why there is no video.
            self._filming = False
        # The gap grows with the run, so that a week gives some seventy videos and not thousands.
        gap_s = max(settings.every.total_seconds(), self._recorded_s / 10)
        wanted = self._filming or settings.trajectories
        if wanted and self._recording.idle and progress.training_s >= self._recorded_s + gap_s:
            self._recorded_s = progress.training_s
            files.write_policy(self._recording.mailbox.folder, policy())
            self._recording.start(self._record.model_copy(update={"progress": progress}))

    def finish(self) -> None:
        self._profile.finish()
