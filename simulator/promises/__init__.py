"""The promises of docs/recovery.md. A broken one's message begins with its number there."""

from simulator.promises.calls import Calls
from simulator.promises.capacity import Capacity
from simulator.promises.check import BrokenPromise, Check, Facts, require
from simulator.promises.checkpoints import Checkpoints, Saving
from simulator.promises.endings import Endings
from simulator.promises.jobs import Jobs
from simulator.promises.nodes import Nodes
from simulator.promises.requests import Requests
from simulator.promises.searches import Searches
from simulator.promises.status import Status
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Record
from spotrl_contract.storage import record_store
from spotrl_contract.storage.bucket import Stored

__all__ = ["ALWAYS", "IN_STORMS", "BrokenPromise", "Promises"]

ALWAYS: tuple[type[Check], ...] = (Jobs, Checkpoints, Searches)
# These take for granted that nothing but the world's own faults and machines is at work.
IN_STORMS = (*ALWAYS, Calls, Capacity, Endings, Nodes, Requests, Saving, Status)

_LOOK_EVERY_S = 20


class Promises:
    def __init__(self, world: Facts, kinds: tuple[type[Check], ...]) -> None:
        self._world = world
        self._checks = [kind(world) for kind in kinds]
        self._lapsed_at_s: dict[tuple[str, str], float] = {}
        self._looked_at_s = 0.0
        self.seeds: list[object] = []  # Of every run that there has been.

    def _about(self, record: Record) -> list[Check]:
        return [check for check in self._checks if check.is_about(record)]

    def time_passed(self, calm: bool) -> None:
        now_s = self._world.clock.seconds
        if not calm:
            self._lapsed_at_s.clear()
        if not calm or now_s - self._looked_at_s < _LOOK_EVERY_S:
            return
        earlier, self._lapsed_at_s = self._lapsed_at_s, {}
        self._looked_at_s = now_s
        for run, record in self._world.records.items():
            lapses = (lapse for check in self._about(record) for lapse in check.lapses(record))
            for what, allowed_s in lapses:
                since_s = self._lapsed_at_s[run, what] = earlier.get((run, what), now_s)
                require(now_s - since_s <= allowed_s, f"{what} ({run}, over {allowed_s:.0f} s)")

    def object_changed(self, key: str) -> None:
        item = self._world.s3.items.get(key)
        for check in self._checks:
            check.object_changed(key, item)
        if not key.startswith(keys.RUNS) or key != keys.RunKeys(run := keys.run_of(key)).status:
            return
        if item is None:
            self._world.records.pop(run, None)
        elif b'"state_since"' in item.body:
            stored = Stored(key, item.etag, len(item.body), item.at, item.body)
            self._record_changed(record_store.parse(stored))

    def _record_changed(self, record: Record) -> None:
        before = self._world.records.get(record.name)
        self._world.records[record.name] = record
        if before is None or before.id != record.id:
            self.seeds.append(record.spec.seed)
        if before and before.id == record.id and not record.deleting:
            events = [e for e in record.events if e.number > before.events[-1].number]
            for check in self._about(record):
                check.record_changed(before, record, events)

    def sagemaker_called(self, operation: str, name: str) -> None:
        run = self._world.sagemaker.jobs[name]["Environment"]["SPOTRL_RUN"]
        if record := self._world.records.get(run):
            for check in self._checks:
                check.sagemaker_called(operation, name, record)

    def finished(self) -> None:
        for record in self._world.records.values():
            for check in self._about(record):
                check.finished(record)
