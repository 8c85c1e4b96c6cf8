"""Turns a command's reports into the progress and the lines of metrics that any run has."""

import re
import time
from collections import deque
from statistics import fmean
from typing import NamedTuple

from spotrl_contract.protocol.listing import Position
from spotrl_contract.protocol.node_files import Progress
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.storage.metrics import Line
from spotrl_trainer.command.reports import Report
from spotrl_trainer.node.redaction import redact
from spotrl_trainer.session.training_session import TrainingSession

_OWN = "episode_return"
_STABLE_BASELINES = "rollout/ep_rew_mean"
_CLEANRL = "charts/episodic_return"  # Of one episode. The others are means.

_RECENT_EPISODES = 100
_MOST_NAMES = 100
_LOSS = re.compile(r"(.*[/_. -])?loss(/.*)?", re.IGNORECASE)
_MOST_NANS = 3  # In a row, which ends training.
_MOST_FIRST_NANS = 100  # The same, for a name that has never been finite.
_NAMED_TAG_S = 300
_PROMPTLY_S = 1
_MOST_POINTS = 4000  # Reports by which a save can be dated.
_ALL_KEPT = 1000  # Lines. After these, one a second.


class _Point(NamedTuple):
    at: float
    position: Position | None  # None if training had diverged.


class Curve:
    def __init__(self, spec: Spec, session: TrainingSession, start: Position) -> None:
        self._spec = spec
        self._best_by = spec.checkpoint.best_by.removeprefix("-")
        self._session = session
        self._start = start
        self._started_at = time.monotonic()
        self._progress = start.progress
        self._returns = deque(start.returns, _RECENT_EPISODES)
        self._numbers = dict(start.numbers)
        named = spec.metrics.episode_return
        self._sources = [named] if named else [_OWN, _STABLE_BASELINES, _CLEANRL]
        self._file_has_steps = False
        self._logged: Line = {}
        self._reported_steps: int | None = None
        self.first_steps: int | None = None  # Of this start.
        self.has_reported = False
        self._axis: set[str] = set()  # The tags whose step is the environment's.
        self._finite: set[str] = set()  # Names that have had a finite value.
        self._nans: dict[str, tuple[float, int]] = {}  # The last value, and how many in a row.
        self._first_at = 0.0  # Of this start's reports.
        self._points = deque([_Point(0, start)], _MOST_POINTS)
        self._dated: dict[float, Position] = {}

    @property
    def progress(self) -> Progress:
        training_s = self._start.progress.training_s + time.monotonic() - self._started_at
        return self._progress.model_copy(update={"training_s": round(training_s, 3)})

    @property
    def position(self) -> Position:
        return Position(progress=self.progress, returns=list(self._returns), numbers=self._numbers)

    @property
    def rule_met(self) -> str | None:
        """Steps count only once the return's tag has come, as other tags may count updates."""
        is_awaited = self._spec.metrics.episode_return and not (self._axis or self._file_has_steps)
        is_unsure = is_awaited and time.monotonic() - self._started_at < _NAMED_TAG_S
        progress = self.progress.model_copy(update={"env_steps": 0}) if is_unsure else self.progress
        return progress.rule_met(self._spec.stop)

    @property
    def divergence(self) -> str | None:
        """Names the return, or a loss, whose last value is not finite."""
        return next((f"{redact(name)} is {value}" for name, (value, _) in self._nans.items()), None)

    @property
    def is_lost(self) -> bool:
        """One NaN may be the mean of no episodes, or an overflow that mixed precision skips."""
        return any(
            count >= (_MOST_NANS if name in self._finite else _MOST_FIRST_NANS)
            for name, (_, count) in self._nans.items()
        )

    def position_of(self, began_at: float, ended_at: float, first_at: float) -> Position | None:
        """The position at which a save was made, or None if training had diverged.

        It is that of the last report before the save, unless the command saves and then reports.
        `first_at`, the time of the command's first such save, shows which order it keeps.
        """
        point = next((p for p in reversed(self._points) if p.at <= began_at), None)
        after = next((p for p in self._points if ended_at < p.at < ended_at + _PROMPTLY_S), None)
        saves_first = 0 < self._first_at - first_at < _PROMPTLY_S + ended_at - began_at
        if after and saves_first and (not point or after.at - ended_at < began_at - point.at):
            point = after
        if not point:  # The save is older than all points. It may have been dated before.
            return self._dated.get(began_at, self._start)
        if (position := point.position) is None:
            return None
        training_s = self.progress.training_s - (time.time() - max(began_at, point.at))
        progress = position.progress.model_copy(update={"training_s": round(max(training_s, 0), 3)})
        dated = position.model_copy(update={"progress": progress})
        self._dated = dict(list(self._dated.items())[-10:]) | {began_at: dated}
        return dated

    def add(self, report: Report) -> None:
        before, steps = self._progress, self._steps_of(report)
        self._take_nans(report.numbers)
        changes = self._take_numbers({k: v for k, v in report.numbers.items() if abs(v) < 1e300})
        if steps is None:
            is_new_iteration = self.first_steps is None
        else:
            is_new_iteration, self._reported_steps = steps != self._reported_steps, steps
            if self.first_steps is None:  # Only a restart goes back.
                changes["env_steps"] = self.first_steps = steps
            else:  # A lower count is of updates.
                changes["env_steps"] = max(steps, before.env_steps)
        if is_new_iteration:
            changes["iteration"] = before.iteration + 1
        self._progress = before.model_copy(update=changes)
        self.has_reported, self._first_at = True, self._first_at or report.time
        has_diverged = self._nans.keys() & self._finite
        self._points.append(_Point(report.time, None if has_diverged else self.position))
        if self._progress.iteration <= _ALL_KEPT or report.time >= self._logged.get("time", 0) + 1:
            self.flush(report.time)

    def flush(self, at: float | None = None) -> None:
        """Logs a new line if the steps have moved, and otherwise amends the last."""
        if not self.has_reported:
            return
        line = self.progress.model_dump(exclude={"averaged"}) | {"custom": dict(self._numbers)}
        same = "iteration" if self.first_steps is None else "env_steps"
        if self._logged.get(same) == line[same]:
            self._session.amend(
                {key: line[key] for key in ("episode_return", "episodes", "custom")}
            )
        else:
            self._logged = line | {"time": at or time.time(), "steps_by_node": {}, "losses": {}}
            self._session.log(self._logged)

    def score(self, at: Position) -> float | None:
        name = self._best_by
        value = at.progress.settled_return if name == _OWN else at.numbers.get(name)
        return value if value is None or name == self._spec.checkpoint.best_by else -value

    def misnamed(self) -> str | None:
        progress = self._progress
        if progress.iteration < 3 or progress.env_steps or progress.episode_return is not None:
            return None
        names = ", ".join(sorted(self._numbers)[:20])
        return f"the command reports {names}, but neither env_steps nor episode_return by name"

    def lacking(self) -> str | None:
        """What the spec goes by, and the command has not reported."""
        progress, stop = self._progress, self._spec.stop
        best_by, tag = self._best_by, self._spec.metrics.episode_return
        has_return = progress.episode_return is not None
        needs = {
            f"metrics.episode_return ({tag})": tag and not has_return,
            f"checkpoint.best_by ({best_by})": best_by not in (_OWN, *self._numbers),
            "stop.episode_return": stop and stop.episode_return is not None and not has_return,
            "stop.env_steps": stop and stop.env_steps and not progress.env_steps,
            "stop.episodes": stop and stop.episodes and not progress.episodes,
            "stop.iterations": stop and stop.iterations and not progress.iteration,
        }
        if not (keys := [key for key, is_lacking in needs.items() if is_lacking]):
            return None
        seen = f"it has {', '.join(sorted(self._numbers)[:20])}" if self._numbers else ""
        remedy = seen or "write TensorBoard's files, or lines to $SPOTRL_METRICS_FILE"
        return f"the command has reported nothing for {' or '.join(keys)}; {remedy}"

    def _steps_of(self, report: Report) -> int | None:
        """In TensorBoard's files, only the return's tag and tags logged with it count steps."""
        if report.in_file:
            self._file_has_steps |= report.env_steps is not None
            return report.env_steps
        if self._file_has_steps or not report.env_steps:  # Lightning logs a step 0 at each start.
            return None
        if any(name in report.numbers for name in self._sources):
            if not self._axis:  # The steps so far were another tag's.
                self.first_steps = None
            self._axis |= report.numbers.keys()
        return report.env_steps if not self._axis or self._axis & report.numbers.keys() else None

    def _take_nans(self, numbers: dict[str, float]) -> None:
        for name, value in numbers.items():
            if name not in (self._best_by, *self._sources) and not _LOSS.fullmatch(name):
                continue
            if abs(value) < 1e300:
                self._finite.add(name)
                self._nans.pop(name, None)
            elif name in self._finite or name in self._sources:
                self._nans[name] = value, self._nans.get(name, (0, 0))[1] + 1

    def _take_numbers(self, numbers: dict[str, float]) -> dict[str, object]:
        changes: dict[str, object] = {}
        if source := next((name for name in self._sources if name in numbers), None):
            del self._sources[self._sources.index(source) + 1 :]  # Drops the less preferred.
            changes = {"episode_return": numbers[source], "averaged": source != _CLEANRL}
        if source == _CLEANRL:
            self._returns.append(numbers[source])
            changes |= {"episode_return": fmean(self._returns)}
            changes |= {"episodes": self._progress.episodes + 1}
        elif 0 <= numbers.get("episodes", -1) < 10**18:
            changes["episodes"] = int(numbers["episodes"])
        for name, number in numbers.items():
            has_room = name in self._numbers or len(self._numbers) < _MOST_NAMES
            is_wanted = has_room or name == self._best_by
            if name not in (_OWN, "episodes") and is_wanted and len(name) <= 200:
                self._numbers[redact(name)] = number
        return changes
