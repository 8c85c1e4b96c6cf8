"""A copy of spotrl with a bug planted in it, to see whether the storms notice."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).parent.parent
_ROOTS = ("client", "functions", "layers", "trainer")


class Copy:
    def __init__(self, *edits: tuple[str, str, str]) -> None:
        """Each edit is (file, text, replacement). The text must be there exactly once."""
        self._scratch = tempfile.TemporaryDirectory()
        self.folder, caches = Path(self._scratch.name), shutil.ignore_patterns("__pycache__")
        for root in (*_ROOTS, "simulator"):
            shutil.copytree(REPOSITORY / root, self.folder / root, ignore=caches)
        for file, text, replacement in edits:
            code = (self.folder / file).read_text()
            if code.count(text) != 1:
                raise LookupError(f"{file} has {text!r} {code.count(text)} times")
            (self.folder / file).write_text(code.replace(text, replacement))

    @property
    def python_path(self) -> str:
        """As PYTHONPATH, it makes a process run this copy in place of the installed packages."""
        return os.pathsep.join(str(self.folder / root) for root in (*_ROOTS, "."))

    @contextmanager
    def imported(self) -> Iterator[None]:
        originals, path = _take_out_modules(), sys.path
        sys.path = [*self.python_path.split(os.pathsep), *path]
        try:
            yield
        finally:
            _take_out_modules()
            sys.modules.update(originals)
            sys.path = path


def _take_out_modules() -> dict[str, Any]:
    ours = [name for name in sys.modules if name.startswith(("spotrl", "simulator"))]
    return {name: sys.modules.pop(name) for name in ours}
