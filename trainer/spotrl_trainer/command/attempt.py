"""One start of the primary's command, watched to its end."""

import signal
import time
from collections.abc import Callable, Iterator
from itertools import zip_longest

from spotrl_contract.protocol.listing import Listing, Position
from spotrl_contract.protocol.node_files import (
    DIVERGED,
    CheckpointFacts,
    Heartbeat,
    Outcome,
    Termination,
)
from spotrl_contract.protocol.search import tenths
from spotrl_contract.spec.search_plan import WHOLE
from spotrl_trainer.command.curve import Curve
from spotrl_trainer.command.launch import CHECKPOINTS, MODEL, SAVED, SIGNS, Launch
from spotrl_trainer.command.notices import Notices
from spotrl_trainer.command.rank import Rank, State
from spotrl_trainer.command.reports import Report, Reports
from spotrl_trainer.command.saves import Outlet, Saves
from spotrl_trainer.command.watch import Save, Watch
from spotrl_trainer.node.program import Program

SIGNALLED = Termination(outcome="signalled", reason="asked to wind down")
GRACE_PERIOD_S = 70  # From a warning to the kill, leaving half a minute for the upload.

_ENGINE = "command"
_POLL_S = 0.1
_DEBOUNCE_S = 0.01  # Or each block written to a large file would wake the loop.
_TENSORBOARD_EVERY_S = 0.25
_HEARTBEAT_EVERY_S = 1
_SETTLING_S = 25  # How long SIGTERM waits for a save that is under way.
_OWN_END_S = 5  # At its last step, a script is about to write its model and exit.
_FIRST_SAVE_S = 30  # The wait for a save that meets the stop rule, if the command has never saved.
_NEXT_SAVE_S = 120, 600  # The least and the most of that wait, if it has.
_OTHER_HOSTS_S = 60  # Once the first host has ended, how long the others may go without a write.
_PROMPT_EXIT_S = 2
_AT_ONCE_S = 120
_CLEAN_EXITS = {0, -signal.SIGTERM, 128 + signal.SIGTERM}
_TORCHRUN_SIGNALLED = "got signal: 15"  # It then exits with 1, however its workers ended.
_TORCHRUN_PATIENCE_S = 30  # Then it kills them.


