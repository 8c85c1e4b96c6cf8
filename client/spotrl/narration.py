"""A run as plain lines of text."""

import re
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from spotrl.run import Run
from spotrl_contract.record import Record

_PROGRESS_EVERY_S = 2


def plain(text: str) -> str:
    """Text from specs, environments and tracebacks must not drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def _clock(at: datetime) -> str:
    return f"{at.astimezone():%H:%M:%S}"


def progress_line(line: dict[str, Any]) -> str:
    score = "none yet" if line["episode_return"] is None else f"{line['episode_return']:.1f}"
    text = f"iteration {line['iteration']}, {line['env_steps']:,} steps, return {score}"
    nodes = sorted(line.get("steps_by_node", {}).items())
    shares = ", ".join(f"{node} {steps}" for node, steps in nodes)
    return (
        f"{text} (steps from {shares if len(nodes) < 5 else f'{len(nodes)} nodes'})"
        if nodes
        else text
    )


def narrate(run: Run, after_event: int = 0) -> Iterator[str]:
    """Yields a line for everything that happens, until the run has ended."""
    latest, shown, shown_at = None, None, 0.0
    for record in run.watch():
        now = _clock(datetime.now())
        ending = record.training_ending is not None
        if record.epoch and (ending or time.monotonic() - shown_at > _PROGRESS_EVERY_S):
            lines, shown_at = run.metrics(), time.monotonic()
            if lines and progress_line(lines[-1]) != shown:
                shown = progress_line(lines[-1])
                yield f"{now}  {shown}"
        if record.latest != latest and (checkpoint := record.checkpoint("latest")):
            latest = record.latest
            yield f"{now}  checkpoint {latest} holds iteration {checkpoint.progress.iteration}"
        if record.events[-1].number > after_event:
            for event in run.events(after_event):
                if event.number <= record.events[-1].number:
                    yield f"{_clock(event.at)}  {event.text}"
            after_event = record.events[-1].number


def summary(record: Record) -> Iterator[str]:
    yield f"{record.name}: {record.state}" + (f": {record.reason}" if record.reason else "")
    yield progress_line(record.progress.model_dump())
    hours = record.instance_hours(datetime.now().astimezone())
    yield f"{record.interruptions} interruptions, {hours:.2f} instance-hours"
    for wait in record.waiting:
        until = f"{wait.until.astimezone():%b %d %H:%M}"
        yield f"waiting for {wait.what} since {_clock(wait.since)}, until {until} at the latest"
    yield from (f"warning: {text}" for text in record.warnings.values())
    for job in record.jobs.values():
        phase = job.phase if job.wanted else "stopping"
        yield f"{job.slot}: {phase}, {job.instance_type}, {job.name}"
    for each in record.checkpoints:
        marks = [mark for mark in ("latest", "best") if getattr(record, mark) == each.id]
        yield ", ".join([f"checkpoint {each.id}: iteration {each.progress.iteration}", *marks])
    if record.last_env_crash:
        yield f"the environment was restarted {record.progress.env_crashes} times, last after:"
        yield record.last_env_crash
    if record.traceback:
        yield record.traceback
