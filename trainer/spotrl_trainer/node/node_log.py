"""Lets a runner write to its own node's log. Ray would carry its output to the head's."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

_VARIABLE = "SPOTRL_NODE_LOG"


def offer(path: Path) -> Callable[[], None]:
    """To the processes that this one starts. Returns what passes their new lines on."""
    os.environ[_VARIABLE] = str(path)
    path.touch()
    reader = path.open("rb")

    def pass_on() -> None:
        sys.stdout.buffer.write(reader.read())
        sys.stdout.buffer.flush()

    return pass_on


def stream() -> TextIO:
    path = os.environ.get(_VARIABLE)
    return Path(path).open("a", 1, "utf-8") if path else sys.stderr
