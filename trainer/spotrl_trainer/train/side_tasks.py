"""What goes on beside training: the baselines, a trial export, recordings, and the profile."""

import pickle
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spotrl_contract.protocol.node_files import Progress, Termination
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec.schema.sections import Evaluation
from spotrl_trainer.envs.env_snapshot import EnvSnapshot
from spotrl_trainer.envs.env_spec import EnvSpec
from spotrl_trainer.errors import MachineError, UserError
from spotrl_trainer.node import tasks
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.rollout.sampler import Policy
from spotrl_trainer.serialization import PICKLE
from spotrl_trainer.session.checkpoints import files
from spotrl_trainer.session.profiling import Profile
from spotrl_trainer.train.diagnosis import Survey

SURVEY_ORDER = "order"

_LAST_RECORDING_S = 90
_LAST_SURVEY_S = 30

Ending = Future[Termination | None]
Submit = Callable[..., Future[Any]]  # Calls a function with its arguments, somewhere.
RunTask = Callable[[str, Mailbox], None]  # Runs a module in a process of its own, and waits.


@dataclass(frozen=True)
class SurveyOrder:
    env: EnvSpec
    baselines: dict[str, str]
    evaluation: Evaluation | None
    steps: int  # That the run is expected to take.
    longest_s: float  # For each play. A tenth of it is spent, however few the steps.


def _survey(run_task: RunTask, order: SurveyOrder) -> tuple[Termination | None, Survey | None]:
    with tempfile.TemporaryDirectory() as folder:
        mailbox = Mailbox(Path(folder))
        (mailbox.folder / SURVEY_ORDER).write_bytes(pickle.dumps(order))
        run_task("evaluate.survey", mailbox)
        return mailbox.read(Termination), mailbox.read(Survey)


def _run(
    run_task: RunTask, module: str, record: Record, policy: bytes, snapshot: EnvSnapshot | None
) -> Termination | None:
    with tempfile.TemporaryDirectory() as folder:
        (mailbox := Mailbox(Path(folder))).post(record)
        files.write_policy(mailbox.folder, pickle.loads(policy), PICKLE)
        if snapshot:
            snapshot.write(mailbox.folder, PICKLE)
        run_task(module, mailbox)
        return mailbox.read(Termination)


def _in_a_thread(work: Callable[..., Any], *arguments: object) -> Future[Any]:
    future = Future[Any]()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except MachineError as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _result(task: Ending) -> Termination | None:
    """None if it crashed, or its machine was lost."""
    return None if task.exception() else task.result()


class SideTasks:
    def __init__(
        self,
        record: Record,
        profile: Profile,
        untrained: Policy | None,
        on_secondary: Submit | None = None,
        survey: SurveyOrder | None = None,
        run_here: RunTask = tasks.run_afresh,
    ) -> None:
        """The `untrained` policy, if there is one, has its export tried.

        Episodes are played `on_secondary` if the head cannot make the environment.
        """
        self.export_warning: str | None = None
        self.survey = Survey()
        self._run_here = run_here
        self._record = record
        self._profile = profile
        self._untrained = untrained if record.spec.export.trial else None
        self._on_secondary = on_secondary
        self._preflight: Ending | None = None
        self._recording: Ending | None = None
        self._wants_video = record.spec.record.videos
        self._recorded_s = record.progress.training_s
        self._surveying = self._where_the_env_is(_survey, survey) if survey else None

    def begin(self, snapshot: EnvSnapshot | None) -> None:
        """At the start of a run, and not of each epoch."""
        if self._untrained:
            order = "export.preflight", self._record, pickle.dumps(self._untrained), snapshot
            self._preflight = _in_a_thread(_run, self._run_here, *order)

    def poll(self) -> None:
        """Raises UserError if a baseline is broken, or no model at all can be made."""
        self._take_survey()
        self._take_preflight()

    def _take_survey(self) -> None:
        if not (self._surveying and self._surveying.done()):
            return
        task, self._surveying = self._surveying, None
        ending, survey = (None, None) if task.exception() else task.result()
        if ending and ending.outcome == "user_error":
            raise UserError(ending.reason, ending.traceback)
        self.survey = survey or self.survey

    def _take_preflight(self) -> None:
        if not (self._preflight and self._preflight.done()):
            return
        ending, self._preflight = _result(self._preflight), None
        if ending and ending.outcome == "user_error":
            remedy = "to train all the same, set export.trial to false"
            raise UserError(f"the trial export failed: {ending.reason}; {remedy}")
        if ending and ending.outcome == "finished":
            self.export_warning = ending.reason or None

    def after_iteration(self, progress: Progress, policy: Callable[[], Policy]) -> None:
        self._profile.after_iteration()
        if self._recording and self._recording.done():
            ending, self._recording = _result(self._recording), None
            if ending and ending.outcome == "finished" and ending.reason:  # Why there is no video.
                self._wants_video = False
        # The gap grows with the run, so that a week gives some seventy videos and not thousands.
        gap_s = max(self._record.spec.record.every.total_seconds(), self._recorded_s / 10)
        if self._recording is None and progress.training_s >= self._recorded_s + gap_s:
            self._start_recording(progress, policy)

    def after_training(self, progress: Progress, policy: Callable[[], Policy]) -> None:
        """An export that cannot make the environment cannot record it either."""
        if self._on_secondary and progress.training_s > self._recorded_s:
            self._start_recording(progress, policy)
        if self._on_secondary and self._recording:
            wait([self._recording], _LAST_RECORDING_S)
        if self._surveying:
            wait([self._surveying], _LAST_SURVEY_S)
        self._take_survey()

    def finish(self) -> None:
        self._profile.finish()

    def _start_recording(self, progress: Progress, policy: Callable[[], Policy]) -> None:
        if self._wants_video or self._record.spec.record.trajectories:
            record = self._record.model_copy(update={"progress": progress})
            self._recorded_s = progress.training_s
            self._recording = self._where_the_env_is(
                _run, "evaluate.recording", record, pickle.dumps(policy()), None
            )

    def _where_the_env_is(self, work: Callable[..., Any], *arguments: object) -> Future[Any]:
        if self._on_secondary:
            return self._on_secondary(work, tasks.run_afresh, *arguments)
        return _in_a_thread(work, self._run_here, *arguments)
