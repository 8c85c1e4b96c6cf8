"""A run ends, and a retry is used up, only for a reason that is true. Limits are kept."""

from collections import Counter
from collections.abc import Iterator

from simulator.machines import Machine
from simulator.promises.capacity import holder, is_training
from simulator.promises.check import SILENT_S, SOON_S, Check, Facts, Lapse, order_taken, require
from spotrl_contract.protocol.record import EXPORT, PRIMARY, Ending, Event, Record

_BACK_OFF_S = (0, 15, 45, 105, 225, 465)


class Endings(Check):
    def __init__(self, world: Facts) -> None:
        super().__init__(world)
        self._failures: Counter[tuple[str, int, str | None]] = Counter()

    def _boots(self, record: Record) -> list[Machine]:
        """Of this generation."""
        boots, admitted_at = self.machines.ever_of_run(record), record.admitted_at
        return [boot for boot in boots if admitted_at and boot.started_at > admitted_at]

    def record_changed(self, before: Record, record: Record, events: list[Event]) -> None:
        for event in events:
            if event.kind == "failure":
                self._check_failure(before, record, event)
        for name, slot in record.slots.items():
            most = self._failures[record.id, record.generation, name]
            require(slot.failures <= most, "10: a retry was used up with no failure")
            spent = slot.failures > record.spec.limits.retries
            require(slot.given_up or not spent, "10: it goes on past limits.retries")
            if "limits.retries" in (slot.given_up or ""):
                require(most > record.spec.limits.retries, f"10: {name} was given up too soon")
            job, earlier = holder(record, name), before.slots.get(name)
            proven = job and job.ready_at and self.since_s(job.ready_at) > 600
            if name.startswith("secondary") and earlier and earlier.failures and job:
                require(slot.failures or proven, f"10: {name} is forgiven before it has worked")
        self._check_progress_counts(before, record, events)
        if record.epoch > before.epoch and before.head:
            finished = [b for b in self._boots(record) if b.said == "finished" and not b.zombie]
            require(not finished, "1: a run that had finished was given another epoch")
        if (ending := record.training_ending) and not before.training_ending:
            require(self._is_true(ending, before, record, PRIMARY), f"10: not so: {ending}")
        elif record.generation == before.generation:
            require(record.training_ending == before.training_ending, "10: an ending changed")
        if (ending := record.export_ending) and ending != before.export_ending:
            require(self._is_true(ending, before, record, EXPORT), f"10: not so: {ending}")

    def _check_failure(self, before: Record, record: Record, event: Event) -> None:
        assert event.job
        assert event.slot
        self._failures[record.id, record.generation, event.slot] += 1
        boots = self.machines.ever_of_job.get(event.job, [])
        made = self.world.sagemaker.jobs.get(event.job, {})
        lost = made.get("FailureReason", "")
        timed_out = "Exceeded" in made.get("SecondaryStatus", "")
        require(timed_out or "ran out of time" not in event.text, f"10: not so: {event.text}")
        at_fault = any(boot.at_fault for boot in boots) or lost.startswith("InternalServerError")
        on_demand = not before.jobs[event.job].spot
        excused = (
            not self.world.spotless
            or (on_demand and event.job in self.world.reclaimed)
            or event.job in self.world.stopped_outside
        )
        require(at_fault or excused, f"10: {event.job} did not fail, but: {event.text}")
        earlier, slot = before.slots.get(event.slot), record.slots.get(event.slot)
        if slot and earlier and before.jobs[event.job].role == "current":
            require(slot.failures, "10: a failure was not counted")
            pause_s = ((slot.not_before or event.at) - event.at).total_seconds()
            require(pause_s == (*_BACK_OFF_S, *[900] * 20)[slot.failures - 1], "10: the back-off")

    def _check_progress_counts(self, before: Record, record: Record, events: list[Event]) -> None:
        earlier, slot = before.slots.get(PRIMARY), record.slots.get(PRIMARY)
        if not (earlier and slot) or any(e.kind in ("failure", "checkpoint") for e in events):
            return
        latests = before.checkpoint("latest"), record.checkpoint("latest")
        was, now = (latest.progress.iteration if latest else 0 for latest in latests)
        expected = 0 if now > was else earlier.failures
        require(slot.failures == expected, "10: retries are counted from the last progress")

    def _is_true(self, ending: Ending, before: Record, record: Record, slot: str) -> bool:
        spec, reason, boots = record.spec, ending.reason, self._boots(record)
        latest = record.checkpoint("latest")
        admitted_s = self.since_s(record.admitted_at or record.created_at)
        if ending.state == "succeeded":
            corrupted = any(run == record.name for run, _ in self.world.corrupted)
            unsaved = corrupted or any(not boot.work.script.can_checkpoint for boot in boots)
            complete = unsaved or bool(latest and latest.progress.rule_met(spec.stop))
            ordered = bool(record.export and record.export.choice == spec.exported)
            stopped = record.export_ending is not None
            exports = ordered or stopped or bool(record.trial)
            return any(b.said == "finished" for b in boots) and complete and exports
        failures = max((n for key, n in self._failures.items() if key[0] == record.id), default=0)
        causes = {
            ("stopped", "asked to stop"): record.answers.get("stop") != before.answers.get("stop"),
            ("stopped", "its search"): order_taken(before, record),
            ("stopped", "from outside"): any(record.id in j for j in self.world.stopped_outside),
            ("stopped", "instance-hours"): record.instance_hours(self.world.clock.now())
            >= (spec.limits.instance_hours or 1e9),
            ("stopped", "stack's limit"): admitted_s >= record.max_run_hours * 3600,
            ("stopped", "limits.wait"): admitted_s >= spec.limits.wait.total_seconds(),
            ("failed", "limits.wait"): self._has_waited(before, slot),
            ("failed", "limits.retries"): failures > spec.limits.retries,
            ("failed", "a bug"): any(boot.said == "user_error" for boot in boots),
            ("failed", "quota"): bool(self.world.sagemaker.conditions.quotas),
            ("failed", "corrupt"): bool(self.world.corrupted),
            ("failed", "no whole checkpoint"): record.latest is None,
        }
        return any(
            holds and ending.state == s and word in reason for (s, word), holds in causes.items()
        )

    def _has_waited(self, record: Record, name: str) -> bool:
        since = record.slots[name].empty_since if name in record.slots else None
        return since is not None and self.world.clock.now() - since >= record.spec.limits.wait

    def lapses(self, record: Record) -> Iterator[Lapse]:
        limits, now = record.spec.limits, self.world.clock.now()
        if record.admitted_at and not record.training_ending:
            if self.world.instance_s(record) > (limits.instance_hours or 1e9) * 3600 + 300:
                yield "3: it trains on past limits.instance_hours", 2 * SOON_S
            if self.since_s(record.admitted_at) > record.max_run_hours * 3600:
                yield "3: it trains on past the stack's MaxRunHours", SOON_S
        overdue = not record.pace or now > record.pace.due_at
        if is_training(record) and overdue and self._has_waited(record, PRIMARY):
            yield "5: it waits on past limits.wait", 2 * SOON_S
        for job in record.jobs.values():
            if not job.wanted:
                continue
            if job.ready_at and job.slot != PRIMARY and record.slots[job.slot].failures:
                yield f"10: {job.name} works, and its slot's failures still count", 600 + SOON_S
            for boot in self.machines.of_job.get(job.name, []):
                if boot.said in ("finished", "user_error", "system_error"):
                    # An error about an earlier epoch is excused, so only its silence tells.
                    stale = boot.ending and boot.ending.epoch not in (None, record.epoch)
                    allowed_s = self.prompt_s + (SILENT_S if stale else 0)
                    yield f"10: {job.name} said {boot.said}, to no effect", allowed_s
