"""SageMaker's few calls a second are not wasted, and go first to what costs money."""

from simulator.promises.check import Check, Facts, require
from spotrl_contract.protocol.record import EXPORT, Event, Job, Record

_EVENT_S = 12  # Within this of a change, its event may still be being handled.


class Calls(Check):
    """Mostly while AWS has had no fault, since any call may have to be repeated after one."""

    def __init__(self, world: Facts) -> None:
        super().__init__(world)
        self._called_at_s: dict[tuple[str, str], float] = {}
        self._stood_by_at_s: dict[str, float] = {}
        self._released_billing: set[str] = set()  # As far as the step that released them knew.

    def sagemaker_called(self, operation: str, name: str, record: Record) -> None:
        job, now_s = record.jobs.get(name), self.world.clock.seconds
        gap_s = now_s - self._called_at_s.get((operation, name), -1e9)
        self._called_at_s[operation, name] = now_s
        if job and job.retry_at and operation != "describe_training_job":
            function, began_s = self.world.invocation
            repeats = self.since_s(job.retry_at) > now_s - began_s
            require(function.scheduled or not repeats, "14: only the sweep repeats a failed call")
        if job is None or not self.world.spotless:
            return
        if operation == "describe_training_job":
            self._check_describe(job, gap_s)
            return
        require(gap_s > 300 or gap_s < 1, f"14: {operation} was repeated for {name}")
        require(not job.retry_at or self.since_s(job.retry_at) > -1, "14: a call did not back off")
        if operation == "stop_training_job" and name not in self._released_billing:
            for other in record.jobs.values():
                if other.name in self._released_billing and other.released_at == job.released_at:
                    stopped = (operation, other.name) in self._called_at_s
                    life = self.world.sagemaker.live.get(other.name)
                    refuses_stop = life is None or life.ends_as
                    in_turn = stopped or refuses_stop
                    require(in_turn, "3: a free job was stopped before one that bills")

    def record_changed(self, before: Record, record: Record, events: list[Event]) -> None:
        standbys = (name for name, job in before.jobs.items() if job.role == "standby")
        self._stood_by_at_s |= dict.fromkeys(standbys, self.world.clock.seconds)
        for job in record.jobs.values():
            was = before.jobs.get(job.name)
            if was and was.wanted and not job.wanted and job.phase == "running":
                self._released_billing.add(job.name)
            failed = job.obstacle is not None
            require(bool(job.failed_calls) == failed, "14: it backs off from a call that worked")

    def _check_describe(self, job: Job, gap_s: float) -> None:
        changed_s = self.since_s(self.world.sagemaker.jobs[job.name]["LastModifiedTime"])
        stood_by_s = self.world.clock.seconds - self._stood_by_at_s.get(job.name, -1e9)
        restarted = len(self.machines.ever_of_job[job.name]) > job.count
        if min(changed_s, stood_by_s) < _EVENT_S or job.role == "standby" or restarted:
            return
        require(gap_s > 45 or gap_s < 1, f"14: {job.name} is described more than once a sweep")
        working = job.wanted and job.slot != EXPORT and self.machines.are_healthy(job.name)
        require(not working, f"14: the healthy {job.name} is described")
