"""A stand-in for SageMaker's training jobs. It does no I/O, and is told the time.

It keeps to what AWS documents or users have reported. Where neither says, `Conditions` offers
both behaviours.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from spotrl_contract.spec.schema.instance_types import has_local_disk
from spotrl_local import ACCOUNT, REGION, events

Job = dict[str, Any]  # As DescribeTrainingJob returns it.

GRACE_S = 120
_SPOT_PRICE = 0.3


class ApiError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Machines(Protocol):
    def start(self, job: Job) -> None: ...
    def terminate(self, name: str) -> None: ...
    def kill(self, name: str) -> None: ...
    def exit_codes(self, name: str) -> list[int | None]: ...
    def failure(self, name: str) -> str: ...


@dataclass
class Conditions:
    has_capacity: Callable[[str, bool], bool] = lambda instance_type, spot: True
    full_subnets: set[str] = field(default_factory=set)  # Whose zone has no capacity at all.
    quotas: dict[tuple[str, bool], int] = field(default_factory=dict)
    missing_types: set[str] = field(default_factory=set)  # That the region does not have.
    failing_types: set[str] = field(default_factory=set)  # On which no container starts.
    longest_job_s: float = 28 * 86400
    calls_per_s: dict[str, float] = field(default_factory=dict)
    starting_s: float = 0
    downloading_s: float = 0
    capacity_error_after_s: float | None = None
    clean_exit_on_reclaim_completes: bool = False
    clean_exit_on_stop_completes: bool = False
    one_host_failing_fails_job: bool = True
    first_clean_exit_completes: bool = False
    stop_while_stopping_fails: bool = False


@dataclass
class _Life:
    """What Describe does not show."""

    has_processes: bool = False
    kill_at_s: float | None = None
    ends_as: str | None = None  # Its last secondary status, once it is stopping.


class SageMaker:
    def __init__(
        self,
        machines: Machines,
        now: Callable[[], datetime],
        emit: Callable[[events.Event], None],
        conditions: Conditions | None = None,
    ) -> None:
        self._machines, self._now, self._emit = machines, now, emit
        self.conditions = conditions or Conditions()
        self.jobs: dict[str, Job] = {}
        self.live: dict[str, _Life] = {}
        self._free_at_s: dict[str, float] = defaultdict(float)

    def call(self, operation: str, request: dict[str, Any]) -> dict[str, Any]:
        self._throttle(operation)
        name = request["TrainingJobName"]
        if operation == "CreateTrainingJob":
            return self._create(name, request)
        if name not in self.jobs:
            raise ApiError("ValidationException", "Requested resource not found.")
        if operation == "DescribeTrainingJob":
            return self.jobs[name]
        status = self.jobs[name]["TrainingJobStatus"]
        stopping = status == "Stopping" and self.conditions.stop_while_stopping_fails
        if name not in self.live or stopping:
            message = f"The request was rejected because the training job is in status {status}."
            raise ApiError("ValidationException", message)
        self._stop(name, "Stopped")
        return {}

    def interrupt(self, name: str, warning_s: float = 0) -> None:
        """Takes a job's machines away."""
        life = self.live[name]
        if life.kill_at_s is None or not warning_s:
            life.kill_at_s = self._now().timestamp() + warning_s
            if life.has_processes and warning_s:
                self._machines.terminate(name)
        self._advance(name)

    def adopt(self, job: Job) -> None:
        """Takes on a job of an earlier stand-in, whose machines went with it."""
        name = job["TrainingJobName"]
        self.jobs[name] = job
        if job["TrainingJobStatus"] in ("InProgress", "Stopping"):
            stopping = job["TrainingJobStatus"] == "Stopping"
            self.live[name] = _Life(ends_as="Stopped" if stopping else None)
            if self.billing(name) and not stopping:
                self._lose_machines(name)

    def subnet_of(self, job: Job) -> str | None:
        """Any that it allows and that has room. Nothing ties two jobs to one."""
        free = [n for n in job["VpcConfig"]["Subnets"] if n not in self.conditions.full_subnets]
        return free[zlib.crc32(job["TrainingJobName"].encode()) % len(free)] if free else None

    def billing(self, name: str) -> bool:
        steps = [
            transition["Status"] for transition in self.jobs[name]["SecondaryStatusTransitions"]
        ]
        last = next(status for status in reversed(steps) if status != "Stopping")
        return name in self.live and last in ("Downloading", "Training")

    def tick(self) -> None:
        for name in list(self.live):
            self._advance(name)

    def _throttle(self, operation: str) -> None:
        if rate := self.conditions.calls_per_s.get(operation):
            now_s = self._now().timestamp()
            if self._free_at_s[operation] - now_s >= 1:  # One second's worth may come at once.
                raise ApiError("ThrottlingException", "Rate exceeded")
            self._free_at_s[operation] = max(self._free_at_s[operation], now_s) + 1 / rate

    def _create(self, name: str, request: dict[str, Any]) -> dict[str, Any]:
        market, count = _market(request), request["ResourceConfig"]["InstanceCount"]
        if market[0] in self.conditions.missing_types:
            message = f"The requested resource training-job/{market[0]} is not available"
            raise ApiError("ResourceLimitExceeded", f"{message} in this region")
        if max(request["StoppingCondition"].values()) > self.conditions.longest_job_s:
            message = "The account-level service limit 'Longest run time for a training job' is"
            raise ApiError("ResourceLimitExceeded", f"{message} {self.conditions.longest_job_s}")
        if "VolumeKmsKeyId" in request["ResourceConfig"] and has_local_disk(market[0]):
            raise ApiError("ValidationException", f"VolumeKmsKeyId is not allowed for {market[0]}")
        if (quota := self.conditions.quotas.get(market)) is not None:
            others = [self.jobs[other] for other in self.live]
            used = sum(j["ResourceConfig"]["InstanceCount"] for j in others if _market(j) == market)
            if used + count > quota:
                raise ApiError(
                    "ResourceLimitExceeded",
                    f"The account-level service limit '{market[0]} for {'spot ' * market[1]}"
                    f"training job usage' is {quota} Instances, with current utilization of "
                    f"{used} Instances and a request delta of {count} Instances.",
                )
        if name in self.jobs:
            message = "Training job names must be unique within an AWS account and region"
            raise ApiError("ResourceInUse", message)
        arn = f"arn:aws:sagemaker:{REGION}:{ACCOUNT}:training-job/{name}"
        known = {"TrainingJobArn": arn, "CreationTime": self._now()}
        self.jobs[name] = request | known | {"SecondaryStatusTransitions": []}
        self.live[name] = _Life()
        self._enter(name, "InProgress", "Starting")
        return {"TrainingJobArn": arn}

    def _stop(self, name: str, ends_as: str) -> None:
        life = self.live[name]
        if life.ends_as is None:
            life.ends_as = ends_as
            life.kill_at_s = life.kill_at_s or self._now().timestamp() + GRACE_S
            if life.has_processes:
                self._machines.terminate(name)
            self._enter(name, "Stopping", "Stopping")

    def _advance(self, name: str) -> None:
        job, life, now = self.jobs[name], self.live[name], self._now()
        limits = job["StoppingCondition"]
        if (now - job["CreationTime"]).total_seconds() > limits.get("MaxWaitTimeInSeconds", 1e12):
            self._stop(name, "MaxWaitTimeExceeded")
        if machine_s(job, now) > limits["MaxRuntimeInSeconds"]:
            self._stop(name, "MaxRuntimeExceeded")
        codes = self._machines.exit_codes(name) if life.has_processes else []
        failed = any(codes) and self.conditions.one_host_failing_fails_job
        exited, clean = failed or None not in codes, bool(codes) and set(codes) == {0}
        out_of_time = life.kill_at_s is not None and now.timestamp() >= life.kill_at_s
        if life.ends_as:
            if clean and life.ends_as == "Stopped" and self.conditions.clean_exit_on_stop_completes:
                self._end(name, "Completed", "Completed")
            elif exited or out_of_time:
                self._end(name, "Stopped", life.ends_as)
        elif life.kill_at_s is not None:
            if clean and self.conditions.clean_exit_on_reclaim_completes:
                self._end(name, "Completed", "Completed")
            elif exited or out_of_time:
                self._lose_machines(name)
        elif not life.has_processes:
            self._provide(name)
        elif clean or (0 in codes and self.conditions.first_clean_exit_completes):
            self._end(name, "Completed", "Completed")
        elif exited:
            self._end(name, "Failed", "Failed", f"AlgorithmError: {self._machines.failure(name)}")

    def _provide(self, name: str) -> None:
        job, conditions = self.jobs[name], self.conditions
        status, since = job["SecondaryStatus"], job["LastModifiedTime"]
        waited_s = (self._now() - since).total_seconds()
        if status == "Downloading":
            if _market(job)[0] in conditions.failing_types:
                self._end(name, "Failed", "Failed", "InternalServerError: Please try again.")
            elif waited_s >= conditions.downloading_s:
                self.live[name].has_processes = True
                self._enter(name, "InProgress", "Training")
                self._machines.start(job)
        elif status == "Interrupted":
            self._enter(name, "InProgress", "Starting")
        elif conditions.has_capacity(*_market(job)) and self.subnet_of(job):
            if waited_s >= conditions.starting_s:
                job.setdefault("TrainingStartTime", self._now())
                self._enter(name, "InProgress", "Downloading")
        elif waited_s > (conditions.capacity_error_after_s or waited_s):
            self._end(name, "Failed", "Failed", "CapacityError: Unable to provision capacity.")

    def _lose_machines(self, name: str) -> None:
        if _market(self.jobs[name])[1]:
            self._machines.kill(name)
            self.live[name] = _Life()
            self._enter(name, "InProgress", "Interrupted")
        else:
            self._end(name, "Failed", "Failed", "InternalServerError: The machine was lost.")

    def _end(self, name: str, status: str, secondary: str, failure: str = "") -> None:
        job = self.jobs[name]
        self._machines.kill(name)
        del self.live[name]
        if "TrainingStartTime" in job:
            seconds = round(machine_s(job, self._now()))
            job["TrainingEndTime"], job["TrainingTimeInSeconds"] = self._now(), seconds
            job["BillableTimeInSeconds"] = round(seconds * (_SPOT_PRICE if _market(job)[1] else 1))
        job |= {"FailureReason": failure[:1024]} if failure else {}
        self._enter(name, status, secondary)

    def _enter(self, name: str, status: str, secondary: str) -> None:
        job, now = self.jobs[name], self._now()
        for last in job["SecondaryStatusTransitions"][-1:]:
            last["EndTime"] = now
        job["SecondaryStatusTransitions"].append({"Status": secondary, "StartTime": now})
        job |= {"TrainingJobStatus": status, "SecondaryStatus": secondary, "LastModifiedTime": now}
        self._emit(events.job_changed(job, now))


def _market(job: Job) -> tuple[str, bool]:
    return job["ResourceConfig"]["InstanceType"], job.get("EnableManagedSpotTraining", False)


def machine_s(job: Job, now: datetime) -> float:
    billed = (
        t for t in job["SecondaryStatusTransitions"] if t["Status"] in ("Downloading", "Training")
    )
    return float(sum((t.get("EndTime", now) - t["StartTime"]).total_seconds() for t in billed))
