"""Imports are most of a short task's time. This module has none of its own to wait for."""

import gc
import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def uncollected() -> Iterator[None]:
    """The collector would search a large library's objects again and again, and find no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_torch_first() -> None:
    """It inspects every module that came before it. A failure comes again, when it can be told."""
    with suppress(Exception):
        importlib.import_module("torch")
