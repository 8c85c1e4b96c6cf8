"""Sets one key of a spec by its dotted path, for `--set` and for a search's trials."""

import re
from dataclasses import dataclass
from typing import Any

from spotrl_contract.errors import RefusedError
from spotrl_contract.spec.parse import scalars
from spotrl_contract.spec.parse.document import Document, KeyPath
from spotrl_contract.spec.schema import paths
from spotrl_contract.spec.schema.search import Distribution

_SHORT_FORMS = {"deadline": "within", "simulator": "command"}  # The key that a bare value is of.
# The names under these have dots of their own.
_DOTTED = re.compile(
    r"(hyperparameters|prices)\.(.+)"
    rf"|(search)\.(space)\.(.+?)(?:\.({'|'.join(Distribution.model_fields)}))?$"
)


@dataclass(frozen=True)
class Typed:
    """A value from the command line. What it means depends on the key that it is for."""

    assignment: str

    def at(self, path: KeyPath) -> Any:
        try:
            text = self.assignment.partition("=")[2]
            return paths.read_spec(text.encode(errors="replace"), path).value
        except RefusedError as refusal:
            raise RefusedError(f"--set {self.assignment}: {refusal}") from None


def resolved(key: str, aliases: object) -> str:
    key = str(aliases.get(key, key)) if isinstance(aliases, dict) else key
    return f"hyperparameters.{key}" if key.startswith("rl.") else key


def override(read: Document, key: str, value: Any) -> str:
    """Sets a dotted path or an alias of one. Returns the spec's top key that has changed."""
    key = resolved(key, read.value.get("aliases"))
    parts = list(filter(None, match.groups())) if (match := _DOTTED.match(key)) else key.split(".")
    if parts[0] in _SHORT_FORMS and not isinstance(short := read.value.get(parts[0]) or {}, dict):
        read.value[parts[0]] = {_SHORT_FORMS[parts[0]]: short}
    node, path = read.value, list[str | int]()
    for depth, part in enumerate(parts, 1):
        if path == ["secondary"]:  # A single group may be written, or named, without the list.
            if isinstance(node, dict) and part == "0" and depth < len(parts):
                continue
            if isinstance(node, list) and len(node) == 1 and part.isidentifier():
                node, path = node[0], [*path, 0]
        step: str | int = int(part) if isinstance(node, list) and part.isdecimal() else part
        if isinstance(node, list) and (isinstance(step, str) or step >= len(node)):
            raise RefusedError(f"{key}: {part} must be a position in a list of {len(node)}, from 0")
        if not isinstance(node, dict | list):
            raise RefusedError(f"{key}: {'.'.join(map(str, path)) or 'the spec'} holds no keys")
        if isinstance(node, dict) and part not in node and paths.wanted(tuple(path)) == "anything":
            step = scalars.key(part) if re.fullmatch(r"-?\d+", part) else part
        container: Any = node
        path.append(step)
        if depth == len(parts):
            container[step] = value.at(tuple(path)) if isinstance(value, Typed) else value
        elif isinstance(node, dict) and node.get(step) is None:
            container[step] = {}
        node = container[step]
    read.lines[tuple(path)] = 0  # No longer from any line of the file.
    return parts[0]


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key; anything else is replaced."""
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both else value
    return merged
