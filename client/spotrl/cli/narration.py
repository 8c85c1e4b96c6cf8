"""A run as plain lines of text."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from spotrl.api.run import Run
from spotrl.cli import tables
from spotrl.history import costs, leaderboard
from spotrl.text import clock, length
from spotrl_contract.protocol.record import EXPORT, PRIMARY, Job, Record
from spotrl_contract.storage.metrics import Line
from spotrl_contract.text import figure

_PROGRESS_EVERY_S = 2
_MOST_TRIALS = 10


def interruptions(record: Record) -> str:
    return f"{record.interruptions} interruption{'s' * (record.interruptions != 1)}"


def deadline(record: Record) -> Iterator[str]:
    if (pace := record.pace) and not record.training_ending:
        left = "" if pace.left_s is None else f", with {length(pace.left_s)} of training left"
        yield f"{pace.due_at.astimezone():%b %d %H:%M}{left}"


def machine(record: Record, job: Job) -> str:
    head = record.live_head
    leads = job.slot == PRIMARY and head is not None and head.job == job.name and head.ready
    if not job.wanted or job.phase != "running":
        doing = "waiting" if job.wanted else "stopping"
    elif job.slot == EXPORT:
        doing = "exporting"
    else:
        doing = "training" if leads or (head and job.ready_epoch == record.epoch) else "starting"
    kind = f"{job.count} {'spot' if job.spot else 'on-demand'} {job.instance_type}"
    return f"{doing}, {kind}{', as a standby' * (job.role == 'standby')}"


def progress_line(line: Line, record: Record) -> str:
    score = "none yet" if line["episode_return"] is None else figure(line["episode_return"])
    known = ((name, own.training) for name, own in record.baselines.items())
    if levels := ", ".join(f"{name} {figure(own.mean)}" for name, own in known if own):
        score += f" [{levels}]"
    text = f"iteration {line['iteration']}, {line['env_steps']:,} steps, return {score}"
    nodes = sorted(line.get("steps_by_node", {}).items())
    shares = ", ".join(f"{node} {steps}" for node, steps in nodes)
    source = shares if len(nodes) < 5 else f"{len(nodes)} nodes"
    return f"{text} (steps from {source})" if nodes else text


@dataclass
class View:
    """What has been seen of a run, and so what is news."""

    run: Run
    record: Record
    told: int
    curve: list[Line] = field(default_factory=list)
    read_at: float = 0.0

    def update(self, record: Record, with_progress: bool) -> Iterator[tuple[datetime, str]]:
        """Each piece of news, with when it happened."""
        before, self.record = self.record, record
        ending = record.training_ending is not None
        moved = (record.latest, record.progress) != (before.latest, before.progress)
        is_due = ending or moved or time.monotonic() - self.read_at > _PROGRESS_EVERY_S
        if record.epoch and is_due:
            shown, self.curve, self.read_at = self.curve[-1:], self.run.metrics(), time.monotonic()
            texts = [progress_line(line, record) for line in shown + self.curve[-1:]]
            if with_progress and len(set(texts)) > len(shown):
                yield datetime.fromtimestamp(self.curve[-1]["time"], UTC), texts[-1]
        steps, logged = record.progress.env_steps, [line["env_steps"] for line in self.curve[-1:]]
        is_new = steps > max([before.progress.env_steps, *logged]) and record.state == "training"
        if with_progress and is_new and record.epoch:
            yield datetime.now(UTC), f"{steps:,} steps, in a long iteration"
        checkpoint = record.checkpoint("latest")
        if with_progress and checkpoint and record.latest != before.latest:
            held = checkpoint.progress.iteration
            logged_at = (line["time"] for line in self.curve if line["iteration"] == held)
            at = max(checkpoint.at, datetime.fromtimestamp(next(logged_at, 0), UTC))  # S3 rounds.
            yield at, f"checkpoint {checkpoint.id} holds iteration {held}"
        if (last := record.events[-1].number) > self.told:
            for event in self.run.events(self.told):
                if event.number <= last and event.kind != "phase":
                    yield event.at, event.text
            self.told = last


def follow(
    runs: list[Run], after_event: int, with_progress: bool = True
) -> Iterator[tuple[list[View], list[str]]]:
    """Yields how the runs stand, and a line for all that has happened, until they have ended."""
    views = [View(run, run.status(), after_event) for run in runs]
    going, told_to = list(views), datetime.fromtimestamp(0, UTC)
    while going:
        # One run's `watch` sets the pace for all.
        for record in going[0].run.watch():
            news = [
                (at, f"{view.run.name}  " if len(runs) > 1 else "", text)
                for view in going
                for at, text in view.update(
                    record if view is going[0] else view.run.status(), with_progress
                )
            ]
            lines = []
            for at, whose, text in sorted(news, key=lambda piece: piece[0]):
                told_to = max(told_to, at)  # Metrics can arrive after a later event.
                lines.append(f"{whose}{clock(told_to)}  {text}")
            yield views, lines
        going = [view for view in going if not view.record.ended]


def standings(search: Record) -> str:
    return tables.aligned(leaderboard.top(search, _MOST_TRIALS))


def summary(record: Record) -> Iterator[str]:
    yield f"{record.name}: {record.state}" + (f": {record.reason}" if record.reason else "")
    yield from filter(None, [record.verdict])
    yield (
        leaderboard.spending(record)
        if record.search
        else progress_line(record.progress.model_dump(), record)
    )
    yield f"{interruptions(record)}, {costs.bill([record], datetime.now(UTC)).summary}"
    yield from (f"deadline: {text}" for text in deadline(record))
    for wait in record.waiting:
        until = f"{wait.until.astimezone():%b %d %H:%M}"
        yield f"waiting for {wait.what} since {clock(wait.since)}, until {until} at the latest"
    yield from (f"warning: {text}" for text in record.warnings.values())
    for job in record.jobs.values():
        yield f"{job.slot}: {machine(record, job)}, {job.name}"
    for checkpoint in record.checkpoints:
        marks = [mark for mark in ("latest", "best") if getattr(record, mark) == checkpoint.id]
        yield ", ".join(
            [f"checkpoint {checkpoint.id}: iteration {checkpoint.progress.iteration}", *marks]
        )
    if record.search:
        yield from filter(None, [leaderboard.saving(record), standings(record)])
    if record.last_env_crash:
        yield f"the environment was restarted {record.progress.env_crashes} times, last after:"
        yield record.last_env_crash
    if record.traceback:
        yield record.traceback
