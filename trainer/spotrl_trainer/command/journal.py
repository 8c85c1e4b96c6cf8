"""What a command does to its folders, in the order in which it does it."""

import re
import select
import stat
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from spotrl_trainer.command.contents import Version, contents, entries, is_log, matches

# closed: a file that a scan reported as written while it was still open.
# made: a new folder. placed: a folder that came by a rename, after its files' changes.
# renamed: the old name. missed: inotify's queue overflowed.
Kind = Literal["writing", "written", "closed", "made", "renamed", "removed", "placed", "missed"]

_BACKUP = re.compile(r"(.*[._-])?(bak|backup|old|prev|previous)([._-].*)?")


class Change(NamedTuple):
    root: str
    kind: Kind
    name: str
    size_bytes: int = 0
    at: float = 0
    rank: int = 0


class PollingJournal:
    """Compares listings, where there is no inotify. It misses what happens between two."""

    def __init__(self, roots: Mapping[str, Path], ignore: Sequence[str]) -> None:
        self._roots, self._ignore = roots, ignore
        self._seen = self._look()

    def wait(self, timeout_s: float) -> None:
        time.sleep(timeout_s)

    def read(self) -> list[Change]:
        before, self._seen, at = self._seen, self._look(), time.time()
        changed = [(now, key) for key, now in self._seen.items() if before.get(key) != now]
        return [
            Change(root, "written", name, now.size_bytes, at - 1e-6 * (len(changed) - n))
            for n, (now, (root, name)) in enumerate(sorted(changed, key=lambda c: c[0].changed_ns))
        ] + [Change(root, "removed", name, 0, at) for root, name in before.keys() - self._seen]

    def close(self) -> None:
        self._seen = {}

    def _look(self) -> dict[tuple[str, str], Version]:
        found = {root: contents(path, self._ignore) for root, path in self._roots.items()}
        return {(root, name): now for root in found for name, now in found[root].files.items()}


class InotifyJournal:
    def __init__(self, roots: Mapping[str, Path], ignore: Sequence[str]) -> None:
        from inotify_simple import INotify, flags

        self._roots, self._ignore = roots, ignore
        self._notify, self._flags = INotify(), flags
        self._places: dict[int, tuple[str, str]] = {}  # By watch: a root, and a prefix within it.
        self._found: dict[tuple[str, str], Version] = {}  # By a scan, perhaps before their events.
        self._last_found: tuple[str, str] | None = None  # It may have been open still.
        self.read()
        self._found, self._last_found = {}, None

    def wait(self, timeout_s: float) -> None:
        select.select([self._notify], [], [], timeout_s)

    def read(self) -> list[Change]:
        events = self._notify.read(timeout=0)
        backups = {
            event.cookie for event in events if event.cookie and _BACKUP.fullmatch(event.name)
        }
        changes = [
            change for event in events for change in self._of_event(event, event.cookie in backups)
        ]
        for root in self._roots:  # A script may replace the folder itself.
            before = {watch for watch, place in self._places.items() if place == (root, "")}
            if self._watch(root, "") not in {*before, None}:
                self._forget(root, "")
                changes += self._scan(root, "")
        now = time.time()
        return [
            change._replace(at=now - 1e-6 * (len(changes) - n)) for n, change in enumerate(changes)
        ]

    def close(self) -> None:
        self._notify.close()

    def _of_event(self, event: Any, is_backup: bool) -> Iterator[Change]:
        flags, mask = self._flags, event.mask
        if mask & flags.Q_OVERFLOW:
            for root in self._roots:
                yield from self._scan(root, "")
                yield Change(root, "missed", "")
        if mask & flags.IGNORED:
            self._places.pop(event.wd, None)
        if event.wd not in self._places or not event.name:
            return
        root, prefix = self._places[event.wd]
        if matches(name := prefix + event.name, self._ignore):
            return
        if mask & flags.MOVED_FROM:
            self._forget(root, f"{name}/")
            yield Change(root, "removed" if is_backup else "renamed", name)
        elif mask & flags.DELETE:
            yield Change(root, "removed", name)
        elif mask & flags.MOVED_TO and _BACKUP.fullmatch(event.name):
            return  # The last save, moved out of the next one's way.
        elif mask & flags.ISDIR:
            if mask & flags.CREATE:
                yield Change(root, "made", name)
            yield from self._scan(root, f"{name}/")
            if mask & flags.MOVED_TO:
                yield Change(root, "placed", name)
        else:
            yield from self._of_file(root, name, mask)

    def _of_file(self, root: str, name: str, mask: int) -> Iterator[Change]:
        version, is_link = None, False
        with suppress(OSError):
            version = Version.of(status := (self._roots[root] / name).lstat())
            is_link = stat.S_ISLNK(status.st_mode) or status.st_nlink > 1  # It is never closed.
        if mask & self._flags.MODIFY or (mask & self._flags.CREATE and not is_link):
            yield Change(root, "writing", name)
            return
        found = self._found.pop((root, name), None)
        is_reported = found and (found == version or self._last_found == (root, name))
        if self._last_found and self._last_found[0] == root and not (is_reported or is_log(name)):
            self._last_found = None
        size_bytes = version.size_bytes if version else 0
        yield Change(root, "closed" if is_reported else "written", name, size_bytes)

    def _scan(self, root: str, prefix: str) -> list[Change]:
        """Finds what was written to a new folder before its watch was added."""
        self._watch(root, prefix)
        found = {}
        for name, entry in entries(self._roots[root], prefix, self._ignore):
            if entry.is_dir(follow_symlinks=False):
                self._watch(root, f"{name}/")
                continue
            with suppress(FileNotFoundError):
                found[name] = Version.of(entry.stat(follow_symlinks=False))
        names = sorted(found, key=lambda name: (found[name].modified_ns, name))
        if names:
            self._found = {(root, name): found[name] for name in names}
            self._last_found = root, names[-1]
        return [Change(root, "written", name, found[name].size_bytes) for name in names]

    def _watch(self, root: str, prefix: str) -> int | None:
        flags = self._flags
        mask = flags.CREATE | flags.MODIFY | flags.CLOSE_WRITE | flags.DELETE | flags.ONLYDIR
        with suppress(FileNotFoundError, NotADirectoryError):
            watch: int = self._notify.add_watch(
                self._roots[root] / prefix, mask | flags.MOVED_FROM | flags.MOVED_TO
            )
            self._places[watch] = root, prefix
            return watch
        return None

    def _forget(self, root: str, prefix: str) -> None:
        for watch, place in list(self._places.items()):
            if place[0] == root and place[1].startswith(prefix):
                del self._places[watch]


Journal = InotifyJournal if sys.platform == "linux" else PollingJournal
