"""Every slot gets a machine, from the cheapest market that the spec and its deadline allow."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from simulator.promises.check import RETRY_S, SOON_S, Check, Facts, Lapse, require
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import EXPORT, PRIMARY, Event, Job, Record, Slot

_HEADLESS_S = 600
_SPOT, _ON_DEMAND = True, False  # A market is named by its jobs' `spot`.


def holder(record: Record, slot: str, role: str = "current") -> Job | None:
    return next((j for j in record.jobs.values() if (j.slot, j.role) == (slot, role)), None)


def is_training(record: Record) -> bool:
    return bool(record.admitted_at) and not record.training_ending and not record.pause


def _secondary_slots(record: Record) -> list[str]:
    groups = enumerate(record.spec.secondary)
    return [f"secondary.{n}.{host}" for n, group in groups for host in range(group.count)]


def _least(record: Record) -> int:
    return max(record.spec.secondary[0].min_count, record.spec.head_only_learns)


def _usable(record: Record, slot: str) -> list[tuple[str, bool]]:
    options, ruled_out = record.spec.group_of(slot).options, record.slots[slot].ruled_out
    return [option for n, option in enumerate(options) if n not in ruled_out]


def _kept_s(record: Record) -> float:
    """The slack that a deadline keeps for restarts."""
    assert record.pace
    assert record.spec.deadline
    share = 0.1 if record.spec.deadline.overlap else 0.2
    return share * (record.pace.left_s or 0) + record.pace.change_s


def _is_paced(record: Record, slot: str) -> bool:
    return bool(record.spec.deadline) and record.spec.group_of(slot).falls_back


class Capacity(Check):
    def __init__(self, world: Facts) -> None:
        super().__init__(world)
        self._tried: dict[tuple[str, int, str], set[tuple[str, bool]]] = defaultdict(set)

    def record_changed(self, before: Record, record: Record, events: list[Event]) -> None:
        places = Counter((job.slot, job.role) for job in record.jobs.values() if job.wanted)
        require(set(places.values()) <= {1}, "1: a slot has two jobs in one role")
        for event in events:
            job = record.jobs.get(event.job or "")
            if job and event.kind in ("launch", "fallback"):
                self._check_launch(before, record, job, event)
            elif job and event.text.endswith("capacity came in time"):
                self._check_wait(before, record, job)
            elif job and event.text.endswith("spot is back"):
                self._check_handover(record, job)
            elif job and event.text.endswith("there is time to wait for spot"):
                self._check_given_back(record, job, event)
            elif job and event.text.endswith("the primary has no machine"):
                empty_since = record.slots[PRIMARY].empty_since
                waited_s = self.since_s(empty_since) if empty_since else 0
                require(waited_s >= _HEADLESS_S or before.pause, "4: a secondary went too soon")
        for name, slot in record.slots.items():
            for option in slot.ruled_out:
                market = record.spec.group_of(name).options[option]
                require(market in self.world.sagemaker.conditions.quotas, "9: wrongly ruled out")
        if record.spec.head_only_learns and before.short_since and record.short_since:
            restarted = any("no progress for" in event.text for event in events)
            stalled = restarted or "stalled" in record.warnings
            require(not stalled, "4: a head that waits for its secondaries is taken for stalled")
        if record.pause and not before.pause:
            group = record.spec.secondary[0]
            short_s = self.since_s(before.short_since) if before.short_since else 0
            patience = group.capacity_wait * len(group.options)
            require(short_s >= patience.total_seconds(), "9: the run paused too soon")
            running = [j for j in before.jobs.values() if j.wanted and j.phase == "running"]
            require(sum(j.slot != PRIMARY for j in running) <= _least(record), "9: paused in vain")

    def _check_launch(self, before: Record, record: Record, job: Job, event: Event) -> None:
        group, option = record.spec.group_of(job.slot), (job.instance_type, job.spot)
        tried = self._tried[record.id, record.generation, job.slot]
        require(job.name not in self.world.sagemaker.jobs, f"1: the name {job.name} is taken")
        require(job.count == (group.count if job.slot == PRIMARY else 1), "9: the wrong count")
        require(job.slot not in record.slots or option in _usable(record, job.slot), "9: ruled out")
        require((event.kind == "fallback") == (group.spot and not job.spot), "9: an untold cost")
        machines = f"{job.count} {'spot' if job.spot else 'on-demand'} {job.instance_type} as "
        require(machines + job.name in event.text, f"5: not so: {event.text}")
        if not _is_paced(record, job.slot):
            preferred = group.options[: group.options.index(option)]
            require(tried >= set(preferred), f"9: {job.name} passed over a preferred option")
            require(job.spot or job.role != "standby", "9: a standby is on demand")
        elif not job.spot and (slack_s := self._slack_s(record)) is not None:
            needed_s = _kept_s(record) + 5
            no_spot = not any(spot for _, spot in _usable(record, job.slot))
            require(slack_s <= needed_s or no_spot, "9: on demand, with time to wait for spot")
        if job.slot in _secondary_slots(record) and job.slot not in before.slots:
            primary = holder(record, PRIMARY)
            require(record.pause or (primary and primary.phase == "running"), "9: a lone secondary")
        if slot := record.slots.get(job.slot):
            not_before = slot.standby_not_before if job.role == "standby" else slot.not_before
            require(event.at >= (not_before or event.at), "9: a retry came before its time")
        tried.add(option)

    def _check_wait(self, before: Record, record: Record, job: Job) -> None:
        made = self.world.sagemaker.jobs.get(job.name)
        patience_s = record.spec.group_of(job.slot).capacity_wait.total_seconds()
        waited = made and self.since_s(made["CreationTime"]) >= patience_s
        require(waited, f"4: {job.name} was given up before SageMaker had it for capacity_wait")
        relieved, successor = (holder(r, job.slot, "standby") for r in (before, record))
        if relieved and successor and relieved.name == job.name and successor.spot == job.spot:
            moved_on = successor.instance_type != job.instance_type
            require(moved_on, "9: a standby tries one type only")

    def _check_handover(self, record: Record, relieved: Job) -> None:
        successor = holder(record, relieved.slot)
        overlap = not record.spec.deadline or record.spec.deadline.overlap
        if successor and successor.phase == relieved.phase == "running" and overlap:
            booted = self.machines.ever_of_job.get(successor.name)
            require(booted, "4: a working machine was stopped for one that was not up")

    def _check_given_back(self, record: Record, on_demand: Job, event: Event) -> None:
        assert record.pace
        successor, slack_s = holder(record, on_demand.slot), self._slack_s(record) or 0
        on_spot = successor and successor.spot and successor.phase == "running"
        spare = slack_s + self.since_s(event.at) > 8 * record.pace.change_s
        require(on_spot or spare, "9: an on-demand machine was given back with no time to spare")

    def _slack_s(self, record: Record) -> float | None:
        pace, deadline = record.pace, record.spec.deadline
        if not pace or not deadline or pace.left_s is None:
            return None
        return -self.since_s(pace.due_at - deadline.reserve) - pace.left_s

    def lapses(self, record: Record) -> Iterator[Lapse]:
        for job in record.jobs.values():
            yield from self._of_job(record, job)
        slots = [EXPORT] if record.export and record.admitted_at else []
        if is_training(record):
            primary = holder(record, PRIMARY)
            has_machine = primary and self.world.is_billing(primary.name)
            slots = [PRIMARY, *(_secondary_slots(record) if has_machine else [])]
            for job in record.jobs.values():
                is_kept = job.slot != PRIMARY and job.wanted and not has_machine
                if is_kept and record.slots[PRIMARY].empty_since:
                    yield f"3: {job.name} is kept without a primary", _HEADLESS_S + SOON_S
        for name in slots:
            yield from self._of_slot(record, name)
        yield from self._of_min_count(record)

    def _of_job(self, record: Record, job: Job) -> Iterator[Lapse]:
        made, live = self.world.sagemaker.jobs.get(job.name), self.world.sagemaker.live
        if made is None and not job.quota_in_use and record.state != "queued":
            allowed_s = self.prompt_s if job.wanted and self.world.spotless else RETRY_S
            yield f"9: {job.name} is neither created nor forgotten", allowed_s
        elif made is None and job.wanted:
            yield f"9: {job.name} is not tried again after {job.failed_calls} calls", RETRY_S
        elif made and job.name not in live:
            # With its event lost, and no file from it, only the time for starting up tells.
            unheard = not self.world.s3.keys(f"{keys.RunKeys(record.name).nodes}{job.name}/")
            noticed_s = (1800 if unheard else 600) if job.wanted and not self.world.spotless else 0
            zombie_jobs = {zombie.host.job for zombie in self.machines.zombies if not zombie.ending}
            if not (job.wanted and job.name in zombie_jobs):
                yield f"9: {job.name} has ended unnoticed", noticed_s + self.prompt_s
        elif made and not job.wanted and made["TrainingJobStatus"] == "InProgress":
            yield f"3: {job.name} has had no Stop call", 15 if self.world.spotless else RETRY_S
        elif made and job.wanted and job.phase == "waiting" and not self.world.is_billing(job.name):
            others = set(_usable(record, job.slot)) - {(job.instance_type, job.spot)}
            stays = job.role == "standby" or not job.spot or _is_paced(record, job.slot)
            if any(spot == job.spot or not stays for _, spot in others):
                patience = record.spec.group_of(job.slot).capacity_wait
                what = f"9: {job.name} waits on since {job.since}, with other options"
                yield what, patience.total_seconds() + SOON_S

    def _of_slot(self, record: Record, name: str) -> Iterator[Lapse]:
        slot, now = record.slots.get(name), self.world.clock.now()
        current, standby = holder(record, name), holder(record, name, "standby")
        if slot and slot.given_up:
            if name not in record.warnings:
                yield f"5: {name} is given up without a warning", 0
        elif slot is None or current is None:
            backoff_s = min(15 * 2**slot.failures, 900) if slot else 600
            yield f"9: {name} has no job after job {record.serial}", backoff_s + SOON_S
        elif _is_paced(record, name):
            yield from self._of_deadline(record, name, slot, [current, *filter(None, [standby])])
        elif not current.spot and standby is None:
            possible = any(spot for _, spot in _usable(record, name))
            if possible and now >= (slot.standby_not_before or now):
                yield f"9: {name} is on demand with no standby after {record.serial}", SOON_S
        if standby and current and standby.phase == "running" != current.phase:
            yield f"9: {standby.name} has a machine, but stands by for one that has none", 0
        working = standby and self.machines.are_healthy(standby.name)
        if standby and working and (name == PRIMARY or record.state == "training"):
            yield f"9: {standby.name} is up, and does not take over", 2 * SOON_S

    def _of_deadline(
        self, record: Record, name: str, slot: Slot, jobs: list[Job]
    ) -> Iterator[Lapse]:
        now, pace, slack_s = self.world.clock.now(), record.pace, self._slack_s(record)
        if not pace or now < max(slot.standby_not_before or now, slot.not_before or now):
            return
        assert record.spec.deadline
        held, possible = {job.spot for job in jobs}, {spot for _, spot in _usable(record, name)}
        on_spot = jobs[0].spot and jobs[0].phase == "running"
        if slack_s is None:
            if not on_spot and _ON_DEMAND in possible - held:
                patience_s = record.spec.group_of(name).capacity_wait.total_seconds()
                yield f"9: {name} waits for spot since {slot.empty_since}", patience_s + SOON_S
            return
        left_s, kept_s = pace.left_s or 0, _kept_s(record)
        if _ON_DEMAND in possible - held and slack_s < (0 if on_spot else kept_s) - 5:
            yield f"9: {name} is out of time, and not on demand after {record.serial}", 70
        spare = slack_s > (0 if on_spot else kept_s + 8 * pace.change_s) + 5
        if _ON_DEMAND in held and _SPOT in possible and spare:
            yield f"9: {name} is on demand, with time to spare", 70
        return_s = 0 if record.spec.deadline.overlap else pace.change_s
        worth_it = slack_s > 185 + return_s and left_s > 4 * pace.change_s
        if _SPOT in possible - held and worth_it:
            yield f"9: {name} has no spot job after {record.serial}", 70
        relieved = not jobs[0].spot and jobs[0].phase == "running"
        if relieved and _SPOT in held and slack_s < 175 + return_s:
            yield f"9: {name} would return to spot, with no time for it", 70

    def _of_min_count(self, record: Record) -> Iterator[Lapse]:
        for group in record.spec.secondary:
            jobs = [j for j in record.jobs.values() if j.wanted and j.slot.startswith("secondary")]
            running = len({job.slot for job in jobs if job.phase == "running"})
            if is_training(record) and record.live_head and running < _least(record):
                patience_s = group.capacity_wait.total_seconds() * len(group.options)
                yield "9: the head bills on, with too few secondaries", patience_s + SOON_S
                if not any(wait.what.startswith("secondary") for wait in record.waiting):
                    yield "5: the head waits for secondaries unseen", SOON_S
            if record.pause and not jobs:
                backoff_s = 900 if any(slot.failures for slot in record.slots.values()) else 0
                rest_s = group.capacity_wait.total_seconds() + backoff_s
                yield f"9: it is paused, and has not tried since {record.serial}", rest_s + SOON_S
            elif record.pause and running:
                yield "9: it stays paused with a machine", SOON_S
