"""How the supervisor and a task in its own process talk: through files in one folder."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from spotrl_contract.protocol.file import File
from spotrl_trainer.node.redaction import redact_report

Message = TypeVar("Message", bound=File)


@dataclass(frozen=True)
class Mailbox:
    folder: Path

    def post(self, message: File) -> None:
        partial = self.folder / f"{type(message).__name__}.partial"
        partial.write_text(redact_report(message).model_dump_json())
        partial.replace(partial.with_suffix(".json"))

    def read(self, kind: type[Message]) -> Message | None:
        path = self.folder / f"{kind.__name__}.json"
        return kind.model_validate_json(path.read_bytes()) if path.exists() else None

    def wait_for(self, kind: type[Message]) -> Message:
        while (message := self.read(kind)) is None:
            time.sleep(0.02)
        return message

    def ask_to_wind_down(self) -> None:
        (self.folder / "wind_down").touch()

    @property
    def asked_to_wind_down(self) -> bool:
        return (self.folder / "wind_down").exists()

    def ask_for_ray(self) -> None:
        (self.folder / "ray").touch()

    @property
    def asked_for_ray(self) -> bool:
        return (self.folder / "ray").exists()
