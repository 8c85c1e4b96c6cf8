"""Whatever a user hands in is answered, and takes effect once."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from simulator.promises.check import SOON_S, Check, Facts, Lapse, order_taken, require
from simulator.s3 import Item
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Event, Record
from spotrl_contract.storage.bucket import Stored


class Requests(Check):
    def __init__(self, world: Facts) -> None:
        super().__init__(world)
        self._inbox: dict[str, Item] = {}
        self._asked: dict[tuple[str, str], dict[str, Any]] = {}  # By key and stamp.
        self._uploaded_at: dict[tuple[str, str], float] = {}  # By receipt and digest.
        self._answered: dict[str, str] = {}

    def object_changed(self, key: str, item: Item | None) -> None:
        if item and key.startswith(keys.RECEIPTS):
            answers, before = json.loads(item.body)["upload"], self._answered.get(key, "")
            self._answered[key] = answers
            is_stale = self._uploaded_at[key, answers] < self._uploaded_at.get((key, before), 0)
            require(not is_stale, f"12: {key} answers an earlier upload than it did")
        if not key.startswith((keys.JOBS, keys.REQUESTS)):
            return
        if item:
            self._inbox[key] = item
            digest = hashlib.sha256(item.body).hexdigest()
            self._uploaded_at[keys.receipt(key), digest] = self.world.clock.seconds
            stamp = Stored(key, item.etag, len(item.body), item.at, item.body).stamp
            self._asked[key, stamp] = json.loads(item.body or "{}")
            return
        receipt = self.world.s3.items.get(keys.receipt(key))
        digest = hashlib.sha256(self._inbox.pop(key).body).hexdigest()
        answered = receipt and (digest.encode() in receipt.body or not self.world.spotless)
        require(answered, f"12: {key} was removed unanswered")

    def record_changed(self, before: Record, record: Record, events: list[Event]) -> None:
        answers = {kind: a for kind, a in record.answers.items() if before.answers.get(kind) != a}
        accepted = {kind for kind, answer in answers.items() if not answer.errors}
        again = [kind for kind in answers if kind in before.answers]
        twice = [kind for kind in again if before.answers[kind].request == answers[kind].request]
        require(not twice, "12: a request was answered twice")
        refusals = sum(event.text.startswith("refused to") for event in events)
        require(refusals == len(answers) - len(accepted), "12: a refusal and its event")
        restarts = len(accepted - {"stop"})
        if order_taken(before, record) and before.ended:  # It may find its rung reached already.
            restarts = max(restarts, min(record.generation - before.generation, 1))
        require(record.generation == before.generation + restarts, "12: a generation unasked")
        require(before.ended or not restarts, "12: a run that had not ended was started again")
        require(record.ended >= before.ended or restarts, "12: an ended run came back by itself")
        if "stop" in answers:
            halted = record.training_ending and not record.export
            require("stop" in accepted and (halted or restarts), "12: a stop had no effect")
        for kind in answers.keys() - {"stop"}:
            asked = self._asked[f"{keys.REQUESTS}{record.name}/{kind}", answers[kind].request]
            if kind in accepted:
                self._check_accepted(before, record, kind, asked, stopped="stop" in answers)
            elif len(answers) == 1 and "cancelled" not in answers[kind].errors[0]:
                require(not self._is_possible(before, kind, asked), f"12: a {kind} was refused")
                require(before.ended or not before.training_ending, f"12: a {kind} did not wait")
        if not record.ended:
            marker = keys.RunKeys(record.name).marker(record.generation)
            require(marker in self.world.s3.items, "12: no sweep will visit a run that goes on")

    def _check_accepted(
        self, before: Record, record: Record, kind: str, asked: dict[str, Any], stopped: bool
    ) -> None:
        require(self._is_possible(before, kind, asked), f"12: an impossible {kind} was accepted")
        if kind == "export":
            choice = asked.get("checkpoint") or record.spec.exported
            ordered = record.export and record.export.choice == choice and not record.export_ending
            require(ordered or stopped, "12: an export was not ordered as asked")
            return
        chosen = before.checkpoint(asked.get("checkpoint") or "latest")
        require(record.latest == (chosen and chosen.id), "8: a resume is not from where it asks")
        require(not chosen or record.progress == chosen.progress, "5: a resume's progress")
        require(stopped or not (record.training_ending or record.export_ending), "12: no resume")
        if "stop" in asked:
            raised = record.spec.stop and record.spec.stop.iterations == asked["stop"]["iterations"]
            require(raised, "12: a resume's changes had no effect")

    def _is_possible(self, record: Record, kind: str, asked: dict[str, Any]) -> bool:
        checkpoint = record.checkpoint(asked.get("checkpoint") or "latest")
        if not record.ended or (not checkpoint and (kind == "export" or asked.get("checkpoint"))):
            return False
        if record.trial and kind == "resume":
            return False
        assert record.spec.stop
        stop = record.spec.stop.model_copy(update=asked.get("stop", {}))
        used = record.instance_hours(self.world.clock.now())
        spent = used >= (record.spec.limits.instance_hours or 1e9)
        done = checkpoint and checkpoint.progress.rule_met(stop)
        return kind == "export" or not (spent or done)

    def lapses(self, record: Record) -> Iterator[Lapse]:
        waits = record.training_ending and not record.ended
        for key, item in self._inbox.items():
            if keys.run_of(key) == record.name and (key.endswith("stop") or not waits):
                yield (f"12: {key} of {item.at} is not answered", self.prompt_s)
        free = len(self.world.s3.keys(keys.ACTIVE)) <= self.world.most_runs
        if record.state == "queued" and free:
            yield "12: it is queued, with a place free", 70 if self.world.spotless else SOON_S
