"""A command's checkpoint lists its files, which are stored once however many checkpoints do."""

from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat

from spotrl_contract.protocol.file import File
from spotrl_contract.protocol.node_files import CheckpointId, Digest, Progress, RelativePath

MOST_FILES = 10_000
MAX_BYTES = 48 * 1024**2


class SavedFile(Digest):
    since: CheckpointId  # The first that listed it. Each later one has it from its parent.
    modified_ns: int  # Scripts often resume from the newest file.

    @property
    def name(self) -> str:
        """Under the run's `files/`."""
        return f"{self.since}/{self.sha256}"


class SavedFolder(BaseModel):
    files: Annotated[dict[RelativePath, SavedFile], Field(max_length=MOST_FILES)] = {}
    links: Annotated[dict[RelativePath, RelativePath], Field(max_length=MOST_FILES)] = {}
    absolute: list[RelativePath] = []  # Those links that gave their target's whole path.
    folders: list[RelativePath] = []  # The empty ones.


class Position(BaseModel):
    """How far a command had got, by what it had reported."""

    progress: Progress = Progress()
    returns: Annotated[list[FiniteFloat], Field(max_length=100)] = []  # Of the last episodes.
    numbers: dict[str, FiniteFloat] = {}  # The last of each of its others.


class Listing(File):
    saved: SavedFolder = SavedFolder()
    saved_at: Position = Position()  # A start from these files goes on from here.
    model: SavedFolder = SavedFolder()  # Only in the checkpoint that training ended with.
    model_at: Position | None = None
    own: dict[int, SavedFolder] = {}  # By rank: its files that differ from those in `saved`.
    # How the command saves: the last few saves' files, each with its rank; and whether it says so.
    rounds: list[list[tuple[int, str]]] = []
    announces: bool = False

    def of_rank(self, rank: int) -> SavedFolder:
        own = self.own.get(rank, SavedFolder()).files
        return self.saved.model_copy(update={"files": self.saved.files | own})

    @property
    def published_at(self) -> Position:
        return self.model_at or (Position() if self.model.files else self.saved_at)

    @property
    def stored(self) -> list[SavedFile]:
        folders = self.saved, self.model, *self.own.values()
        return [file for folder in folders for file in folder.files.values()]
