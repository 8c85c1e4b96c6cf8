"""Metrics as TensorBoard's event files, one for each chunk of the run's metrics."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from spotrl_contract.protocol import keys
from spotrl_contract.storage.metrics import GROUPS, Line

_PLAIN = ("episode_return", "episodes", "iteration")


def file_name(epoch: int, first_iteration: int) -> str:
    return f"events.out.tfevents.{keys.checkpoint_id(epoch, first_iteration)}"


class EventFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer = RecordWriter(str(path))
        self._count = 0

    def extended(self, lines: list[Line]) -> bytes | None:
        """The whole file, if `lines` has grown."""
        if len(lines) == self._count:
            return None
        opening = [] if self._count else _opening(lines[0])
        for event in [*opening, *map(_event, lines[self._count :])]:
            self._writer.write(event.SerializeToString())
        self._writer.flush()
        self._count = len(lines)
        return self._path.read_bytes()


def _opening(first: Line) -> list[Any]:
    """A start makes TensorBoard drop what a lost head wrote for this step and later ones."""
    step = first["env_steps"] - max(sum(first["steps_by_node"].values()), 1) + 1
    return [
        Event(wall_time=first["time"], file_version="brain.Event:2"),
        Event(wall_time=first["time"], step=step, session_log=SessionLog(status=SessionLog.START)),
    ]


def _event(line: Line) -> Any:
    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in _scalars(line)]
    return Event(wall_time=line["time"], step=line["env_steps"], summary=Summary(value=values))


def _scalars(line: Line) -> Iterator[tuple[str, float]]:
    yield from ((name, line[name]) for name in _PLAIN if line[name] is not None)
    for group in GROUPS:
        yield from ((f"{group}/{name}", value) for name, value in line.get(group, {}).items())
