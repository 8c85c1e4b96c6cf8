"""Tells a launcher script from any other without running it, since any other would train."""

import ast
import re
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

_SIGN = b"train_main"


def refusal(script: str) -> str:
    return (
        f"{script} never calls train_main() of a SageMakerRayLauncher; to run it as it is, write "
        f"`command: python {script}` in place of entry_point"
    )


def may_launch(script: Path, own: list[Path], unseen_packages: bool = False) -> bool:
    """Follows its imports through the user's `own` folders, and looks into packages they name."""
    pending, seen = [script], {"sagemaker_rl", *sys.stdlib_module_names}
    while pending:
        code = pending.pop().read_bytes()
        if _SIGN in code or re.search(rb"import_module|__import__|runpy|exec\(", code):
            return True
        for name in set(_imported(code)) - seen:
            seen.add(name)
            # Anywhere in them, since scripts add to `sys.path`.
            patterns = f"{name}.py", f"{name}/**/*.py"
            if files := [
                file for folder in own for pattern in patterns for file in folder.rglob(pattern)
            ]:
                pending += files
            elif _may_hold_one(_installed(name), unseen_packages):
                return True
    return False


def _may_hold_one(package: list[Path], if_unseen: bool) -> bool:
    return any(_SIGN + b"(" in file.read_bytes() for file in package) if package else if_unseen


def _imported(code: bytes) -> Iterator[str]:
    """The first part of each name."""
    try:
        nodes = ast.walk(ast.parse(code))
    except (SyntaxError, ValueError):
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (name.name.partition(".")[0] for name in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


def _installed(module: str) -> list[Path]:
    if (found := PathFinder.find_spec(module)) is None:
        return []
    places = found.submodule_search_locations
    files = [file for place in places or () for file in Path(place).rglob("*.py")]
    return files if places else [Path(found.origin or "")]
