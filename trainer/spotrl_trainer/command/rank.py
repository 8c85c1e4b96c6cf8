"""One host of the primary: its command and its folders. The head gives it its orders."""

import errno
import signal
import time
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from spotrl_contract.protocol import listing
from spotrl_contract.protocol.listing import SavedFolder
from spotrl_contract.storage.bucket import Bucket
from spotrl_trainer.command import store
from spotrl_trainer.command.contents import TRACKERS, Version, contents, is_log, open_for_writing
from spotrl_trainer.command.journal import Change, Journal
from spotrl_trainer.command.launch import CHECKPOINTS, SIGNS, Launch
from spotrl_trainer.command.snapshot import Copy
from spotrl_trainer.errors import UserError
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.node.program import Program
from spotrl_trainer.session.checkpoints.uploads import Uploads

_MOVED = (errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.EISDIR)


@dataclass(frozen=True)
class State:
    status: int | None
    has_members: bool
    statuses: list[int]  # Of all that have ended since the signal.
    is_warned: bool
    last_lines: str = ""
    how_it_ended: str = ""


class Rank:
    _journal: Any
    _program: Program

    def __init__(self, launch: Launch, bucket: Bucket, mailbox: Mailbox) -> None:
        self._launch, self._bucket, self._mailbox = launch, bucket, mailbox
        patterns = launch.record.spec.checkpoint.ignore
        self._ignore = [*TRACKERS, *(text.removeprefix("./").rstrip("/") for text in patterns)]
        self._stash = store.Stash(bucket, launch.record.name, mailbox.folder)
        self._uploads = Uploads()
        self._journal = None
        self._changes: list[Change] = []
        self._restored: dict[str, Version] = {}
        self._versions: dict[str, set[Version]] = {}  # By root, as last copied.
        self._folders: set[str] = set()  # All that it has had.
        self._paused: list[psutil.Process] = []

    def restore(self, saved: SavedFolder) -> bool:
        folder = self._launch.roots[CHECKPOINTS]
        if not store.unpack(self._bucket, self._launch.record.name, saved, folder):
            return False
        found = contents(folder)
        self._restored, self._folders = found.files, set(found.folders)
        self._versions = {CHECKPOINTS: set(found.files.values())}
        self._stash.hashes = {found.files[name]: file.sha256 for name, file in saved.files.items()}
        return True

    def start(self) -> None:
        for folder in self._launch.roots.values():
            folder.mkdir(parents=True, exist_ok=True)
        self._journal, self._changes = Journal(self._launch.roots, self._ignore), []
        self._program = self._launch.start()

    def wait(self, timeout_s: float) -> None:
        """Until a watched folder changes."""
        if not self._changes:
            self._journal.wait(timeout_s)

    def listen(self) -> None:
        changes = self._journal.read() if self._journal else []
        self._changes += (
            change for change in changes if change.root == SIGNS or not is_log(change.name)
        )

    def poll(self) -> tuple[State, list[Change], float]:
        """The last value is this host's clock, by which the changes are timed."""
        program, status = self._program, self._program.status  # Before its last changes are read.
        has_members, statuses = program.has_members, list(program.statuses)
        self.listen()
        changes, self._changes = self._changes, []
        words = (program.last_lines, program.how_it_ended) if status else ()
        state = State(status, has_members, statuses, self._mailbox.asked_to_wind_down, *words)
        return state, changes, time.time()

    def open_files(self, root: str) -> dict[str, bool]:
        has_ray = self._launch.record.spec.needs_ray  # Its workers are not the command's children.
        processes = psutil.process_iter() if has_ray else self._program.processes
        return open_for_writing(self._launch.roots[root], self._ignore, processes)

    def names(self, root: str) -> list[str]:
        return list(contents(self._launch.roots[root], self._ignore).files)

    def copy(self, root: str, stored: Set[str], growing: Set[str]) -> Copy | None:
        """None if a file changes meanwhile."""
        folder, stash = self._launch.roots[root], self._stash
        found = contents(folder, self._ignore)
        _require_few(folder, len(found.files) + len(found.links) + len(found.folders))
        try:
            for name, version in found.files.items():
                known, grows = stash.hashes.get(version), name in growing or is_log(name)
                is_there = known and (known in stored or stash.has(known))
                if not (is_there or stash.add(folder / name, version, self.listen, grows)):
                    return None
        except OSError as error:
            if error.errno not in _MOVED:
                raise
            return None
        hashes = {name: stash.hashes[version] for name, version in found.files.items()}
        self._versions[root] = set(found.files.values())
        stash.remember_only(set[Version]().union(*self._versions.values()))
        untouched, deleted = set[str](), set[str]()
        if root == CHECKPOINTS:
            self._folders |= set(found.folders)
            untouched = {name for name, _ in self._restored.items() & found.files.items()}
            deleted = {*self._restored, *self._folders} - {*found.files, *found.folders}
        return Copy(
            contents=found,
            hashes=hashes,
            stashed={digest for digest in hashes.values() if stash.has(digest)},
            archives={n: stash.archives[h] for n, h in hashes.items() if h in stash.archives},
            untouched=untouched,
            deleted=deleted,
        )

    def upload(self, hashes: Set[str], checkpoint: str) -> None:
        self._uploads.add(partial(self._stash.upload, hashes, checkpoint))

    def has_uploaded(self) -> bool:
        return self._uploads.idle

    def keep(self, hashes: Set[str]) -> None:
        if self._uploads.idle:
            self._stash.keep(hashes)

    def pause(self) -> None:
        self._program.send(signal.SIGSTOP)
        self._paused = self._program.processes  # torchrun's workers have groups of their own.
        self._signal_paused(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_paused(signal.SIGCONT)
        self._program.send(signal.SIGCONT)

    def terminate(self) -> bool:
        self._program.statuses.clear()
        return self._program.send(signal.SIGTERM)

    def close(self) -> None:
        if self._journal:
            self._program.close()
            self._journal.close()
            self._journal = None

    def _signal_paused(self, number: signal.Signals) -> None:
        for process in self._paused:
            with suppress(psutil.Error):
                process.send_signal(number)


def _require_few(folder: Path, count: int) -> None:
    if count > listing.MOST_FILES:
        raise UserError(
            f"{folder.name}/ has over {listing.MOST_FILES:,} files, and cannot be kept; have the "
            "command delete old ones or write an archive, or use checkpoint.ignore"
        )
