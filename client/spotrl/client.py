"""A connection to the local cloud or to a stack."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from spotrl import inbox, sources, specs
from spotrl.run import Run
from spotrl.targets import Local, Stack, Target
from spotrl_contract import keys


def connect(stack: str | None = None, *, home: str | Path | None = None) -> "Client":
    """Connects to the stack of this name, or else to the local cloud under `home`."""
    return Client(Local(home) if stack is None else Stack(stack))


class Client:
    """Use it in a `with` block: if it hosts the local cloud, closing it ends the machines."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def submit(self, spec: specs.SpecLike, overrides: Mapping[str, Any] | None = None) -> Run:
        """Starts a new run. Raises RefusedError, and launches nothing, if the spec is faulty."""
        checked, target = specs.validate(spec, overrides), self._target
        uploaded = target.attempt(lambda b: [sources.upload(b, each) for each in checked.source])
        body = checked.model_copy(update={"source": uploaded}).model_dump_json(
            exclude_defaults=True
        )
        key = f"{keys.JOBS}{checked.name}.{secrets.token_hex(6)}.json"
        target.follow(key)
        return Run(target, inbox.hand_in(target, key, body.encode()).run or "")

    def run(self, name: str) -> Run:
        run = Run(self._target, name)
        run.status()
        return run

    def runs(self) -> list[Run]:
        names = self._target.attempt(lambda bucket: list(bucket.folders(keys.RUNS)))
        return [Run(self._target, name) for name in names]

    def close(self) -> None:
        self._target.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
