"""What a user should know about how their command saves and reports."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from spotrl_contract.spec.schema.sections import Checkpointing
from spotrl_trainer.command.curve import Curve
from spotrl_trainer.command.launch import CHECKPOINTS, MODEL
from spotrl_trainer.command.reports import Reports
from spotrl_trainer.command.saves import Saves
from spotrl_trainer.command.watch import Watch

_BLOCKED_S = 60
_PATIENCE_S = 300  # Before it is told that it has not saved, or not reported.


@dataclass
class Notices:
    settings: Checkpointing
    watches: Mapping[str, Watch]
    saves: Saves
    curve: Curve
    reports: Reports
    of_restoring: str

    def __post_init__(self) -> None:
        self._started_at = self._kept_up_at = time.time()
        self._saved_steps = self.saves.newest_at.progress.env_steps

    def all(self, has_finished: bool) -> Iterator[tuple[str, str]]:
        overdue = has_finished or time.time() - self._started_at > _PATIENCE_S
        reports, curve = self.reports, self.curve
        yield from self._of_saves(has_finished, overdue)
        for left_out in (watch.left_out for watch in self.watches.values() if watch.left_out):
            what = "links out of their folder, special files and unusable names"
            yield "left_out", f"{min(left_out)!a} is not kept, nor are any other {what}"
        if self.of_restoring:
            yield "restored", self.of_restoring
        if curve.first_steps is not None and curve.first_steps < self._saved_steps / 2:
            yield (
                "restarted",
                f"the command began again at step {curve.first_steps:,}, though it had saved at "
                f"{self._saved_steps:,}; have it load that save, and keep its count of steps",
            )
        if reports.bad:
            yield "bad", f"{reports.bad} bad lines of metrics were skipped: {reports.last_fault}"
        if lacking := curve.misnamed() or (overdue and curve.lacking()):
            yield "lacking", lacking

    def _of_saves(self, has_finished: bool, overdue: bool) -> Iterator[tuple[str, str]]:
        watch, saves, now = self.watches[CHECKPOINTS], self.saves, time.time()
        last = watch.shape.last
        is_behind = watch.shape.blocking or (last and last.at > saves.proved_at)
        self._kept_up_at = max(self._kept_up_at, saves.proved_at) if is_behind else now
        if is_behind and watch.objection and has_finished:
            yield "blocked", f"its last save was not kept: {watch.objection}"
        elif now - self._kept_up_at > _BLOCKED_S:
            why = watch.objection or "the folder never rests; touch $SPOTRL_SAVED after each save"
            yield "blocked", f"no save has been whole for a minute: {why}"
        if has_finished and (objection := self.watches[MODEL].objection):
            yield "model", f"SM_MODEL_DIR was not published: {objection}"
        # Many scripts write their settings there before they train.
        has_trained = saves.newest_at.progress.env_steps or not self.curve.first_steps
        is_saved = (saves.proved_at or saves.listing.saved.files) and has_trained
        if overdue and not is_saved and not is_behind:
            where = self.settings.path or "$SPOTRL_CHECKPOINT_DIR"
            yield "unsaved", f"no save has come to {where}, so each interruption starts from zero"
