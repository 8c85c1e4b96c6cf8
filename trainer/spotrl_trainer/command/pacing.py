"""Keeps the watching of a command from slowing it, however many files it has."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_MOST_SHARE = 0.01  # Of one core.


class Throttle:
    def __init__(self) -> None:
        self._next_at = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_at

    @contextmanager
    def spending(self) -> Iterator[None]:
        before_s = time.thread_time()
        yield
        self._next_at = time.monotonic() + (time.thread_time() - before_s) / _MOST_SHARE
