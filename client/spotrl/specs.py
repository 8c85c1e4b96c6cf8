"""The client's share of reading a spec: the file, overrides, and local folders."""

import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from spotrl_contract.errors import NoEffectWarning, RefusedError
from spotrl_contract.spec import paths, presets, scalars
from spotrl_contract.spec.checks import check_spec
from spotrl_contract.spec.document import Document, Fault, KeyPath
from spotrl_contract.spec.model import Spec, name_from_file

SpecLike = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class _Typed:
    """A value from the command line. What it means depends on the key that it is for."""

    assignment: str

    def at(self, path: KeyPath) -> Any:
        try:
            text = self.assignment.partition("=")[2]
            return paths.read_spec(text.encode(errors="replace"), path).value
        except RefusedError as refusal:
            raise RefusedError(f"--set {self.assignment}: {refusal}") from None


def init(path: str | Path = "job.yaml") -> Path:
    """Writes a commented spec, unless the file exists."""
    if Path(path).exists():
        raise RefusedError(f"{path} exists; name another file")
    Path(path).write_text(resources.files(__package__).joinpath("starter.yaml").read_text())
    return Path(path)


def validate(spec: SpecLike, overrides: Mapping[str, Any] | None = None) -> Spec:
    """The resolved spec. Raises RefusedError, which names every fault. Warns of what is idle."""
    checked, idle = resolve(spec, overrides)
    warn(idle)
    return checked


def warn(texts: Iterable[str]) -> None:
    for text in texts:
        warnings.warn(text, NoEffectWarning, stacklevel=1)  # From one place, each is shown once.


def resolve(spec: SpecLike, overrides: Mapping[str, Any] | None = None) -> tuple[Spec, list[str]]:
    if isinstance(spec, Mapping):
        read, path = (
            paths.read_spec(json.dumps(_as_json(dict(spec), ()), default=str).encode()),
            Path("run"),
        )
        read.lines.clear()
    else:
        read, path = presets.read_file(Path(spec)), Path(spec)
    if isinstance(read.value, dict):
        changes = dict(overrides or {})
        if "extends" in changes:
            override(read, "extends", changes.pop("extends"))
        read = presets.extended(read, path.parent)
        for key, value in changes.items():
            override(read, key, value)
        read.value = presets.anchored(read.value, path.parent)
    checked, idle = check_spec(read)
    require_files(checked, read)
    return checked.model_copy(update={"name": checked.name or name_from_file(path.name)}), idle


def _as_json(value: Any, path: KeyPath) -> Any:
    if paths.wanted(path) == "anything":
        return scalars.tagged(value)
    if isinstance(value, dict):
        return {key: _as_json(each, (*path, key)) for key, each in value.items()}
    return (
        [_as_json(v, (*path, n)) for n, v in enumerate(value)] if isinstance(value, list) else value
    )


def require_files(spec: Spec, read: Document) -> None:
    if missing := list(_missing_files(spec)):
        raise RefusedError(*(read.problem(*fault) for fault in missing))


def _missing_files(spec: Spec) -> Iterator[Fault]:
    local = [Path(each) for each in spec.source if not each.startswith("s3://")]
    yield from ((("source",), f"{each} is not a folder") for each in local if not each.is_dir())
    for name, place in spec.inputs.items():
        if not place.startswith("s3://") and not Path(place).is_dir():
            yield ("inputs", name), f"{place} is neither a folder nor an s3:// address"
    script = spec.entry_point
    if script and len(local) == len(spec.source) and not any((s / script).is_file() for s in local):
        yield ("entry_point",), f"there is no {script} in {' or '.join(spec.source)}"


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """`stop.time=2h`, with the value read as it would be in a spec."""
    overrides = {}
    for assignment in assignments:
        key, equals, _ = assignment.partition("=")
        if not equals or not re.fullmatch(r"[^.\s]+(\.[^.\s]+)*", key.strip()):
            raise RefusedError(f"--set {assignment}: must be KEY=VALUE, like stop.time=2h")
        overrides[key.strip()] = _Typed(assignment)
    return overrides


def override(read: Document, key: str, value: Any) -> str:
    """Sets a dotted path or an alias of one. Returns the spec's top key that has changed."""
    aliases = read.value.get("aliases")
    key = str(aliases.get(key, key)) if isinstance(aliases, dict) else key
    key = f"hyperparameters.{key}" if key.startswith("rl.") else key
    # A hyperparameter's name has dots of its own.
    parts = key.split(".", 1 if key.startswith("hyperparameters.") else -1)
    if parts[0] == "deadline" and not isinstance(short := read.value.get("deadline") or {}, dict):
        read.value["deadline"] = {"within": short}
    node, path = read.value, list[str | int]()
    for depth, part in enumerate(parts, 1):
        if path == ["secondary"] and isinstance(node, dict) and part == "0" and depth < len(parts):
            continue  # One group may be written without the list.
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
            container[step] = value.at(tuple(path)) if isinstance(value, _Typed) else value
        elif isinstance(node, dict) and node.get(step) is None:
            container[step] = {}
        node = container[step]
    read.lines[tuple(path)] = 0  # No longer from any line of the file.
    return parts[0]
