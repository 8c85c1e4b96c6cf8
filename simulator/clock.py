"""Virtual time, and tasks that take turns on it."""

import heapq
import itertools
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from greenlet import getcurrent, greenlet

_START = datetime(2030, 1, 1, tzinfo=UTC)


class Clock:
    def __init__(self, offset_s: float = 0) -> None:
        self.seconds = 0.0
        self._start = self._now = _START + timedelta(seconds=offset_s)
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def now(self) -> datetime:
        return self._now

    def after(self, delay_s: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._agenda, (self.seconds + delay_s, next(self._order), action))

    def every(self, period_s: float, action: Callable[[], object]) -> None:
        def repeat() -> None:
            self.after(period_s, repeat)
            action()

        self.after(period_s, repeat)

    def spawn(self, delay_s: float, task: Callable[[], object]) -> None:
        """A task may `sleep`, and others run meanwhile."""
        self.after(delay_s, lambda: greenlet(task).switch())

    def sleep(self, seconds: float) -> None:
        task = getcurrent()
        assert task.parent is not None, "only a spawned task can sleep"
        self.after(seconds, task.switch)
        task.parent.switch()

    def advance(self) -> None:
        self.seconds, _, action = heapq.heappop(self._agenda)
        self._now = self._start + timedelta(seconds=self.seconds)
        action()
