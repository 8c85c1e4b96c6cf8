"""The folders of all the primary's hosts at one moment, joined as one shared disk would be."""

import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from spotrl_contract.protocol import listing
from spotrl_contract.protocol.listing import SavedFile, SavedFolder
from spotrl_trainer.command.contents import Contents
from spotrl_trainer.command.parts import File
from spotrl_trainer.errors import UserError


@dataclass(frozen=True)
class Copy:
    """Of one host's folder."""

    contents: Contents
    hashes: dict[str, str]  # By name.
    stashed: set[str]  # The hashes that the host can upload.
    archives: dict[str, bool]  # Whether each zip file has its end.
    untouched: set[str]  # Since they were restored.
    deleted: set[str]  # Restored files, and any folders.


@dataclass(frozen=True)
class Snapshot:
    copies: list[Copy]
    per_host: Set[str] = field(default_factory=set)  # Names that were restored as each host's own.

    @property
    def sizes(self) -> dict[File, int]:
        return {
            (rank, name): version.size_bytes
            for rank, copy in enumerate(self.copies)
            for name, version in copy.contents.files.items()
        }

    @property
    def hashes(self) -> set[str]:
        return {self.copies[rank].hashes[name] for rank, name in self._kept()}

    @property
    def stashed(self) -> set[str]:
        return set().union(*(copy.stashed for copy in self.copies))

    def listed(self, since: Mapping[str, str]) -> tuple[SavedFolder, dict[int, SavedFolder]]:
        """What all hosts get back, and each one's own files of the same names."""
        joined, own = SavedFolder(), dict[int, SavedFolder]()
        for rank, name in self._kept():
            version, sha256 = self.copies[rank].contents.files[name], self.copies[rank].hashes[name]
            file = SavedFile(
                size_bytes=version.size_bytes,
                sha256=sha256,
                since=since[sha256],
                modified_ns=version.modified_ns,
            )
            if joined.files.setdefault(name, file).sha256 != sha256:
                own.setdefault(rank, SavedFolder()).files[name] = file
        for copy in reversed(self.copies):
            joined.links |= {n: to for n, to in copy.contents.links.items() if self._is_kept(n)}
            joined.absolute = sorted({*joined.absolute, *copy.contents.absolute})
        folders = {name for copy in self.copies for name in copy.contents.folders}
        filled = {name.rpartition("/")[0] for name in (*joined.files, *joined.links, *folders)}
        joined.folders = sorted(filter(self._is_kept, folders - filled))
        if len(joined.files) + len(joined.links) + len(joined.folders) > listing.MOST_FILES:
            raise UserError(f"the hosts have saved over {listing.MOST_FILES:,} files between them")
        return joined, own

    def _kept(self) -> Iterator[File]:
        """A restored file is stale once another host has rewritten or deleted its own copy."""
        touched = set[str]().union(*(c.hashes.keys() - c.untouched for c in self.copies))
        outdated = (touched - self.per_host).union(*(copy.deleted for copy in self.copies))
        for rank, copy in enumerate(self.copies):
            for name in filter(self._is_kept, copy.hashes):
                if name not in copy.untouched or name not in outdated:
                    yield rank, name

    def _is_kept(self, name: str) -> bool:
        """Often the first host alone removes an old save's folder."""
        if len(self.copies) == 1:
            return True
        places = map(str, (name, *PurePosixPath(name).parents))
        return not any(re.search(r"\d", p) and p in self.copies[0].deleted for p in places)
