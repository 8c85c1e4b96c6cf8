"""What the status, the events and the notifications say is true, and nothing is left out."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import timedelta

from simulator.promises.capacity import holder, is_training
from simulator.promises.check import RETRY_S, SOON_S, Check, Facts, Lapse, require
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import PRIMARY, Event, Record

_TOLD = ("end", "warning", "fallback")
_PHASES = {
    "queued": "waiting", "paused": "waiting", "training": "training",
    "exporting": "finishing", "stopping": "finishing",
    "succeeded": "ended", "failed": "ended", "stopped": "ended",
}  # fmt: skip


class Status(Check):
    def __init__(self, world: Facts) -> None:
        super().__init__(world)
        self._events: dict[str, list[Event]] = defaultdict(list)
        self._noted = Counter[str]()

    def record_changed(self, before: Record, record: Record, events: list[Event]) -> None:
        self._events[record.id] += events
        told = [e for e in events if e.kind in _TOLD and not (record.trial and e.kind == "end")]
        lines = [f"{record.name}: {event.text}" for event in told]
        self._noted.update(lines)
        first = before.events[-1].number + 1
        require([e.number for e in events] == list(range(first, first + len(events))), "5: a gap")
        require(record.revision == before.revision + 1, "1: a record was overwritten unread")
        require(len(record.events) < 160, "5: the record grows without bound")
        kinds = Counter(event.kind for event in events)
        just_ended, restarted = record.ended > before.ended, record.generation > before.generation
        require(kinds["end"] == just_ended or restarted, "5: an ending and its event")
        require(kinds["epoch"] == record.epoch - before.epoch, "5: an epoch and its event")
        require(kinds["phase"] == (record.phase != before.phase), "5: a phase and its event")
        require(kinds["warning"] == len(record.warnings.keys() - before.warnings), "5: a warning")
        lost = record.interruptions - before.interruptions
        require(0 <= lost - kinds["interruption"] <= kinds["failure"], "5: lost")
        self._check_news(before, record, [event.text for event in events])
        self._check_state(before, record)
        self._check_pace(before, record)

    def _check_news(self, before: Record, record: Record, texts: list[str]) -> None:
        """What nodes have to say reaches the events."""
        crashes = record.progress.env_crashes
        whys = (f"crash {crashes}", "an earlier head's log")
        told = any(f"restarted ({crashes} so far): {why}" in text for text in texts for why in whys)
        same_run = record.generation == before.generation
        require(told == (same_run and crashes > before.progress.env_crashes), "5: a crash")
        if record.epoch > before.epoch:
            latest = record.checkpoint("latest")
            start = f"(iteration {latest.progress.iteration})" if latest else "from zero"
            require(any(text.endswith(start) for text in texts), "5: where an epoch starts")
        if any("training in epoch" in text for text in texts) and before.head:
            require("by the way" in texts and record.envs_per_runner, "5: a note")
            job, pace = before.jobs[before.head.job], record.pace
            if pace and before.pace and job.phase == "running" and self.world.spotless:
                lost_again = record.interruptions > before.interruptions
                kept = lost_again and pace.change_s == before.pace.change_s
                measured = abs(pace.change_s - self.since_s(job.since)) < 2
                require(measured or kept, "9: a change's cost")
        if record.model != before.model and record.model:
            said = f"export: published the model of checkpoint {record.model.checkpoint}"
            require(f"{said}; it scores 1.0" in texts, "5: a model is not announced")

    def _check_state(self, before: Record, record: Record) -> None:
        state, head = record.state, record.live_head
        changed = (state, record.generation) != (before.state, before.generation)
        require(changed == (record.state_since != before.state_since), "5: since when it is so")
        primary = holder(record, PRIMARY)
        has_machine = primary and primary.phase == "running"
        phase = _PHASES.get(state, state if has_machine else "waiting")
        require(record.phase == phase, f"5: a run that is {state} is said to be {record.phase}")
        leads = is_training(record) and bool(head and head.ready)
        require((state == "training") == leads, f"5: it is said to be {state}")
        require((state == "paused") == bool(record.pause), "5: a pause is not shown")
        require((state == "exporting") == bool(record.export and record.admitted_at), "5: export")
        if state == "recovering":
            require(
                record.epoch or before.pause or before.state == state, "5: it recovers from nothing"
            )
        if state == "starting":
            require(before.state in ("queued", "starting") or before.ended, "5: it starts again")
        ending = record.export_ending or record.training_ending
        require(record.reason == (ending and ending.reason), "5: the reason is not the ending's")
        if record.ended:
            require(ending and ending.state == state, "5: the state is not the ending's")
            require(not record.waiting and not record.warnings, "5: an ended run waits or warns")
            if not before.ended:
                created = [job for job in record.jobs.values() if job.phase != "planned"]
                require(not created, "3: it is said to have ended, with a job still there")
        for wait in record.waiting:
            require(self.since_s(wait.since) >= -1, f"5: the wait for {wait.what} is to come")
            require(self.since_s(wait.until) > -31 * 86400, f"5: {wait.what} has no deadline")
        if state == "stopping":
            asked_at = max(
                j.stop_sent_at or j.released_at or record.state_since for j in record.jobs.values()
            )
            untils = [wait.until for wait in record.waiting]
            require(untils == [asked_at + timedelta(minutes=5)], "5: stopping")
        for name in record.slots:
            job = holder(record, name)
            unmanned = not record.slots[name].given_up and not (job and job.phase == "running")
            market = "a spot" if job and job.spot else "an on-demand"
            what = f"{market} {job.instance_type} for " if job else ""
            shown = any(wait.what.startswith(what + name) for wait in record.waiting)
            require(shown or not unmanned or state == "stopping", f"5: {name} waits unseen")

    def _check_pace(self, before: Record, record: Record) -> None:
        pace, deadline, stop = record.pace, record.spec.deadline, record.spec.stop
        require(record.training_ending or bool(pace) == bool(deadline), "9: a deadline is ignored")
        if not (pace and deadline and stop and stop.iterations) or record.training_ending:
            return
        if not before.pace or record.generation > before.generation:
            start = (before if record.generation == before.generation else record).state_since
            require(pace.due_at == start + deadline.within, "9: it is due at the wrong time")
        late = self.since_s(pace.due_at) + (pace.left_s or 0)
        if abs(late) > (2 if self.world.spotless else 100):
            require(("deadline" in record.warnings) == (late > 0), "5: a warning of lateness")
        if record.state != "training" or pace.left_s is None or not self.world.spotless:
            return
        if not any(boot.at_fault for boot in self.machines.ever_of_run(record)):
            left_s = (
                stop.iterations - record.progress.iteration
            ) * self.machines.script.iteration_s
            is_near = 0.65 * left_s - 10 <= pace.left_s <= 1.55 * left_s + 10
            require(is_near, "9: the work left is misjudged")

    def lapses(self, record: Record) -> Iterator[Lapse]:
        for wait in record.waiting:
            if self.since_s(wait.until) > 0:
                yield f"5: the wait for {wait.what} is past its deadline {wait.until}", RETRY_S
        if record.pace and record.pace.left_s is None and record.state == "training":
            head = record.head and self.machines.boot(record.head)
            if head and head.healthy:
                yield f"9: the work left is not known in epoch {record.epoch}", 300 + 2 * SOON_S

    def finished(self, record: Record) -> None:
        events, items = self._events[record.id], self.world.s3.items
        history = [items[key].body for key in self.world.s3.keys(keys.RunKeys(record.name).history)]
        kept = {e["number"] for body in history for e in json.loads(body)["events"]}
        kept |= {event.number for event in record.events}
        require(kept >= {event.number for event in events}, "5: an event is lost")
        told = Counter(line for message in self.world.notifications for line in message.split("\n"))
        for line, times in self._noted.items():
            require(told[line] >= times, f"13: nobody was told that {line}")
            require(told[line] <= times or not self.world.spotless, f"13: told again that {line}")
        self._check_jobs(record, events)

    def _check_jobs(self, record: Record, events: list[Event]) -> None:
        made = {name: job for name, job in self.world.sagemaker.jobs.items() if record.id in name}
        kinds = Counter((event.job, event.kind) for event in events)
        for name, job in made.items():
            require(kinds[name, "job_end"] == 1, f"5: the end of {name} is not told once")
            require(kinds[name, "release"] <= 1, f"5: {name} was released twice")
            steps = [step["Status"] for step in job["SecondaryStatusTransitions"]]
            require(kinds[name, "interruption"] >= steps.count("Interrupted"), "5: an interruption")
            boots = self.machines.ever_of_job[name]
            if self.world.spotless and not any(boot.zombie for boot in boots):
                require(kinds[name, "machine"] <= steps.count("Downloading"), "5: one machine more")
                caused = self.world.reclaimed.count(name) + (name in self.world.stopped_outside)
                require(kinds[name, "interruption"] <= caused, "5: an interruption is made up")
        machines = sum(job["ResourceConfig"]["InstanceCount"] for job in made.values())
        for field, reported in (
            ("machine_s", "TrainingTimeInSeconds"),
            ("billable_s", "BillableTimeInSeconds"),
        ):
            true_s: Counter[tuple[str, bool]] = Counter()
            for job in made.values():
                size = job["ResourceConfig"]
                market = size["InstanceType"], job["EnableManagedSpotTraining"]
                true_s[market] += job.get(reported, 0) * size["InstanceCount"]
            shown = {(u.instance_type, u.spot): getattr(u, field) for u in record.usage}
            for market in true_s.keys() | shown.keys():
                error_s = shown.get(market, 0) - true_s[market]
                is_near = -2 * len(made) <= error_s <= 250 * machines
                require(is_near, f"5: {field} is off by {error_s}")
