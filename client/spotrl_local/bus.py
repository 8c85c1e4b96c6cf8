"""Delivers events to the real handlers, by the template's rules."""

import pkgutil
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from spotrl_local import events
from spotrl_local.template import Function


class Bus:
    def __init__(self, functions: list[Function]) -> None:
        self._functions = functions
        self._pool = ThreadPoolExecutor(max_workers=2)
        self.delivering = False  # As on AWS, the sweep makes up for whatever is dropped.

    def emit(self, event: events.Event) -> None:
        for function in self._functions:
            if self.delivering and function.wakes_on(event):
                self._pool.submit(_invoke, function, event)

    def deliver(self, event: events.Event) -> None:
        """At once, and in this thread."""
        for function in self._functions:
            if function.wakes_on(event):
                _invoke(function, event)

    def run_schedules(self) -> None:
        for function in self._functions:
            if function.scheduled:
                _invoke(function, events.scheduled(datetime.now(UTC)))


def _invoke(function: Function, event: events.Event) -> None:
    try:
        pkgutil.resolve_name(function.handler)(event, events.LambdaContext(function.name))
    except Exception:
        traceback.print_exc()
