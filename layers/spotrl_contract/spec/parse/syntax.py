"""YAML's events as a tree, forgiving the slips of hand that leave no doubt about what was meant."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from spotrl_contract.errors import RefusedError
from spotrl_contract.spec.parse import scalars

MAX_DEPTH = 32

_BLANKS = re.compile(r"[ \t]*")
_COLON = re.compile(r"\s*:")


class _Loader(yaml.SafeLoader):
    """PyYAML refuses every tab. Only one that indents a block is ambiguous."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.peek() == "\t":
            before = self.buffer[self.pointer - self.column : self.pointer]
            blanks = _BLANKS.match(self.buffer, self.pointer)
            assert blanks
            if not (self.flow_level or before.strip() or self.peek(len(blanks[0])) in "#\r\n\0"):
                return
            self.forward(len(blanks[0]))
            super().scan_to_next_token()


@dataclass
class Node:
    event: Any
    members: list["Node"]

    @property
    def line(self) -> int:
        return int(self.event.start_mark.line) + 1

    @property
    def is_plain(self) -> bool:
        return isinstance(self.event, yaml.ScalarEvent) and not (self.event.style or self.event.tag)

    def refusal(self, message: str) -> RefusedError:
        return RefusedError(f"line {self.line}: {message}")


def parse(text: str) -> list[Node]:
    """One node for each document. An alias is its anchor's node, and is not yet expanded."""
    open_nodes, anchors = [Node(None, [])], dict[str, Node]()
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append(Node(event, []))
            if len(open_nodes) > MAX_DEPTH + 2:
                raise open_nodes[-1].refusal(f"nested more than {MAX_DEPTH} levels deep")
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise Node(event, []).refusal(f"*{event.anchor} names no anchor above it")
            open_nodes[-1].members.append(anchors[event.anchor])
        elif isinstance(event, yaml.ScalarEvent | yaml.CollectionEndEvent):
            node = Node(event, []) if isinstance(event, yaml.ScalarEvent) else open_nodes.pop()
            open_nodes[-1].members.append(node)
            anchors[node.event.anchor] = node
    return open_nodes[0].members


def items(sequence: Node) -> list[Node]:
    for pair in itertools.pairwise(sequence.members):
        _refuse_split_number(*pair, r"0\d\d(\.\d+)?")  # With any other, it may well be a list.
    return sequence.members


def pairs(mapping: Node) -> Iterator[tuple[Node, Node]]:
    """Between braces, YAML takes whatever has no `: ` for a key without a value."""
    before = None
    for key, value in zip(mapping.members[::2], mapping.members[1::2], strict=True):
        empty = value.is_plain and not value.event.value
        if mapping.event.flow_style and empty and key.is_plain and _has_no_colon(key):
            _refuse_split_number(before or key, key, r"[\d.]+")
            if len(texts := key.event.value.split(":", 1)) == 1:
                remedy = "write `key: value`, and put text that has commas in quotes"
                raise key.refusal(f"{key.event.value} has no value; {remedy}")
            key, value = (_plain(text, like=key) for text in texts)
        yield key, value
        before = value


def _has_no_colon(key: Node) -> bool:
    end = key.event.end_mark
    return not _COLON.match(end.buffer, end.pointer)


def _plain(text: str, like: Node) -> Node:
    marks = like.event.start_mark, like.event.end_mark
    return Node(yaml.ScalarEvent(None, None, (True, False), text.strip(), *marks), [])


def _refuse_split_number(first: Node, second: Node, tail: str) -> None:
    """Between brackets or braces, the comma in `10,000` makes two things of it."""
    touch = second.event.start_mark.index - first.event.end_mark.index == 1
    if touch and first.is_plain and second.is_plain:
        text = f"{first.event.value},{second.event.value}"
        if re.fullmatch(rf"[-+]?\d+,{tail}", text):
            raise second.refusal(f"{text} is ambiguous; {scalars.COMMA_IN_A_NUMBER}")
