"""The next record while it is being decided, and the changes that every concern shares."""

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import (
    EXPORT,
    PRIMARY,
    Ending,
    EndState,
    Event,
    EventKind,
    Job,
    Record,
    State,
    Wait,
)
from spotrl_contract.spec.schema.instance_types import has_local_disk
from spotrl_coordinator.decide import deadlines
from spotrl_coordinator.decide.facts import Boot, Observation, newest_by_host

OF_HEAD = "head."


def head_warnings(warnings: dict[str, str]) -> dict[str, str]:
    """These alone stay once a run has ended, since they are still true."""
    return {key: text for key, text in warnings.items() if key.startswith(OF_HEAD)}


def is_secondary(slot: str) -> bool:
    return slot not in (PRIMARY, EXPORT)


def reset_back_off(job: Job) -> None:
    job.failed_calls, job.retry_at, job.obstacle = 0, None, None


class Draft:
    def __init__(self, record: Record, seen: Observation) -> None:
        # Parts that are only ever replaced, never changed in place, need no copy.
        shared = {"spec": record.spec, "events": [], "checkpoints": []}
        self.record = Record.model_validate(record.model_dump(exclude=set(shared)) | shared)
        self.record.events = list(record.events)
        self.record.checkpoints = list(record.checkpoints)
        self.fresh_events: list[Event] = []
        self.seen = seen
        self.now = seen.now
        self.waits: list[Wait] = []
        self.warnings: dict[str, str] = {}

    @property
    def training(self) -> bool:
        return self.record.admitted_at is not None and self.record.training_ending is None

    def job(self, slot: str, role: str = "current") -> Job | None:
        jobs = self.record.jobs.values()
        return next((job for job in jobs if job.slot == slot and job.role == role), None)

    def boots(self, job: Job) -> list[Boot]:
        return self.seen.boots.get(job.name, [])

    def live_boots(self, job: Job) -> dict[str, Boot]:
        """By host. A lost machine's files stay behind, and say nothing about its successor."""
        since = job.since.replace(microsecond=0)  # S3 gives whole seconds.
        return {
            host: boot
            for host, boot in newest_by_host(self.boots(job)).items()
            if job.phase == "running" and boot.seen_at >= since
            if keys.TERMINATION not in boot.written_at
        }

    def head_boot(self) -> Boot | None:
        head = self.record.head
        boots = self.seen.boots.get(head.job, []) if head else []
        return next((boot for boot in boots if head and boot.id == head.boot), None)

    def note(self, kind: EventKind, text: str, job: Job | None = None) -> None:
        events = self.record.events
        event = Event(
            number=events[-1].number + 1,
            at=max(self.now, events[-1].at),  # Functions' clocks differ a little.
            kind=kind,
            text=f"{job.slot}: {text}" if job else text,
            slot=job.slot if job else None,
            job=job.name if job else None,
        )
        events.append(event)
        self.fresh_events.append(event)

    def release(self, job: Job, why: str) -> None:
        """A released job is stopped, and never wanted again."""
        if job.wanted:
            job.role, job.released_at = "released", self.now
            reset_back_off(job)
            self.note("release", f"stopping {job.name}: {why}", job)

    def end(
        self,
        slot: str,
        state: EndState,
        reason: str,
        traceback: str | None = None,
        starved: bool = False,
    ) -> None:
        """Ends the export if `slot` is the export's, and training otherwise."""
        ending = Ending(state=state, reason=reason, traceback=traceback, starved=starved)
        if slot == EXPORT:
            self.record.export, self.record.export_ending = None, ending
        elif self.record.training_ending is None:
            self.record.training_ending, self.record.pause = ending, None

    def stop(self, reason: str) -> None:
        """Stops the export if there is one, and training otherwise."""
        self.end(EXPORT if self.record.export else PRIMARY, "stopped", reason)

    def set_state(self, state: State) -> None:
        """And the reason and traceback that go with it."""
        record = self.record
        if state != record.state:
            record.state, record.state_since = state, self.now
        ending = record.export_ending or record.training_ending
        record.reason = ending.reason if ending else None
        record.traceback = ending.traceback if ending else None

    def give_up(
        self, slot: str, reason: str, traceback: str | None = None, starved: bool = False
    ) -> None:
        """A run outlives its secondaries, but not its primary or its export."""
        if slot == EXPORT:
            reason += ". The checkpoints are kept: request the export again"
        if is_secondary(slot):
            self.record.slots[slot].given_up = reason
        else:
            self.end(slot, "failed", f"{slot}: {reason}", traceback, starved)

    def fail(self, job: Job, reason: str, traceback: str | None = None) -> None:
        """A system error: the slot gets a new job, a bounded number of times."""
        slot, was_standby = self.record.slots[job.slot], job.role == "standby"
        reason = reason.replace("raise volume_gb", _for_more_disk(job))
        self.note("failure", reason, job)
        self.release(job, "it failed")
        if was_standby:
            slot.standby_not_before = self.now + deadlines.STANDBY_RETRY
            return
        slot.failures += 1
        slot.not_before = self.now + deadlines.after_failure(slot.failures)
        if slot.failures > self.record.spec.limits.retries:
            tries = f"failure {slot.failures} with no progress in between (limits.retries)"
            self.give_up(job.slot, f"{reason}; that was {tries}", traceback)


def _for_more_disk(job: Job) -> str:
    if has_local_disk(job.instance_type):
        return f"choose a larger instance type, since the disk of {job.instance_type} is fixed"
    return "raise primary.volume_gb" if job.slot == EXPORT else "raise volume_gb"