class Attempt:
    def __init__(self, launch: Launch, outlet: Outlet, restored: Listing, notice: str = "") -> None:
        record, settings = launch.record, launch.record.spec.checkpoint
        self._spec = record.spec
        self._whole = record.trial.whole if record.trial else None
        self._session, self._ranks = outlet.session, outlet.ranks
        self._watches = {
            root: Watch(root, self._ranks, self._listen, settings.quiet, known)
            for root, known in ((CHECKPOINTS, restored), (MODEL, Listing()))
        }
        self._watch = self._watches[CHECKPOINTS]
        self._reports = Reports(launch.metrics_file, launch.event_folders)
        self._curve = Curve(record.spec, self._session, restored.saved_at)
        self.saves = Saves(outlet, self._watch, self._curve, settings, restored, self._facts)
        self._notices = Notices(
            settings, self._watches, self.saves, self._curve, self._reports, notice
        )
        self._tenths = tenths(self._curve.progress, self._whole)
        self._rule_met: str | None = None
        self._met_at = restored.saved_at
        self._states: list[State] = []
        self._failed: State | None = None  # The first to fail unasked.
        self._started_at = time.monotonic()
        self._warned_at = self._signalled_at = self._left_at = 0.0
        self._ended_at = 0.0  # By the wall clock, as are changes.
        self._heartbeat_at = self._tensorboard_at = 0.0

    @property
    def failed_at_once(self) -> bool:
        got_going = self._curve.has_reported or self.saves.count
        return not got_going and time.monotonic() - self._started_at < _AT_ONCE_S

    def run(self) -> Termination:
        try:
            self._ranks.broadcast(Rank.start)
            self._listen()
            self._poll_until(lambda: bool(self._rule_met))
            self._await_a_save()
            self._end()
            self._take_reports(self._reports.lines(time.time(), final=True))
            self._take_reports(self._reports.board(final=True))
            model = self._take_final_saves()
            self._ranks.broadcast(Rank.close)
            if self._failed:  # Its last lines are whole only now.
                self._states, _ = self._ranks.poll()
        finally:
            self._ranks.own.close()
        self._curve.flush()
        self.saves.flush()
        ending = self._ending(model)
        self._send_heartbeat(now=True, has_finished=ending.outcome == "finished")
        return ending

    @property
    def _is_running(self) -> bool:
        if self._failed or all(state.status is not None for state in self._states):
            return False
        changed_at = max(self._ended_at, *(w.shape.changed_at for w in self._watches.values()))
        return self._states[0].status is None or time.time() - changed_at < _OTHER_HOSTS_S

    def _poll_until(self, until: Callable[[], bool], most_s: float = float("inf")) -> None:
        ends_at = time.monotonic() + most_s
        while self._is_running and not (until() or self._warned_at or self._curve.is_lost):
            if time.monotonic() > ends_at:
                return
            self._poll()

    def _poll(self, urgent: bool = False) -> None:
        time.sleep(0 if self._watch.is_racing else _DEBOUNCE_S)
        self._ranks.own.wait(_POLL_S)
        self._listen()
        if time.monotonic() - self._tensorboard_at > _TENSORBOARD_EVERY_S:
            self._tensorboard_at = time.monotonic()
            self._take_reports(self._reports.board())
            self._check_progress()  # Time goes on without reports.
        may_be_whole = self._has_exited_cleanly if self._signalled_at else self._is_running
        if may_be_whole:
            self.saves.poll(urgent)
        self._send_heartbeat()

    def _listen(self) -> None:
        self._states, changes = self._ranks.poll()
        for change, following in zip_longest(changes, changes[1:]):
            if change.root != SIGNS:
                self._watches[change.root].shape.note(change)
            elif change.name == SAVED and change.kind == "written":
                self._watch.shape.note_announcement(change.rank)
            elif change.name != SAVED and not change.rank:
                if following and (following.name, following.rank) == (change.name, 0):
                    continue  # One reading takes all of a run of reports.
                self._take_reports(self._reports.lines(change.at))
        if not self._signalled_at:
            self._failed = self._failed or next((s for s in self._states if s.status), None)
        if self._states[0].status is not None:
            self._ended_at = self._ended_at or time.time()
        if self._session.warned_s is not None or any(state.is_warned for state in self._states):
            self._warned_at = self._warned_at or time.monotonic() - (self._session.warned_s or 0)

    def _take_reports(self, reports: Iterator[Report]) -> None:
        for report in reports:
            self._curve.add(report)
            for watch in self._watches.values():
                watch.note_report(report.time)
            self._check_progress()

    def _check_progress(self) -> None:
        if self._rule_met is None and (met := self._curve.rule_met):
            self._rule_met, self._met_at = met, self._curve.position
        reached = tenths(self._curve.progress, self._whole)
        if not (self._rule_met or self._curve.divergence) and reached > self._tenths:
            self._tenths = reached
            self.saves.commit_again(self._curve.position)

    def _counted(self, at: Position) -> Position:
        """A trial overshoots its stop rule, so it is judged at the position that met the rule."""
        is_past = self._rule_met and at.progress.training_s >= self._met_at.progress.training_s
        return self._met_at if self._whole and is_past else at

    def _facts(self, saved_at: Position, reached: Position) -> CheckpointFacts:
        counted, score = self._counted(reached), self._curve.score
        return CheckpointFacts(
            progress=(counted if self._whole else saved_at).progress,
            score=score(saved_at),
            trial_score=score(counted) if self._whole else None,
            only_saves=True,
            engine=_ENGINE,
        )

    def _await_a_save(self) -> None:
        """Waits for a save that meets the stop rule, since saved files are what is published."""
        if not self._rule_met or self._curve.divergence:
            return
        saves, model = self.saves, self._watches[MODEL]
        is_last = not self._whole or tenths(self._met_at.progress, self._whole) == WHOLE
        is_last |= "return" in self._rule_met

        def has_one() -> bool:
            places = [saves.newest_at] if saves.proved_at else []
            if model.shape.last and model.is_settled:
                at = model.shape.last.at
                places += filter(None, [self._curve.position_of(at, at, at)])
            return any(place.progress.rule_met(self._spec.stop) for place in places)

        has_saved = saves.listing.saved.files or self._watch.shape.changes or model.shape.changes
        least_s, most_s = _NEXT_SAVE_S
        wait_s = min(max(least_s, 2 * saves.longest_gap_s), most_s)
        if not has_saved:
            wait_s = _FIRST_SAVE_S if is_last else 0
        may_end_itself = is_last and "env_steps" in self._rule_met
        own_end_at = time.monotonic() + (_OWN_END_S if may_end_itself else 0)
        self._poll_until(has_one, wait_s)
        goes_on_after = self._met_at.progress.iteration + 1
        self._poll_until(
            lambda: self._curve.progress.iteration > goes_on_after, own_end_at - time.monotonic()
        )

    def _end(self) -> None:
        """Sends SIGTERM between two saves, if it can, and waits for what the command does."""
        asked_at, watches = self._warned_at or time.monotonic(), self._watches.values()
        if self._failed or self._curve.divergence:
            return
        while self._is_running and time.monotonic() - asked_at < _SETTLING_S:
            self._poll(urgent=True)
            if all(watch.is_settled for watch in watches) and not self._watch.has_news:
                break
        if self._failed or all(state.status is not None for state in self._states):
            return
        with self._watch.paused():
            self._listen()
            for watch in watches:
                watch.ask_what_is_open()
                watch.shape.note_signal(is_under_way=not watch.is_settled)
            self._ranks.broadcast(Rank.terminate)
            self._signalled_at = self._left_at = time.monotonic()
        self._listen()
        while self._has_members and time.monotonic() - asked_at < GRACE_PERIOD_S:
            self._poll()
            self._left_at = time.monotonic()

    @property
    def _has_members(self) -> bool:
        return any(state.has_members or state.status is None for state in self._states)

    @property
    def _has_exited_cleanly(self) -> bool:
        """Whether it ended as it meant to, so that what it wrote last may be whole."""
        is_prompt = self._left_at - self._signalled_at < _TORCHRUN_PATIENCE_S
        return all(
            is_prompt
            if _TORCHRUN_SIGNALLED in state.last_lines
            else {*state.statuses} <= _CLEAN_EXITS
            for state in self._states
        )

    def _take_final_saves(self) -> Save | None:
        """Commits the last save, if that is whole, and returns the model."""
        has_finished = self._ended_at and not self._failed
        if not (self._has_exited_cleanly if self._signalled_at else has_finished):
            return None
        self.saves.take(self._watch.proved())
        is_unasked, has_ended = not self._signalled_at, not self._has_members
        # A command that outlives its last write may have lost the child that was writing.
        is_prompt = self._ended_at - self._watch.shape.changed_at < _PROMPT_EXIT_S
        stored = self.saves.stored
        self.saves.take(
            self._watch.finish(stored, is_unasked and is_prompt, has_ended or is_unasked)
        )
        self.saves.flush()
        self._watches[MODEL].count_logs()
        return self._watches[MODEL].finish(self.saves.stored, is_unasked, has_ended)

    def _ending(self, model: Save | None) -> Termination:
        if self._curve.divergence and not self._failed and not self._warned_at:
            reason = f"the command has diverged: {self._curve.divergence}; {DIVERGED}"
            return Termination(outcome="user_error", reason=reason)
        # A crash is no success, even just after the step that meets a rule.
        has_ended = self._states[0].status == 0 and not (self._signalled_at and self._warned_at)
        if not self._failed and (has_ended or (self._rule_met and self._signalled_at)):
            return self._finished(model)
        if self._warned_at:
            return SIGNALLED
        first = next(
            (s for s in self._states if self._failed and s.status == self._failed.status), None
        )
        return failure(first or self._states[0], "user_error")

    def _finished(self, model: Save | None) -> Termination:
        saves = self.saves
        at = model and saves.position_of(model, self._watches[MODEL])
        dropped = [watch for watch in self._watches.values() if watch.has_news or watch.objection]
        if dropped and not (at or saves.listing.saved.files):
            why = dropped[0].objection or "it was still writing"
            return Termination(outcome="user_error", reason=f"no save was whole: {why}")
        if at or self._whole or not saves.count:
            saves.commit_again(self._curve.position, (model, at) if model and at else None)
        return Termination(outcome="finished", reason=self._rule_met or "the command has finished")

    def _send_heartbeat(self, now: bool = False, has_finished: bool = False) -> None:
        if now or time.monotonic() - self._heartbeat_at > _HEARTBEAT_EVERY_S:
            progress = self._counted(self._curve.position).progress
            self._heartbeat_at, warnings = time.monotonic(), dict(self._notices.all(has_finished))
            unmeasured = not progress.iteration
            self._session.heartbeat(
                Heartbeat(progress=progress, warnings=warnings, unmeasured=unmeasured)
            )


def failure(program: Program | State, outcome: Outcome) -> Termination:
    reason = f"the command {program.how_it_ended}"
    traceback = None if program.last_lines in reason else program.last_lines
    return Termination(outcome=outcome, reason=reason, traceback=traceback)
