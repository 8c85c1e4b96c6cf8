"""Users' code names `/opt/ml` outright, though a host of the local cloud has it elsewhere."""

import os
import re
from pathlib import Path
from typing import Any

_USUAL = "/opt/ml"


def find() -> Path:
    return Path(os.environ.get("SPOTRL_ML_ROOT", _USUAL))


def relocated(value: Any, root: Path | None = None) -> Any:
    if isinstance(value, dict):
        return {key: relocated(item, root) for key, item in value.items()}
    if isinstance(value, list):
        return [relocated(item, root) for item in value]
    inside = isinstance(value, str) and value.startswith(f"{_USUAL}/")
    return f"{root or find()}{value.removeprefix(_USUAL)}" if inside else value


def relocated_text(text: str) -> str:
    return re.sub(rf"(?<![\w/.]){_USUAL}\b", lambda _: str(find()), text)


def relocate_code(folder: Path, root: Path | None = None) -> None:
    for path in folder.rglob("*.py"):
        code = path.read_bytes()
        if (moved := code.replace(_USUAL.encode(), bytes(root or find()))) != code:
            path.write_bytes(moved)
