"""Reads YAML or JSON as people save it, in bounded time and memory, remembering each key's line.

It builds values from the parser's events because YAML's own loader accepts duplicate keys,
expands aliases without limit, reads `3e-4` as text and `1:30` as the number 90.
"""

import codecs
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from spotrl_contract.errors import RefusedError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000

KeyPath = tuple[str | int, ...]

_WORDS = {
    **dict.fromkeys(["", "~", "null"]),
    **dict.fromkeys(["true", "yes", "on"], True),
    **dict.fromkeys(["false", "no", "off"], False),
}
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,30}(_\d{3}){0,9})", re.ASCII)
_FLOAT = re.compile(r"[-+]?((\d+\.\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d+|\.inf|\.nan)", re.ASCII)


@dataclass
class Document:
    value: Any
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def problem(self, path: KeyPath, message: str) -> str:
        """`line 7: stop.time: message`, with the line of the nearest key that the file has."""
        known = (path[:n] for n in range(len(path), 0, -1) if path[:n] in self.lines)
        line = next((self.lines[prefix] for prefix in known), None)
        place = [f"line {line}" if line else "", ".".join(map(str, path))]
        return ": ".join(part for part in [*place, message] if part)


def read(data: bytes) -> Document:
    if len(data) > MAX_BYTES:
        raise RefusedError(f"the file is larger than {MAX_BYTES // 1024} KB")
    text = _decode(data).replace(":\xa0", ": ")  # As pasted from a web page.
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs; YAML may not.
    try:
        return _Builder(yaml.parse(text, yaml.SafeLoader)).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"line {mark.line + 1}: " if mark else ""
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        raise RefusedError(f"{where}not valid YAML or JSON: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise RefusedError(f"not valid YAML or JSON: {str(error).splitlines()[0]}") from None


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise RefusedError(f"line {line}: this is not UTF-8 text; save the file as UTF-8") from None


class _Builder:
    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._lines: dict[KeyPath, int] = {}
        self._anchors: dict[str, Any] = {}
        self._values = 0
        self._characters = 0
        self._line = 1

    def document(self) -> Document:
        values = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._build(event, ())
                values += [] if value is None else [value]
            if len(values) > 1:
                raise self._refusal("the file holds a second document; use one file for each")
        return Document(values[0] if values else None, self._lines)

    def _refusal(self, message: str) -> RefusedError:
        return RefusedError(f"line {self._line}: {message}")

    def _charge(self, path: KeyPath, value: Any) -> None:
        self._values += 1
        self._characters += len(value) if isinstance(value, str) else 0
        if len(path) > MAX_DEPTH:
            raise self._refusal(f"nested more than {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES or self._characters > 2 * MAX_BYTES:
            raise self._refusal(f"too large once its aliases are expanded ({MAX_VALUES} values)")

    def _build(self, event: yaml.Event, path: KeyPath) -> Any:
        assert isinstance(event, yaml.NodeEvent)
        self._line = event.start_mark.line + 1 if event.start_mark else self._line
        self._lines.setdefault(path, self._line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refusal(f"*{event.anchor} names no anchor above it")
            return self._copy(self._anchors[event.anchor], path)
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise self._refusal("YAML tags are not supported; write the plain value")
        self._charge(path, getattr(event, "value", None))
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._build(item, (*path, n)) for n, item in enumerate(self._members())]
        else:
            value = self._mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _members(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for event in self._members():
            self._line = event.start_mark.line + 1 if event.start_mark else self._line
            if not isinstance(event, yaml.ScalarEvent):
                raise self._refusal("a key must be plain text")
            key = _joined(event.value)
            if key in own:
                first = self._lines[*path, key]
                raise self._refusal(f"{key} is given twice (first on line {first}); keep one")
            self._charge(path, key)
            self._lines[*path, key] = self._line
            own[key] = self._build(next(self._events), (*path, key))
        bases = own.pop("<<", [])
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise self._refusal("<< must name a mapping")
            own = base | own
        return own

    def _copy(self, value: Any, path: KeyPath) -> Any:
        self._charge(path, value)
        if isinstance(value, dict):
            return {self._copy(k, path): self._copy(v, (*path, k)) for k, v in value.items()}
        if isinstance(value, list):
            return [self._copy(item, (*path, n)) for n, item in enumerate(value)]
        return value

    def _scalar(self, event: yaml.ScalarEvent) -> Any:
        if event.style or event.tag:
            return _joined(event.value)
        try:
            return typed(event.value)
        except ValueError as error:
            raise self._refusal(str(error)) from None


def typed(text: str) -> Any:
    """What this text means without quotes around it."""
    word = text.lower()
    if word in _WORDS:
        return _WORDS[word]
    if _INTEGER.fullmatch(word):
        return int(word)
    if not _FLOAT.fullmatch(word):
        return text
    if word.endswith(("inf", "nan")) or not math.isfinite(float(word)):
        raise ValueError(f"{text} cannot be stored; use a large number like 1e30")
    return float(word)


def _joined(text: str) -> str:
    """JSON writes some characters as two escapes, which YAML's scanner leaves apart."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16")
