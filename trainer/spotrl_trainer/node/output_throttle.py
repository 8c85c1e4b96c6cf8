"""Code that prints at every step would slow training, and logs are billed by the byte."""

import sys
import time
from typing import Any, TextIO

_BURST_LINES = 200
_LINES_PER_S = 1
_LONG_LINE = 500  # Characters. A progress bar writes one line without end.
_BURST_BYTES, _BYTES_PER_S = 2 * 1024**2, 4 * 1024
_LONGEST_LINE_BYTES = 64 * 1024


class Throttled:
    """Passes on the first lines, then about one a second, and counts the rest."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._allowance = float(_BURST_LINES)
        self._at = time.monotonic()
        self._column = 0
        self._showing = True
        self._left_out = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if not self._column:
            now = time.monotonic()
            self._allowance = min(self._allowance + (now - self._at) * _LINES_PER_S, _BURST_LINES)
            self._at, self._showing = now, self._allowance >= 1
            if self._showing and self._left_out:
                self._stream.write(f"[{self._left_out} printed lines left out]\n")
                self._left_out = 0
        self._column += len(text)
        lines = max(text.count("\n"), self._column // _LONG_LINE)
        if text.endswith("\n") or self._column >= _LONG_LINE:
            self._column = 0
        if self._showing:
            self._stream.write(text)
            self._allowance -= lines
        else:
            self._left_out += lines
        return len(text)


def throttle() -> None:
    if not isinstance(sys.stdout, Throttled):
        sys.stdout, sys.stderr = Throttled(sys.stdout), Throttled(sys.stderr)


class Capped:
    """Passes a command's output on, by whole lines, within an allowance of bytes."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._allowance, self._at = float(_BURST_BYTES), time.monotonic()
        self._unended = b""
        self._left_out = 0

    def __call__(self, chunk: bytes) -> None:
        """An empty chunk is the end."""
        text = self._unended + chunk
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        end = end if chunk and len(text) - end < _LONGEST_LINE_BYTES else len(text)
        lines, self._unended, now = text[:end], text[end:], time.monotonic()
        self._allowance = min(self._allowance + (now - self._at) * _BYTES_PER_S, _BURST_BYTES)
        self._at = now
        if self._allowance < 0 and chunk:
            self._left_out += len(lines)
        elif lines or not chunk:
            note = b"\n[%d bytes of output left out]\n" % self._left_out if self._left_out else b""
            with open(self._descriptor, "wb", closefd=False) as output:
                self._allowance -= output.write(note + lines)
            self._left_out = 0
