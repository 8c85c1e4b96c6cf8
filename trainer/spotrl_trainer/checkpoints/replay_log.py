"""Keeps a replay buffer across a resume, without ever copying it.

Sampled episodes are appended to a file as they arrive. Now and then the file is closed and
uploaded as a segment, and a resume adds the segments to an empty buffer again.
"""

import logging
import pickle
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from spotrl_contract.protocol import keys
from spotrl_contract.storage.bucket import Bucket, MissingError
from spotrl_trainer.checkpoints.uploads import Uploads, patiently

log = logging.getLogger(__name__)

_SEGMENT_S = 60
_SEGMENTS_PER_BUFFER = 100  # Keeps a slowly filling buffer from becoming thousands of files.


class ReplayLog:
    def __init__(self, buffer: Any, bucket: Bucket, run: str, epoch: int, folder: Path) -> None:
        self._buffer, self._bucket, self._epoch, self._folder = buffer, bucket, epoch, folder
        self._prefix = keys.RunKeys(run).replay
        self._open, self._steps, self._sequence = folder / "open", 0, 0
        folder.mkdir(exist_ok=True)
        self._closed_at = time.monotonic()

    @property
    def unsaved(self) -> bool:
        return self._steps > 0

    def add(self, episodes: list[Any]) -> None:
        if self._buffer is not None:
            with self._open.open("ab") as file:
                pickle.dump(episodes, file)
            self._steps += sum(episode.env_steps() for episode in episodes)

    def close_segment(self, segments: dict[str, int], uploads: Uploads, final: bool) -> None:
        """Adds the open segment to `segments` if it is due, and drops those no longer needed."""
        if not self._steps:
            return
        age_s, capacity = time.monotonic() - self._closed_at, self._buffer.capacity
        large = self._steps * _SEGMENTS_PER_BUFFER >= capacity
        if not (final or not segments or age_s >= (_SEGMENT_S if large else 10 * _SEGMENT_S)):
            return
        self._sequence += 1
        name = keys.checkpoint_id(self._epoch, self._sequence)
        uploads.add(partial(self._upload, self._open.rename(self._folder / name)))
        segments[name], self._steps, self._closed_at = self._steps, 0, time.monotonic()
        while sum(segments.values()) - segments[min(segments)] >= capacity:
            del segments[min(segments)]

    def _upload(self, path: Path) -> None:
        self._bucket.upload(path, self._prefix + path.name)
        path.unlink()

    def refill(self, segments: dict[str, int]) -> list[str]:
        """Returns a note if part of the buffer is gone. Training can go on without it."""
        path, lost = self._folder / "segment", 0
        unfinished: set[str] = set()
        cut: set[str] = set()  # An episode cannot be continued across a gap.
        for name, steps in sorted(segments.items()):
            try:
                patiently(partial(self._bucket.download, self._prefix + name, path))
                for episode in _episodes(path):
                    if episode.id_ not in cut:
                        self._buffer.add([episode])
                        (unfinished.discard if episode.is_done else unfinished.add)(episode.id_)
            except (MissingError, pickle.UnpicklingError, EOFError) as error:
                log.warning("replay segment %s is lost: %s", name, error)
                lost, cut = lost + steps, set(unfinished)
        path.unlink(missing_ok=True)
        return [f"{lost} steps of the replay buffer could not be restored"] if lost else []


def _episodes(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        while file.peek(1):
            yield from pickle.load(file)
