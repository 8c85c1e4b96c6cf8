"""What a command's folder holds, and which of its files are open."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import psutil

from spotrl_contract.protocol.node_files import is_inside

TRACKERS = ("*tfevents*", "wandb")  # Left out: the run has its curve, and no script loads these.
_LOG = re.compile(
    r".*\.(log|out)|(.*[/._-])?(history|logs?|metrics|monitor|progress)\.(csv|jsonl|tsv|txt)"
)


def is_log(name: str) -> bool:
    """A log is copied as it stands, and neither begins a save nor delays one."""
    return bool(_LOG.fullmatch(name))


class Version(NamedTuple):
    size_bytes: int
    modified_ns: int
    changed_ns: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Version":
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


@dataclass(frozen=True)
class Contents:
    files: dict[str, Version] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)  # To places in the folder.
    absolute: list[str] = field(default_factory=list)  # Those links that give their whole path.
    folders: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def contents(folder: Path, ignore: Sequence[str] = ()) -> Contents:
    found, root = Contents(), folder.parent.resolve() / folder.name
    if not root.is_symlink():
        for name, entry in entries(root, "", ignore):
            with suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                target = Path(os.path.realpath(entry)) if entry.is_symlink() else None
                if is_inside(name) and stat.S_ISREG(status.st_mode):
                    found.files[name] = Version.of(status)
                elif is_inside(name) and stat.S_ISDIR(status.st_mode):
                    found.folders.append(name)
                elif target and root in target.parents and is_inside(f"{name}{target}"):
                    if Path(entry).readlink().is_absolute():
                        found.absolute.append(name)
                    found.links[name] = target.relative_to(root).as_posix()
                else:
                    found.left_out.append(name)
    return found


def entries(
    root: Path, prefix: str, ignore: Sequence[str]
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Walks the tree. A folder is yielded before it is read, so that it can be watched first."""
    with suppress(FileNotFoundError, NotADirectoryError):
        for entry in list(os.scandir(root / prefix)):
            if not matches(name := prefix + entry.name, ignore):
                yield name, entry
                if entry.is_dir(follow_symlinks=False):
                    yield from entries(root, f"{name}/", ignore)


def matches(name: str, patterns: Sequence[str]) -> bool:
    """A pattern is for the whole path, or for its last part."""
    last = name.rpartition("/")[2]
    return any(fnmatchcase(name, pattern) or fnmatchcase(last, pattern) for pattern in patterns)


def open_for_writing(
    folder: Path, ignore: Sequence[str], processes: Iterable[psutil.Process]
) -> dict[str, bool]:
    """For each open file's name, whether it is open for appending."""
    prefix, modes = f"{folder.resolve()}/", dict[str, str]()
    for process in processes:
        with suppress(psutil.Error):
            files = (file for file in process.open_files() if file.path.startswith(prefix))
            writing = ((file.path, getattr(file, "mode", "w")) for file in files)
            modes |= {path.removeprefix(prefix): mode for path, mode in writing if mode != "r"}
    return {
        name: mode.startswith("a")
        for name, mode in modes.items()
        if not any(matches(str(path), ignore) for path in (name, *Path(name).parents[:-1]))
        and not is_log(name)
    }
