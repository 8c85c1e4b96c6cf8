"""A connection to the local cloud or to a stack."""

import re
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from spotrl.api.group import Group
from spotrl.api.run import Run
from spotrl.api.search import Search
from spotrl.artifacts import publishing
from spotrl.backends import inbox
from spotrl.backends.targets import Local, Stack, Target
from spotrl.history import audit, clearing, run_list
from spotrl.history.clearing import Freed
from spotrl.history.run_list import Moment, Summary
from spotrl.report.comparison import Comparison
from spotrl.submit import prices, specs
from spotrl.submit.packaging import origins, sources
from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.audit import Deed
from spotrl_contract.protocol.published import Publication
from spotrl_contract.storage import record_store

_MEMBER = r"\.(seed|trial)\d+$"  # A user may name a plain run so too.


def connect(stack: str | None = None, *, home: str | Path | None = None) -> "Client":
    """Connects to the stack of this name, or else to the local cloud under `home`."""
    return Client(Local(home) if stack is None else Stack(stack))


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
        """Starts a run, a search, or a group for a list of seeds. A faulty spec launches nothing.

        With `detach`, the local cloud stays until they have ended, even if this client is closed.
        """
        (checked, idle), target = specs.resolve(spec, overrides), self._target
        specs.warn(idle)
        target.require_same_version()
        key = f"{keys.JOBS}{checked.name}.{secrets.token_hex(6)}.json"
        target.lend(key, checked.secrets)
        whole = sources.uploaded(prices.filled(checked, target), target)
        body = whole.model_dump_json(exclude_defaults=True)
        target.follow(key)
        origins.remember(key, checked)
        receipt = inbox.hand_in(target, key, body.encode())
        # Those with a line are about the spec itself, and have been given above.
        specs.warn(text for text in receipt.warnings if not text.startswith("line "))
        name = receipt.run or ""
        if detach:
            target.detach(receipt.runs or [name])
        if receipt.runs:
            return Group(target, name, receipt.runs)
        return Search(target, name) if checked.search else Run(target, name)

    def run(self, name: str) -> Run | Group:
        run = Run(self._target, name)
        try:
            return Search(self._target, name) if run.status().search else run
        except record_store.GroupError as error:
            return Group(self._target, name, error.group.runs)

    def runs(self) -> list[Run | Group]:
        """A group or a search stands for its runs."""
        names = self._target.read(lambda bucket: list(bucket.folders(keys.RUNS)))
        prefixes = {name.rpartition(".")[0] for name in names if re.search(_MEMBER, name)}
        parents, members = dict[str, Run | Group](), set[str]()
        for name in prefixes.intersection(names):
            with suppress(record_store.DamagedError, RefusedError):  # Its runs are listed singly.
                parents[name] = self.run(name)
        for parent in parents.values():
            if isinstance(parent, Group):
                members.update(run.name for run in parent.runs)
            elif isinstance(parent, Search):
                members.update(parent.status().trial_runs)
        return [parents.get(name, Run(self._target, name)) for name in names if name not in members]

    def summaries(
        self,
        *,
        since: Moment | None = None,
        state: str | Iterable[str] = (),
        tag: str | Iterable[str] = (),
        sort: str = "created",
    ) -> list[Summary]:
        """A row for each run or group that is in any such `state`, and has every such `tag`."""
        return run_list.select(self._target, since, state, tag, sort)

    def compare(self, *names: str, by: str = "episode_return") -> Comparison:
        materials = {
            name: [material for run in self._runs_of(name) for material in run._compared()]
            for name in names
        }
        rows = list(map(self._summary, materials))
        return Comparison(rows, materials, isinstance(self._target, Local), by)

    def delete(
        self,
        *names: str,
        older_than: Moment | None = None,
        state: str | Iterable[str] = (),
        unused: bool = False,
        dry_run: bool = False,
    ) -> Freed:
        """Removes the runs that are named, or else those that are so old and in such a state."""
        states = run_list.states(state)
        by_rule = older_than is not None or bool(states)
        if names and by_rule:
            raise RefusedError("name runs, or give --older-than or --state, but not both")
        if not (names or by_rule or unused):
            raise RefusedError("name a run, or give --older-than, --state or --unused")
        everything = self.summaries() if by_rule or unused else []
        if by_rule:
            to_delete = clearing.old_or_in_state(everything, older_than, states)
        else:
            to_delete = [self._summary(name) for name in dict.fromkeys(names)]
        self._target.read(lambda bucket: clearing.require_deletable(to_delete, bucket))
        gone = {summary.name for summary in to_delete}
        staying = [other for other in everything if other.name not in gone] if unused else None
        freed = self._target.read(lambda bucket: clearing.measure(bucket, to_delete, staying))
        if not dry_run:
            for name in freed.runs:
                self.run(name).delete()
            if unused:
                inbox.ask(self._target, keys.UNUSED, "delete")
        return freed

    def restore(self, name: str) -> Run | Group:
        """Brings back a run, group or search, within the stack's KeepDeletedDays."""
        inbox.ask(self._target, name, "restore")
        return self.run(name)

    def published(self) -> list[Publication]:
        return self._target.read(publishing.read_all)

    def unpublish(self, name: str) -> None:
        """Takes a name away, with every model that it has had."""
        if not (found := self._target.read(lambda bucket: publishing.find(bucket, name))):
            raise RefusedError(f"nothing is published as {name}")
        publishing.ask(self._target, found.run, "unpublish", name=name)

    def audit(self, name: str | None = None) -> list[Deed]:
        """What was done to the runs of this name, or to all, and by whom. Oldest first."""
        return self._target.read(lambda bucket: audit.read(bucket, name, self._target.readers))

    def _summary(self, name: str) -> Summary:
        return Summary.of(name, [run.status() for run in self._runs_of(name)])

    def _runs_of(self, name: str) -> list[Run]:
        return found.runs if isinstance(found := self.run(name), Group) else [found]

    def close(self) -> None:
        self._target.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
