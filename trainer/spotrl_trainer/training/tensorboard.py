"""Metrics as TensorBoard's event files, one for each chunk of the run's metrics."""

import struct
from collections.abc import Iterator
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from spotrl_contract.protocol import keys
from spotrl_contract.storage.metrics import Line

_PLAIN = ("episode_return", "episodes", "iteration")
_NESTED = ("evaluation", "info", "losses")


def file_name(epoch: int, first_iteration: int) -> str:
    return f"events.out.tfevents.{keys.checkpoint_id(epoch, first_iteration)}"


class EventFile:
    def __init__(self) -> None:
        self._body, self._count = b"", 0

    def extended(self, lines: list[Line]) -> bytes | None:
        """The whole file, if `lines` has grown."""
        new, self._count = lines[self._count :], len(lines)
        if new and not self._body:
            # A start makes TensorBoard drop what a lost head wrote for this step and later ones.
            first, start = new[0], SessionLog(status=SessionLog.START)
            step = first["env_steps"] - sum(first["steps_by_node"].values()) + 1
            self._body = _framed(Event(wall_time=first["time"], file_version="brain.Event:2"))
            self._body += _framed(Event(wall_time=first["time"], step=step, session_log=start))
        for line in new:
            summary = Summary(
                value=[Summary.Value(tag=t, simple_value=v) for t, v in _scalars(line)]
            )
            self._body += _framed(
                Event(wall_time=line["time"], step=line["env_steps"], summary=summary)
            )
        return self._body if new else None


def _scalars(line: Line) -> Iterator[tuple[str, float]]:
    yield from ((name, line[name]) for name in _PLAIN if line[name] is not None)
    for group in _NESTED:
        yield from ((f"{group}/{name}", value) for name, value in line.get(group, {}).items())


def _framed(event: Any) -> bytes:
    data = event.SerializeToString()
    parts = struct.pack("<Q", len(data)), data
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
