"""Scripts import these, mostly for methods that the export job has replaced."""

import re
from pathlib import Path
from typing import Any

from spotrl_trainer.errors import UserError


def natural_keys(text: str) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def change_permissions_recursive(path: str, mode: int) -> None:
    for entry in Path(path).rglob("*"):
        entry.chmod(mode)


def export_tf_serving(*_: Any, **__: Any) -> None:
    raise UserError("export_tf_serving: remove this call; the export job writes the SavedModel")
