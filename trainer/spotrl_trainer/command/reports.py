"""Reads the numbers that a command writes as it goes: JSON lines, and TensorBoard's events."""

import itertools
import json
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.types_pb2 import DT_FLOAT
from tensorboardX.record_writer import masked_crc32c

from spotrl_trainer.command.pacing import Throttle
from spotrl_trainer.node.redaction import redact

_LONGEST_BYTES = 64 * 1024  # Of a line or an event. A longer event is a picture or a graph.
_HEADER = struct.Struct("<QI")  # Of an event: its length, and that length's checksum.
_MOST_BEHIND_BYTES = 1024**2  # A command can write lines faster than they are read.
_FOOTER_BYTES = 4
_MOST_STEPS = 10**18


@dataclass(frozen=True)
class Report:
    env_steps: int | None
    numbers: dict[str, float]  # Some may be NaN.
    time: float
    in_file: bool = False  # In SPOTRL_METRICS_FILE, and so meant for spotrl.


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


class Reports:
    def __init__(self, metrics_file: Path, folders: list[Path]) -> None:
        self.bad = 0
        self.last_fault = ""
        self._file = metrics_file
        self._folders = folders
        self._searching = Throttle()
        self._file_offset = 0
        # Those that came with the source are of other runs.
        self._offsets = {path: path.stat().st_size for path in self._event_files()}
        metrics_file.parent.mkdir(exist_ok=True)
        metrics_file.write_bytes(b"")

    def board(self, final: bool = False) -> Iterator[Report]:
        if final or self._searching.is_due:
            with self._searching.spending():
                self._offsets = {path: self._offsets.get(path, 0) for path in self._event_files()}
        for path in self._offsets:
            yield from _by_step(self._events(path))

    def _count(self, fault: str) -> None:
        self.bad, self.last_fault = self.bad + 1, fault

    def lines(self, at: float, final: bool = False) -> Iterator[Report]:
        size_bytes = _size_bytes(self._file)
        if size_bytes < self._file_offset:  # It was begun again.
            self._file_offset = 0
        if size_bytes == self._file_offset:
            return
        with self._file.open("rb") as file:
            file.seek(self._file_offset)
            if size_bytes - self._file_offset > _MOST_BEHIND_BYTES:
                file.seek(size_bytes - _MOST_BEHIND_BYTES)
                file.readline(_LONGEST_BYTES)
            while self._file_offset < size_bytes and (text := file.readline(_LONGEST_BYTES)):
                is_too_long, rest = len(text) == _LONGEST_BYTES, text
                while len(rest) == _LONGEST_BYTES and not rest.endswith(b"\n"):
                    rest = file.readline(_LONGEST_BYTES)
                if not (rest.endswith(b"\n") or final):
                    return
                self._file_offset = file.tell()
                if not is_too_long and (report := _parsed(text, at)):
                    yield report
                elif text.strip():
                    self._count(repr(redact(text[:1000].decode(errors="replace"))[:100].strip()))

    def _event_files(self) -> Iterator[Path]:
        for parent, children, names in itertools.chain(*map(os.walk, self._folders)):
            children[:] = [name for name in children if name != "__pycache__"]
            paths = (Path(parent, name) for name in sorted(names) if "tfevents" in name)
            yield from (path for path in paths if path.is_file() and not path.is_symlink())

    def _events(self, path: Path) -> Iterator[Any]:
        size_bytes = _size_bytes(path)
        if self._offsets[path] + _HEADER.size > size_bytes:
            return
        with path.open("rb") as file:
            while self._offsets[path] + _HEADER.size <= size_bytes:
                file.seek(self._offsets[path])
                length, checksum = _HEADER.unpack(header := file.read(_HEADER.size))
                if masked_crc32c(header[:8]) != checksum:  # Nothing tells where the next begins.
                    self._offsets[path] = 2**63
                    self._count(f"the rest of {path.name}")
                    return
                if (end := file.tell() + length + _FOOTER_BYTES) > size_bytes:
                    return
                self._offsets[path] = end
                try:
                    if length <= _LONGEST_BYTES:
                        yield Event.FromString(file.read(length))
                except DecodeError:
                    self._count(f"an event in {path.name}")


def _size_bytes(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _parsed(text: bytes, at: float) -> Report | None:
    try:
        line = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(line, dict):
        return None
    steps = line.pop("env_steps", None)
    numbers = {k: float(v) for k, v in line.items() if _is_number(v) or type(v) is float}
    if steps is not None and not (_is_number(steps) and 0 <= steps <= _MOST_STEPS):
        return None
    if line.get("episode_return") is not None and "episode_return" not in numbers:
        return None
    if steps is None and not numbers:
        return None
    return Report(None if steps is None else int(steps), numbers, at, in_file=True)


def _by_step(events: Iterator[Any]) -> Iterator[Report]:
    """Each number is an event of its own. One that comes twice is of another episode."""
    report = None
    for event in events:
        for tag, number in _scalars(event):
            if report and (event.step != report.env_steps or tag in report.numbers):
                yield report
                report = None
            report = report or Report(event.step, {}, event.wall_time)
            report.numbers[tag] = number
    if report:
        yield report


def _scalars(event: Any) -> Iterator[tuple[str, float]]:
    if 0 <= event.step <= _MOST_STEPS:
        for value in event.summary.value:
            tensor, number = value.tensor, None
            if value.HasField("simple_value"):
                number = value.simple_value
            elif tensor.dtype == DT_FLOAT and len(tensor.tensor_content) == 4:  # TensorFlow's way.
                (number,) = struct.unpack("<f", tensor.tensor_content)
            elif len(tensor.float_val) == 1:
                (number,) = tensor.float_val
            if number is not None:
                yield value.tag, number
