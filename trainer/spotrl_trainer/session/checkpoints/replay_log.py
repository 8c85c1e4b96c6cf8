"""Keeps a replay buffer across a resume, without ever copying it.

Each chunk of steps is appended to a file as it arrives. Now and then the file is closed and
uploaded as a segment, and a resume gives the segments' chunks to an empty buffer again.
"""

import logging
import pickle
import struct
import time
from collections.abc import Iterator
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from spotrl_contract.protocol import keys
from spotrl_contract.storage.bucket import Bucket, MissingError
from spotrl_trainer import serialization
from spotrl_trainer.serialization import Format
from spotrl_trainer.session.checkpoints.uploads import Uploads, retrying

log = logging.getLogger(__name__)

_TENSORS, _HEADER = b"T", struct.Struct("<cQ")  # That letter, and the size in bytes.
_SEGMENT_S = 60
_SEGMENTS_PER_BUFFER = 100  # Keeps a slowly filling buffer from becoming thousands of files.


class ReplayLog:
    def __init__(
        self, bucket: Bucket, uploads: Uploads, run: str, epoch: int, folder: Path
    ) -> None:
        self._bucket = bucket
        self._uploads = uploads
        self._prefix = keys.RunKeys(run).replay
        self._epoch = epoch
        self._open = folder / "open-segment"
        self._sequence = 0
        self._closed_at = time.monotonic()
        self.unsaved_steps = 0
        self.lost_steps = 0  # Of those that `read` was asked for.

    def append(self, chunk: Any, steps: int, form: Format) -> None:
        with self._open.open("ab") as file:
            data = form.dumps(chunk)
            if form is serialization.SAFETENSORS:  # A pickle says itself where it ends.
                file.write(_HEADER.pack(_TENSORS, len(data)))
            file.write(data)
        self.unsaved_steps += steps

    def close_segment(self, segments: dict[str, int], capacity: int, final: bool) -> dict[str, int]:
        """The segments that a buffer of this capacity needs, with the open one if it is due."""
        large = self.unsaved_steps * _SEGMENTS_PER_BUFFER >= capacity
        old = time.monotonic() - self._closed_at >= (_SEGMENT_S if large else 10 * _SEGMENT_S)
        if not self.unsaved_steps or not (final or old or not segments):
            return segments
        self._sequence += 1
        name = keys.checkpoint_id(self._epoch, self._sequence)
        closed = self._open.rename(self._open.with_name(f"segment-{name}"))
        self._uploads.add(partial(self._upload, closed, name))
        needed = segments | {name: self.unsaved_steps}
        self.unsaved_steps = 0
        self._closed_at = time.monotonic()
        while sum(needed.values()) - needed[min(needed)] >= capacity:
            del needed[min(needed)]
        return needed

    def _upload(self, path: Path, name: str) -> None:
        self._bucket.upload(path, self._prefix + name)
        path.unlink()

    def read(self, segments: dict[str, int]) -> Iterator[Any | None]:
        """Each chunk in order, and None where some are lost. Training can go on without those."""
        path = self._open.with_name("old-segment")
        for name, steps in sorted(segments.items()):
            try:
                retrying(partial(self._bucket.download, self._prefix + name, path))
                with path.open("rb") as file:
                    while file.peek(1):
                        yield _next_chunk(file)
            except (
                MissingError,
                pickle.UnpicklingError,
                EOFError,
                struct.error,
                SafetensorError,
            ) as error:
                log.warning("replay segment %s is lost: %s", name, error)
                self.lost_steps += steps
                yield None
        path.unlink(missing_ok=True)


def _next_chunk(file: BufferedReader) -> Any:
    if not file.peek(1).startswith(_TENSORS):
        return serialization.unpickle(file)
    _, size_bytes = _HEADER.unpack(file.read(_HEADER.size))
    return serialization.SAFETENSORS.loads(file.read(size_bytes))
