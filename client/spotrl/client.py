"""A connection to the local cloud or to a stack."""

import re
import secrets
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from spotrl import inbox, specs
from spotrl.group import Group
from spotrl.packaging import sources
from spotrl.run import Run
from spotrl.targets import Local, Stack, Target
from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.storage import record_store


def connect(stack: str | None = None, *, home: str | Path | None = None) -> "Client":
    """Connects to the stack of this name, or else to the local cloud under `home`."""
    return Client(Local(home) if stack is None else Stack(stack))


def _with_remedy(problem: str) -> str:
    """The spec has passed this release's checks, so a stack that misses a key is older."""
    remedy = "this stack is too old for that key; upgrade it with `sam build && sam deploy`"
    return re.sub(r"^(?:line \d+: )?(\S+): unknown key.*", rf"\1: {remedy}", problem)


class Client:
    """Use it in a `with` block: if it hosts the local cloud, closing it ends the machines."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def submit(
        self,
        spec: specs.SpecLike,
        overrides: Mapping[str, Any] | None = None,
        *,
        detach: bool = False,
    ) -> Run | Group:
        """Starts a run, or a group for a list of seeds. If the spec is faulty, nothing is launched.

        With `detach`, the local cloud stays until they have ended, even if this client is closed.
        """
        (checked, idle), target = specs.resolve(spec, overrides), self._target
        specs.warn(idle)
        body = sources.uploaded(checked, target).model_dump_json(exclude_defaults=True)
        key = f"{keys.JOBS}{checked.name}.{secrets.token_hex(6)}.json"
        target.follow(key)
        try:
            receipt = inbox.hand_in(target, key, body.encode())
        except RefusedError as refusal:
            raise RefusedError(*map(_with_remedy, refusal.problems)) from None
        # Those with a line are about the spec itself, and have been given above.
        specs.warn(text for text in receipt.warnings if not text.startswith("line "))
        name = receipt.run or ""
        if detach:
            target.detach(receipt.runs or [name])
        return Group(target, name, receipt.runs) if receipt.runs else Run(target, name)

    def run(self, name: str) -> Run | Group:
        run = Run(self._target, name)
        try:
            run.status()
        except record_store.GroupError as error:
            return Group(self._target, name, error.group.runs)
        return run

    def runs(self) -> list[Run | Group]:
        """A group stands for its runs."""
        members = defaultdict[str, list[str]](list)
        for name in self._target.attempt(lambda bucket: list(bucket.folders(keys.RUNS))):
            match = re.fullmatch(r"(.+)\.seed\d+", name)
            members[match[1] if match else name] += [name] if match else []
        return [
            Group(self._target, name, runs) if runs else Run(self._target, name)
            for name, runs in members.items()
        ]

    def close(self) -> None:
        self._target.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
