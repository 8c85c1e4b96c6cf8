"""Reads YAML or JSON as people save it, in bounded time and memory, remembering each key's line.

It builds values from the parser's events because YAML's own loader accepts duplicate keys,
expands aliases without limit, reads `3e-4` as text and `1:30` as the number 90.
"""

import codecs
import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml

from spotrl_contract.errors import RefusedError
from spotrl_contract.spec.parse import scalars, syntax
from spotrl_contract.spec.parse.syntax import MAX_DEPTH, Node

MAX_BYTES = 256 * 1024
MAX_VALUES = 50_000

KeyPath = tuple[str | int, ...]
Fault = tuple[KeyPath, str]
# What belongs at a path: text; anything, even as a key; or else a number, a switch or a section.
Wanted = Literal["text", "anything", "other"]

_HINTS = {"'\\t'": "; indent with spaces, not tabs", "but found ','": "; remove the comma"}


@dataclass
class Document:
    value: Any
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def problem(self, path: KeyPath, message: str) -> str:
        """`line 7: stop.time: message`, with the line of the nearest key that the file has."""
        prefixes = (path[:n] for n in range(len(path), 0, -1))
        line = next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), None)
        place = [f"line {line}" if line else "", ".".join(map(str, path))]
        return ": ".join(part for part in [*place, message] if part)


def suggest(word: str, choices: Iterable[str], otherwise: str) -> str:
    close = difflib.get_close_matches(word.lower()[:100], list(choices), n=1)
    return f"did you mean {close[0]}?" if close else otherwise


def read(data: bytes, wanted: Callable[[KeyPath], Wanted] = lambda _: "other") -> Document:
    if len(data) > MAX_BYTES:
        raise RefusedError(f"the file is larger than {MAX_BYTES // 1024} KB")
    text = _decode(data).replace(":\xa0", ": ")  # As pasted from a web page.
    try:
        return _Builder(syntax.parse(text), wanted).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"line {mark.line + 1}: " if mark else ""
        hint = "".join(hint for sign, hint in _HINTS.items() if sign in str(error.problem))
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
    def __init__(self, roots: list[Node], wanted: Callable[[KeyPath], Wanted]) -> None:
        self._roots = roots
        self._wanted = wanted
        self._lines: dict[KeyPath, int] = {}
        self._values = 0
        self._characters = 0

    def document(self) -> Document:
        built = [(root, v) for root in self._roots if (v := self._build(root, ())) is not None]
        if len(built) > 1:
            raise built[1][0].refusal("the file holds a second document; use one file for each")
        return Document(built[0][1] if built else None, self._lines)

    def _charge(self, node: Node, path: KeyPath) -> None:
        self._values += 1
        self._characters += len(getattr(node.event, "value", ""))
        if len(path) > MAX_DEPTH:
            raise node.refusal(f"nested more than {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES or self._characters > 2 * MAX_BYTES:
            raise node.refusal(f"too large once its aliases are expanded ({MAX_VALUES} values)")

    def _build(self, node: Node, path: KeyPath) -> Any:
        self._lines.setdefault(path, node.line)
        self._charge(node, path)
        if node.event.tag not in (None, "tag:yaml.org,2002:str"):
            raise node.refusal("YAML tags are not supported; write the plain value")
        if isinstance(node.event, yaml.SequenceStartEvent):
            return [self._build(item, (*path, n)) for n, item in enumerate(syntax.items(node))]
        if isinstance(node.event, yaml.MappingStartEvent):
            return self._mapping(node, path)
        if not node.is_plain:
            return _joined(node.event.value)
        try:
            return scalars.value_of(node.event.value, self._wanted(path) == "text")
        except ValueError as error:
            problem = Document(None, {path: node.line}).problem(path, str(error))
            raise RefusedError(problem) from None

    def _mapping(self, node: Node, path: KeyPath) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        lines: dict[Any, int] = {}
        bases: list[Node] = []
        for key_node, value in syntax.pairs(node):
            self._charge(key_node, path)
            if (key := self._key(key_node, path)) in lines:
                raise key_node.refusal(
                    f"{key} is given twice (first on line {lines[key]}); keep one"
                )
            lines[key] = self._lines[*path, key] = key_node.line
            if key == "<<":
                is_list = isinstance(value.event, yaml.SequenceStartEvent)
                bases = value.members if is_list else [value]
            else:
                own[key] = self._build(value, (*path, key))
        for base in bases:
            if not isinstance(base.event, yaml.MappingStartEvent):
                raise base.refusal("<< must name a mapping")
            own = self._build(base, path) | own
        self._lines |= {(*path, key): line for key, line in lines.items()}
        return own

    def _key(self, node: Node, path: KeyPath) -> Any:
        if not isinstance(node.event, yaml.ScalarEvent):
            raise node.refusal("a key must be plain text")
        text = _joined(node.event.value)
        try:
            if node.is_plain and (quoted := scalars.uncurled(text)) is not None:
                return quoted
            if self._wanted(path) != "anything":
                return text
            return scalars.key(text) if node.is_plain else scalars.untagged_key(text)
        except ValueError as error:
            raise node.refusal(str(error)) from None


def _joined(text: str) -> str:
    """JSON writes some characters as two escapes, which YAML's scanner leaves apart."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16")
