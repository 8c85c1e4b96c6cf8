"""Other versions of spotrl, to run beside today's: a release from git, or today's with changes."""

import functools
import importlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

FIRST = "59073aa"

_REPOSITORY = Path(__file__).parent.parent
_ROOTS = ("client", "functions", "layers", "trainer")


class Release:
    """This one is today's code, as it is imported already."""

    name = "today"
    folder = _REPOSITORY

    @property
    def labels(self) -> dict[str, str]:
        """Those of its image."""
        dockerfile = (self.folder / "trainer/Dockerfile").read_text()
        return dict(re.findall(r"^LABEL (.+)=(.+)$", dockerfile, re.MULTILINE))

    def module(self, name: str) -> Any:
        return importlib.import_module(name)


class Copy(Release):
    """Its classes are distinct from today's, so the two meet only through the bucket."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._scratch = tempfile.TemporaryDirectory()
        self._modules: dict[str, Any] = {}
        self.folder = Path(self._scratch.name)

    @property
    def python_path(self) -> str:
        """As PYTHONPATH, it makes a process run this copy in place of the installed packages."""
        return os.pathsep.join(str(self.folder / root) for root in (*_ROOTS, "."))

    def module(self, name: str) -> Any:
        if name not in self._modules:
            with self.in_place_of_today():
                importlib.import_module(name)
        return self._modules[name]

    @contextmanager
    def in_place_of_today(self) -> Iterator[None]:
        today, path = _take_out_modules(), sys.path
        sys.path = [*self.python_path.split(os.pathsep), *path]
        sys.modules.update(self._modules)
        try:
            yield
        finally:
            self._modules = _take_out_modules()
            sys.modules.update(today)
            sys.path = path


TODAY = Release()


def _take_out_modules() -> dict[str, Any]:
    ours = [name for name in sys.modules if name.startswith(("spotrl", "simulator"))]
    return {name: sys.modules.pop(name) for name in ours}


@functools.cache
def released(commit: str = FIRST) -> Copy:
    archive = subprocess.run(["git", "archive", commit], cwd=_REPOSITORY, capture_output=True)
    if archive.returncode:
        raise LookupError(f"git does not have the release {commit}; try `git fetch --unshallow`")
    copy = Copy(commit)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=copy.folder, check=True)
    return copy


def changed(*edits: tuple[str, str, str]) -> Copy:
    """Today's code, with each (file, text, replacement). The text must be there exactly once."""
    copy, caches = Copy(repr(edits)), shutil.ignore_patterns("__pycache__")
    for root in (*_ROOTS, "simulator"):
        shutil.copytree(_REPOSITORY / root, copy.folder / root, ignore=caches)
    for file, text, replacement in edits:
        code = (copy.folder / file).read_text()
        if code.count(text) != 1:
            raise LookupError(f"{file} has {text!r} {code.count(text)} times")
        (copy.folder / file).write_text(code.replace(text, replacement))
    return copy
