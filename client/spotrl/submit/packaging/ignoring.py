"""What `.gitignore` and `.spotrlignore` say about a path."""

import functools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pathspec import GitIgnoreSpec, Pattern

from spotrl.submit.packaging import credentials
from spotrl_contract.errors import RefusedError

SPOTRLIGNORE, GITIGNORE = ".spotrlignore", ".gitignore"


@dataclass(frozen=True)
class _File:
    path: Path
    lines: list[str]

    def last_match(self, path: Path) -> str | None:
        """As in git, a line that matches only a folder above it says nothing of the path itself."""
        inside = path.relative_to(self.path.parent).as_posix()
        for line in reversed(self.lines):
            slash = "/" if line.endswith("/") and path.is_dir() else ""
            is_anchored = "/" in line.rstrip("/") and "**" not in line
            if is_anchored and line.lstrip("!").strip("/").count("/") != inside.count("/"):
                continue
            if _matches(line, inside + slash) and _matches(_last_part(line), path.name + slash):
                return line
        return None


@dataclass(frozen=True)
class Rules:
    """The files that are in force in one folder, outermost first."""

    with_gitignore: bool
    files: tuple[_File, ...] = ()

    @classmethod
    def above(cls, folder: Path) -> Self:
        """The rules of the folder's repository, less any file that ignores the folder itself."""
        rules, parents = cls(with_gitignore=True), [folder, *folder.parents]
        top = next(
            (n for n, parent in enumerate(parents) if (parent / ".git").exists()), len(parents)
        )
        for parent in reversed(parents[1 : top + 1]):
            rules = rules.within(parent)
        kept = (file for file in rules.files if (file.last_match(folder) or "!").startswith("!"))
        return cls(rules.with_gitignore, tuple(kept))

    def within(self, folder: Path) -> Self:
        if (folder / SPOTRLIGNORE).is_file():
            outer = (file for file in self.files if file.path.name == SPOTRLIGNORE)
            return type(self)(False, (*outer, _read(folder / SPOTRLIGNORE)))
        if self.with_gitignore and (folder / GITIGNORE).is_file():
            return type(self)(True, (*self.files, _read(folder / GITIGNORE)))
        return self

    def listed_in(self, path: Path) -> str | None:
        """The name of the file that says to leave it out."""
        for file in reversed(self.files):
            if line := file.last_match(path):
                return None if line.startswith("!") else file.path.name
        return None

    def bring_back(self, path: Path) -> bool:
        """Whether a `!` line is aimed at it. `!*.pem` brings a key back, but `!*.py` does not."""
        for file in reversed(self.files):
            if line := file.last_match(path):
                name = _last_part(line).rstrip("/")
                is_aimed = name == path.name or name.startswith(".") or credentials.by_name(name)
                return file.path.name == SPOTRLIGNORE and line.startswith("!") and is_aimed
        return False

    def reach_into(self, folder: Path) -> bool:
        """Whether a line brings back something inside it."""
        for file in (file for file in self.files if file.path.name == SPOTRLIGNORE):
            inside = f"{folder.relative_to(file.path.parent).as_posix()}/"
            if any(line.startswith((f"!{inside}", f"!/{inside}")) for line in file.lines):
                return True
        return False


def _read(path: Path) -> _File:
    content, lines = path.read_bytes(), []
    text = content.decode(json.detect_encoding(content), "replace")
    for number, line in enumerate(map(str.rstrip, text.splitlines()), 1):
        if line.startswith("#") or not line:
            continue
        if _is_a_pattern(line):
            lines.append(line)
        elif path.name == SPOTRLIGNORE:  # git passes over such a line.
            raise RefusedError(f"{path}, line {number}: {line} is no pattern; write folders with /")
    return _File(path, lines)


@functools.cache
def _pattern(line: str) -> Pattern:
    return GitIgnoreSpec.from_lines([line]).patterns[0]


def _matches(line: str, name: str) -> bool:
    return bool(_pattern(line).match_file(name))


def _last_part(line: str) -> str:
    return re.sub(r"^!?(.*/(?=.))?", "", line)


def _is_a_pattern(line: str) -> bool:
    try:
        patterns = _pattern(line), _pattern(_last_part(line))
    except (ValueError, IndexError):
        return False
    return all(pattern.include is not None for pattern in patterns) and not re.search(r"\\\w", line)
