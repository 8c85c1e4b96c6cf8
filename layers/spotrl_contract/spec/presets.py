"""`extends`: a spec on top of another spec, or of a shipped example."""

import os
from pathlib import Path
from typing import Any

from spotrl_contract.errors import RefusedError
from spotrl_contract.spec.parse import document
from spotrl_contract.spec.parse.document import Document, suggest
from spotrl_contract.spec.schema import paths

_EXAMPLES = Path(__file__).with_name("examples")
_LONGEST_CHAIN = 10


def read_file(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            return paths.read_spec(file.read(document.MAX_BYTES + 1))
    except (OSError, ValueError) as error:
        raise RefusedError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def extended(read: Document, folder: Path | None = None, depth: int = 0) -> Document:
    """Paths are taken from `folder`. Without one, as in the coordinator, only examples are read."""
    if not isinstance(read.value, dict) or (name := read.value.pop("extends", None)) is None:
        return read
    try:
        if depth == _LONGEST_CHAIN:
            raise RefusedError("these specs extend each other in a circle")
        path = _find(str(name), folder)
        base = extended(read_file(path), path.parent, depth + 1).value
        if not isinstance(base, dict):
            raise RefusedError("that file must hold keys and values")
    except RefusedError as refusal:
        raise RefusedError(read.problem(("extends",), f"{name}: {refusal}")) from None
    base.pop("name", None)
    return Document(_over(anchored(base, path.parent), read.value), read.lines)


def _over(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key, a null removes a key, and anything else replaces it."""
    merged = base | own
    for key in base.keys() & own.keys():
        if own[key] is None:
            del merged[key]
        elif isinstance(own[key], dict) and isinstance(base[key], dict):
            merged[key] = _over(base[key], own[key])
    return merged


def anchored(spec: dict[str, Any], folder: Path) -> dict[str, Any]:
    """With the paths that it names made absolute."""

    def place(value: Any) -> Any:
        if isinstance(value, list):
            return [place(item) for item in value]
        if isinstance(value, dict):
            return {key: place(item) for key, item in value.items()}
        local = isinstance(value, str) and not value.startswith("s3://") and "\0" not in value
        return str(_from(folder, value).resolve()) if local else value

    own: dict[str, Any] = {key: place(spec[key]) for key in ("source", "inputs") if key in spec}
    if isinstance(start := spec.get("warm_start"), dict) and start.get("demonstrations"):
        own["warm_start"] = start | {"demonstrations": place(start["demonstrations"])}
    return spec | own


def _find(name: str, folder: Path | None) -> Path:
    examples = {path.stem: path for path in sorted(_EXAMPLES.glob("*.yaml"))}
    if name in examples:
        return examples[name]
    if not name.lower().endswith((".yaml", ".yml", ".json")):
        hint = suggest(name, examples, f"name a spec's file, or one of {', '.join(examples)}")
        raise RefusedError(f"there is no such example; {hint}")
    if folder is None:
        raise RefusedError("only the client can read another file; submit with `spotrl run`")
    return _from(folder, name)


def _from(folder: Path, name: str) -> Path:
    return folder / os.path.expanduser(name)  # noqa: PTH111 - Path's own raises for `~nobody`.
