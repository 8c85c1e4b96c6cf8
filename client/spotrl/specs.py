"""The client's share of reading a spec: the file, overrides, and folders of code."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from spotrl_contract import document
from spotrl_contract.document import Document
from spotrl_contract.files import RefusedError
from spotrl_contract.spec import Spec, name_from_file
from spotrl_contract.spec_checks import check_spec

SpecLike = str | Path | Mapping[str, Any]


def validate(spec: SpecLike, overrides: Mapping[str, Any] | None = None) -> Spec:
    """The resolved spec. Raises RefusedError, which names every fault."""
    if isinstance(spec, Mapping):
        read, path = document.read(_as_json(spec)), Path("run")
        read.lines.clear()
    else:
        read, path = read_file(Path(spec)), Path(spec)
    for key, value in (overrides or {}).items() if isinstance(read.value, dict) else []:
        override(read, key, value)
    checked = check_spec(read)
    sources = [
        s if s.startswith("s3://") else str((path.parent / s).resolve()) for s in checked.source
    ]
    if missing := [s for s in sources if not s.startswith("s3://") and not Path(s).is_dir()]:
        raise RefusedError(*(read.problem(("source",), f"{s} is not a folder") for s in missing))
    name = checked.name or name_from_file(path.name)
    return checked.model_copy(update={"name": name, "source": sources})


def _as_json(spec: Mapping[str, Any]) -> bytes:
    return json.dumps(dict(spec), default=str).encode()


def read_file(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            return document.read(file.read(document.MAX_BYTES + 1))
    except OSError as error:
        raise RefusedError(f"cannot read {path}: {error.strerror}") from None


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """`stop.time=2h`, with the value read as it would be in a spec."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not re.fullmatch(r"[^.\s]+(\.[^.\s]+)*", key.strip()):
            raise RefusedError(f"--set {assignment}: must be KEY=VALUE, like stop.time=2h")
        try:
            overrides[key.strip()] = document.read(text.encode(errors="replace")).value
        except RefusedError as refusal:
            raise RefusedError(f"--set {assignment}: {refusal}") from None
    return overrides


def override(read: Document, key: str, value: Any) -> None:
    node, path = read.value, list[str | int]()
    for depth, part in enumerate(parts := key.split("."), 1):
        if path == ["secondary"] and isinstance(node, dict) and part == "0" and depth < len(parts):
            continue  # One group may be written without the list.
        step: str | int = int(part) if isinstance(node, list) and part.isdecimal() else part
        if isinstance(node, list) and (isinstance(step, str) or step >= len(node)):
            raise RefusedError(f"{key}: {part} must be a position in a list of {len(node)}, from 0")
        if not isinstance(node, dict | list):
            raise RefusedError(f"{key}: {'.'.join(map(str, path)) or 'the spec'} holds no keys")
        container: Any = node
        path.append(step)
        if depth == len(parts):
            container[step] = value
        elif isinstance(node, dict) and node.get(step) is None:
            container[step] = {}
        node = container[step]
    read.lines[tuple(path)] = 0  # No longer from any line of the file.
