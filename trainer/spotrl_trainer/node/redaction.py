"""Keeps secrets out of what a node prints and reports."""

import functools
import json
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from pydantic import BaseModel

from spotrl_contract.protocol.node_files import Heartbeat, Ready, Termination

Model = TypeVar("Model", bound=BaseModel)

NAMES = "SPOTRL_MASKED"  # The variables that hold secrets, for every process of the node.
_PIECE = 12  # Characters. A long value may be printed cut short, wrapped or escaped.
_SHORTEST = 3  # Of a value inside JSON. Masking every `1` would leave nothing to read.
_FREE_TEXT = {"reason", "traceback", "notes", "warnings", "last_env_crash", "export_warning"}
_LONGEST_LINE = 2**16

_masking = ExitStack()


@functools.cache
def _pieces(values: tuple[str, ...]) -> dict[int, set[str]]:
    by_length: dict[int, set[str]] = {}
    inner = (text for value in values for text in _inside(value) if len(text) >= _SHORTEST)
    for value in filter(None, map(str.strip, [*values, *inner])):
        length = min(len(value), _PIECE)
        starts = range(len(value) - length + 1)
        by_length.setdefault(length, set()).update(value[at : at + length] for at in starts)
    return by_length


def _inside(value: Any) -> Iterator[str]:
    """Secrets Manager's console makes JSON of a secret, and code takes one value out of that."""
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _inside(member)
    elif isinstance(value, str):
        yield from (value, json.dumps(value)[1:-1], repr(value)[1:-1])
        with suppress(ValueError):
            yield from _inside(json.loads(value))
    elif type(value) in (int, float):
        yield str(value)


def _hidden(text: str) -> bytearray:
    """1 for each character of a secret."""
    values = tuple(os.environ.get(name, "") for name in os.environ.get(NAMES, "").split())
    hidden = bytearray(len(text))
    for length, fragments in _pieces(values).items():
        for at in range(len(text) - length + 1):
            if text[at : at + length] in fragments:
                hidden[at : at + length] = b"\1" * length
    return hidden


def redact(text: str) -> str:
    """Call it before text is cut: what is left of a secret may be too short to recognise."""
    shown = re.finditer(b"^\0*|(?<=\1)(?!\1)\0*", _hidden(text))
    return "***".join(text[slice(*part.span())] for part in shown)


def redact_report(report: Model) -> Model:
    if NAMES not in os.environ or type(report) not in (Heartbeat, Ready, Termination):
        return report
    return report.model_validate(_walk(report.model_dump(), is_free=False))


def _walk(value: Any, is_free: bool) -> Any:
    if isinstance(value, dict):
        return {key: _walk(item, is_free or key in _FREE_TEXT) for key, item in value.items()}
    if isinstance(value, list):
        return [_walk(item, is_free) for item in value]
    return redact(value) if is_free and isinstance(value, str) else value


def mask_output() -> None:
    """From here on, whatever this process or any that it starts prints goes through a filter."""
    sys.stdout.flush()
    log, (source, sink) = os.dup(1), os.pipe()
    os.dup2(sink, 1)
    os.dup2(sink, 2)
    os.close(sink)
    relay = threading.Thread(target=_relay, args=[source, log], daemon=True)
    relay.start()

    @_masking.callback
    def restore() -> None:
        sys.stdout.flush()
        os.dup2(log, 1)
        os.dup2(log, 2)
        relay.join(timeout=5)


def drain_output() -> None:
    """The last thing that a node does: what it prints afterwards is not masked."""
    _masking.close()


def _relay(source: int, log: int) -> None:
    """Line by line, since a secret may come in two writes."""
    form: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}
    with os.fdopen(source, **form) as lines, os.fdopen(log, "w", 1, closefd=False, **form) as out:
        held = ""
        while line := lines.readline(_LONGEST_LINE):
            ready, held = _split(held + line, is_whole=line.endswith(("\n", "\r")))
            out.write(ready)
        out.write(redact(held))


def _split(text: str, is_whole: bool) -> tuple[str, str]:
    """What can be shown, masked; and an end that must wait, since a secret may go on from it."""
    place = len(text) if is_whole else _hidden(text).rfind(0, 0, max(len(text) - _PIECE, 0)) + 1
    return redact(text[:place]), text[place:]
