"""One run, as its user sees and steers it."""

import json
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from spotrl import inbox, specs
from spotrl.targets import Local, Target
from spotrl_contract import folders, keys, metrics, records
from spotrl_contract.document import Document
from spotrl_contract.files import RefusedError, SpotrlError
from spotrl_contract.record import Event, Record


class Run:
    def __init__(self, target: Target, name: str) -> None:
        self.name, self._target, self._keys = name, target, keys.RunKeys(name)
        self._curve = metrics.Reader(name)

    def __repr__(self) -> str:
        return f"Run({self.name!r})"

    def status(self) -> Record:
        """The content of `status.json`."""
        found = self._target.attempt(lambda bucket: records.load(bucket, self.name))
        if found is None:
            raise RefusedError(f"there is no run {self.name}; see `spotrl list{self._target.flag}`")
        return found[0]

    def metrics(self) -> list[dict[str, Any]]:
        """One line for each iteration. Those lost to an interruption are left out."""
        return self._target.attempt(self._curve.read)

    def events(self, after: int = 0) -> list[Event]:
        record = self.status()
        return self._target.attempt(lambda bucket: records.events(bucket, record, after))

    def watch(self) -> Iterator[Record]:
        """Yields the status again and again, until the run has ended."""
        self._target.follow(self.status().upload_key)
        while True:
            yield (record := self.status())
            if record.ended:
                return
            time.sleep(0.5 if isinstance(self._target, Local) else 3)

    def wait(self, until: Callable[[Record], object] = lambda status: status.ended) -> Record:
        """The first status for which `until` holds, or the last one."""
        return next(status for status in self.watch() if status.ended or until(status))

    def stop(self) -> None:
        """The head saves a checkpoint first."""
        self._ask("stop", {})

    def resume(
        self, checkpoint: str | None = None, overrides: Mapping[str, Any] | None = None
    ) -> None:
        """`overrides` may change `stop`, `limits`, `primary` and `secondary`."""
        spec = Document(self.status().spec.model_dump(mode="json"))
        for key, value in (overrides or {}).items():
            specs.override(spec, key, value)
        changed = {key.partition(".")[0] for key in overrides or {}}
        self._ask("resume", {"checkpoint": checkpoint} | {key: spec.value[key] for key in changed})

    def export(self, checkpoint: str | None = None) -> None:
        self._ask("export", {"checkpoint": checkpoint})

    def interrupt(self, role: str, after_checkpoints: int = 0) -> None:
        """Local only: kills a `primary` or `secondary` machine, without warning."""
        if not isinstance(self._target, Local):
            raise RefusedError("only machines of the local cloud can be interrupted")
        self._target.control("Interrupt", run=self.name, role=role, after=after_checkpoints)

    def fetch(self, out: str | Path) -> Path:
        """Writes the status, the metrics and, if there is one, the model into a folder."""
        record, folder = self.status(), Path(out)
        if (folder / "model").exists() and not (folder / "model" / keys.MODEL_MANIFEST).exists():
            raise SpotrlError(f"{folder / 'model'} is not from spotrl; choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
            model = Path(scratch) / "model"
            if record.model:
                manifest = record.model.prefix + keys.MODEL_MANIFEST
                self._target.attempt(lambda bucket: folders.fetch(bucket, manifest, model))
            # An earlier run's model must not pass for this one's.
            shutil.rmtree(folder / "model", ignore_errors=True)
            if record.model:
                model.rename(folder / "model")
        (folder / "status.json").write_bytes(record.to_bytes())
        (folder / "metrics.jsonl").write_text("".join(json.dumps(m) + "\n" for m in self.metrics()))
        return folder

    def _ask(self, kind: keys.RequestKind, request: dict[str, Any]) -> None:
        self._target.follow(self.status().upload_key)
        body = json.dumps(request | {"id": secrets.token_hex(8)}, default=str).encode()
        inbox.hand_in(self._target, self._keys.request(kind), body)
