"""Which checkpoint a resume, a prune and an export must choose, and that no work is dropped."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from simulator.promises.check import SOON_S, Check, Facts, Lapse, require
from simulator.s3 import Item
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Checkpoint, Event, Record


def _best(among: list[Checkpoint]) -> str | None:
    """Of equal scores, the one that has trained longest."""
    scored = [c for c in among if c.score is not None]
    return max(scored, key=lambda c: (c.score, c.id)).id if scored else None


def _task(record: Record) -> object:
    spec = record.spec
    image = record.images.get("cpu")
    return spec.env, spec.env_config, spec.source, spec.environment, spec.evaluation, image


def _found_corrupt(events: list[Event]) -> set[str]:
    return set(re.findall(r"checkpoint (\S+) is corrupt", " ".join(e.text for e in events)))


class Checkpoints(Check):
    def __init__(self, world: Facts) -> None:
        super().__init__(world)
        # By run and checkpoint: itself, and all that were ever listed before it on its branch.
        self._ancestry: dict[tuple[str, str | None], frozenset[str]] = defaultdict(frozenset)
        self._of_another_task: dict[str, set[str]] = defaultdict(set)  # By run.
        self._trained: dict[str, tuple[object, set[str]]] = {}  # Its last task, and those then.

    def object_changed(self, key: str, item: Item | None) -> None:
        if item is None and "/checkpoints/" in key:
            record = self.world.records.get(keys.run_of(key))
            listed = record and record.checkpoint(key.split("/")[3])
            require(not listed, f"2: {key} was deleted while in the record")

    def record_changed(self, before: Record, record: Record, events: list[Event]) -> None:
        self._check_pointers(record)
        if record.model and record.model != before.model:
            self._check_model(before, record)
        excused = record.export_ending or record.trial
        require(record.model or record.state != "succeeded" or excused, "7: no model")
        corrupt = _found_corrupt(events)
        if (record.latest or "") < (before.latest or "") and record.generation == before.generation:
            explained = before.latest in corrupt
            require(explained, "2: latest went back, and the record does not say why")
        branch = self._branch(before, record)
        if record.epoch > before.epoch and record.head:
            newest_first = [c.id for c in reversed(branch)]
            expected = record.head.resume_from[: len(newest_first)]
            require(expected == newest_first, "8: a head is not resumed from the newest")
        require(record.latest == (branch[-1].id if branch else None), "8: latest is not newest")
        committed = record.checkpoints_committed > before.checkpoints_committed
        if committed or record.state == "training":
            self._trained[record.id] = _task(before), self._of_another_task[record.id]
        task, outdated = self._trained.setdefault(record.id, (_task(before), set()))
        if record.version != before.version:  # An upgrade's image is no other task.
            before = before.model_copy(update={"images": record.images})
        if _task(record) != _task(before):
            if _task(record) != task:
                outdated = outdated | {checkpoint.id for checkpoint in before.checkpoints}
            self._of_another_task[record.id] = outdated
        rivals = self._rivals(record, branch)
        require(record.best == _best(rivals), "8: best is not the best of the current branch")
        self._check_pruning(before, record, corrupt)

    def _rivals(self, record: Record, branch: list[Checkpoint]) -> list[Checkpoint]:
        return [c for c in branch if c.id not in self._of_another_task[record.id]]

    def _branch(self, before: Record, record: Record) -> list[Checkpoint]:
        """The listed checkpoints that `latest` descends from, oldest first."""
        ancestry = self._ancestry[record.id, before.latest]
        for checkpoint in record.checkpoints:
            if (record.id, checkpoint.id) not in self._ancestry:
                ancestry = self._ancestry[record.id, checkpoint.id] = ancestry | {checkpoint.id}
        if record.generation > before.generation:
            ancestry = self._ancestry[record.id, record.latest]
        return [checkpoint for checkpoint in record.checkpoints if checkpoint.id in ancestry]

    def _check_pruning(self, before: Record, record: Record, corrupt: set[str]) -> None:
        keep, ancestry = record.spec.checkpoint.keep, self._ancestry[record.id, record.latest]
        both = {c.id: c for c in [*before.checkpoints, *record.checkpoints]}
        everything = [c for _, c in sorted(both.items()) if c.id not in corrupt]
        branch = [c for c in everything if c.id in ancestry]
        needed = {_best(self._rivals(record, branch)), _best(everything)}
        needed.add(record.export.checkpoint if record.export else None)
        needed.add(_best(self._rivals(record, everything)))
        needed |= {record.undo.latest, record.undo.best} if record.undo else set()
        needed |= {c.id for c in everything[-keep:] + branch[-keep:]}
        if record.live_head and not record.live_head.ready:
            needed |= set(record.live_head.resume_from) - corrupt
        listed = {checkpoint.id for checkpoint in record.checkpoints}
        began_at = record.created_at.timestamp()
        hours = {c.at.timestamp() // 3600: c.id for c in reversed(everything)}
        milestones = {first for hour, first in hours.items() if hour != began_at // 3600}
        needed |= set(sorted(milestones)[-24:])
        require(needed - {None} <= listed, "8: a prune took a checkpoint that it must keep")
        require(listed <= needed | milestones, "8: a prune left a checkpoint that nothing needs")

    def _check_pointers(self, record: Record) -> None:
        if record.latest:
            folder = keys.RunKeys(record.name).checkpoint(record.latest)
            require(self._whole(folder, keys.CHECKPOINT_MANIFEST), f"2: {folder} is not whole")
        for name in (record.latest, record.best, record.export and record.export.checkpoint):
            require(not name or record.checkpoint(name), f"2: {name} is not among the checkpoints")
        if order := record.export:
            named = {"best": record.best or record.latest, "latest": record.latest}
            right = named.get(order.choice, order.choice)
            require(order.checkpoint == right, f"8: the export is not of {order.choice}")

    def _check_model(self, before: Record, record: Record) -> None:
        assert record.model
        require(self._whole(record.model.prefix, keys.MODEL_MANIFEST), "7: no whole model")
        made_from = self.world.s3.items[record.model.prefix + "model.onnx"].body.decode()
        ordered = before.export and before.export.checkpoint
        require(made_from == record.model.checkpoint == ordered, "7: another checkpoint's model")

    def _whole(self, folder: str, manifest: str) -> bool:
        items = self.world.s3.items
        item = items.get(folder + manifest)
        return item is not None and all(folder + f in items for f in json.loads(item.body)["files"])


class Saving(Check):
    """Whatever a head has saved in its epoch is committed, and what is pruned is deleted."""

    def __init__(self, world: Facts) -> None:
        super().__init__(world)
        self._scores: dict[str, dict[str, float | None]] = defaultdict(dict)  # By run and id.
        self._saved_at_s: dict[tuple[str, str], float] = {}
        self._corrupt: dict[str, set[str]] = defaultdict(set)

    def object_changed(self, key: str, item: Item | None) -> None:
        record = key.startswith(keys.RUNS) and self.world.records.get(keys.run_of(key))
        if not record or record.deleting:
            return
        kind, _, name = key.removeprefix(keys.RunKeys(record.name).root).partition("/")
        if kind == "checkpoints" and item is None:
            require(name[:15] <= record.high_water, f"2: {key} was deleted before its turn")
        elif item and name.endswith(keys.CHECKPOINT_MANIFEST):
            manifest = json.loads(item.body)
            writer = manifest.get("run_id") or record.id
            self._scores[writer][name[:15]] = manifest["score"]
            self._saved_at_s[writer, name[:15]] = self.world.clock.seconds
        elif kind == "replay" and item is None:
            latest = record.checkpoint("latest")
            if latest and latest.replay_from and not record.forks and not self._corrupt[record.id]:
                require(name < latest.replay_from, "8: a segment of latest's buffer was deleted")

    def record_changed(self, before: Record, record: Record, events: list[Event]) -> None:
        self._corrupt[record.id] |= (corrupt := _found_corrupt(events))
        for name in corrupt:
            require((record.name, name) in self.world.corrupted, f"2: {name} is not corrupt")
        after, newest = before.high_water, record.latest or ""
        fresh = {n: score for n, score in self._scores[record.id].items() if after < n <= newest}
        counted = record.checkpoints_committed - before.checkpoints_committed
        require(corrupt or counted == len(fresh), "2: a whole checkpoint was passed over")
        if record.high_water > max(after, newest) and self.world.spotless:
            refused = [n for n in self._scores[record.id] if max(after, newest) < n]
            due_s = self.world.clock.seconds - 2
            old = [n for n in refused if self._saved_at_s[record.id, n] < due_s]
            require(not old or corrupt, f"2: {old} came in time, and was not committed")
        best, scores = record.checkpoint(record.best), list(filter(None, fresh.values()))
        if scores and not corrupt:
            require(best and (best.score or 0) >= max(scores), "8: a better checkpoint was dropped")
        if newest > after:
            require(int(newest[:6]) == before.epoch, "1: a checkpoint of another epoch was taken")

    def lapses(self, record: Record) -> Iterator[Lapse]:
        for name in self._scores[record.id]:
            if name > record.high_water:
                yield f"2: {name} is whole, and has not been committed", self.prompt_s
        if record.state == "training":
            run_keys = keys.RunKeys(record.name)
            for folder in {key.split("/")[3] for key in self.world.s3.keys(run_keys.checkpoints)}:
                if folder < (record.latest or "") and not record.checkpoint(folder):
                    yield f"8: {folder} is pruned, and has not been deleted", SOON_S
            needed = min((c.replay_from or "" for c in record.checkpoints[-3:]), default="")
            plain = self.world.spotless and record.generation == 1 and record.epoch == 1
            segments = self.world.s3.keys(run_keys.replay)
            if plain and segments and segments[0] < run_keys.replay + needed:
                yield f"8: {segments[0]} is not needed, and has not been deleted", 60
