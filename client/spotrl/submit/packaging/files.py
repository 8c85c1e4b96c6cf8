"""Which of a folder's files are uploaded, and why the others are not."""

import re
import warnings
from collections import defaultdict
from pathlib import Path

from spotrl.submit.packaging import credentials, ignoring
from spotrl.submit.packaging.ignoring import Rules
from spotrl_contract.spec.schema.model import Spec

_SECRET, _OUTSIDE, _HIDDEN = "keys or credentials", "links that lead out of it", "hidden"
_SILENT = "clutter"
_CLUTTER = re.compile(
    r"__pycache__|\.\w+_cache|\.DS_Store|\.git(attributes|ignore)?|\.spotrlignore"
)
_SCANNED_BYTES = {"source": 16 * 1024**2, "inputs": 64 * 1024}  # Of each file.
_MOST_NAMED = 20


def local_sources(spec: Spec) -> list[Path]:
    return [Path(address) for address in spec.source if not address.startswith("s3://")]


def local_demonstrations(spec: Spec) -> Path | None:
    table = spec.imitation and spec.imitation.demonstrations
    return Path(table) if table and not table.startswith("s3://") else None


class Selection:
    def __init__(self, folder: Path, of: str = "source") -> None:
        """Of `inputs`, what git ignores and what links lead to is the very data, and is kept."""
        self.folder = folder.resolve()
        self.files: list[Path] = []
        self.left_out: dict[Path, str] = {}
        self._of = of
        self._roots = [self.folder]  # Links may lead into these.
        self._links: list[Path] = []
        self._walk(self.folder, Rules.above(self.folder) if of == "source" else Rules(False), None)
        kept = {path.resolve() for path in self.files}
        for link in self._links:  # Each shares its target's fate.
            if link.resolve() in kept:
                self.files.append(link)
            else:
                self.left_out[link] = "links to what is left out"
        self.files.sort()

    def warn_of_left_out(self) -> None:
        by_reason = defaultdict(list)
        for path, reason in sorted(self.left_out.items()):
            name = path.relative_to(self.folder).as_posix()
            by_reason[reason].append(f"{name}/" if path.is_dir() else name)
        by_reason.pop(_SILENT, None)
        for reason, names in by_reason.items():
            most = len(names) if reason == _SECRET else _MOST_NAMED
            more = f" and {len(names) - most:,} more" if len(names) > most else ""
            self._warn(f"left out of {self.folder}, as {reason}: {', '.join(names[:most])}{more}")
        if by_reason:
            self._warn(f"a line like `!NAME` in its {ignoring.SPOTRLIGNORE} brings one back")

    def _warn(self, text: str) -> None:
        warnings.warn(f"{self._of}: {text}", stacklevel=1)

    def _walk(self, folder: Path, outer: Rules, inherited: str | None) -> None:
        """`inherited` is why the folder is left out, but for what is brought back."""
        rules = outer.within(folder)
        for path in sorted(folder.iterdir()):
            target, is_folder = path.resolve() if path.exists() else None, path.is_dir()
            if target is None or not (is_folder or path.is_file()):
                continue
            if is_folder and any(above.resolve().is_relative_to(target) for above in path.parents):
                continue  # A circle of links.
            is_wanted = rules.bring_back(path)
            reason = None if is_wanted else inherited or self._reason(path, target, rules)
            if is_folder and is_wanted:
                self._roots.append(target)
            if reason and not inherited:
                self.left_out[path] = reason
            if is_folder and (not reason or rules.reach_into(path)):
                self._walk(path, rules, reason)
            elif not reason:
                is_inner_link = target != path and target.is_relative_to(self.folder)
                (self._links if is_inner_link and not is_wanted else self.files).append(path)

    def _reason(self, path: Path, target: Path, rules: Rules) -> str | None:
        names = path.name, target.name
        if _CLUTTER.fullmatch(path.name) or (path / "pyvenv.cfg").exists():
            return _SILENT
        if path.is_file() and any(map(credentials.by_name, names)):
            return _SECRET
        if self._of == "source" and not any(map(target.is_relative_to, self._roots)):
            return _OUTSIDE
        if listed := rules.listed_in(path):
            return f"listed in {listed}"
        if any(name.startswith(".") for name in names):
            return _HIDDEN
        is_secret = path.is_file() and credentials.by_content(path, _SCANNED_BYTES[self._of])
        return _SECRET if is_secret else None
