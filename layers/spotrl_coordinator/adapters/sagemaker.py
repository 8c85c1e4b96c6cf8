"""The SageMaker adapter: its answers and errors become reports and call results."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from botocore.exceptions import BotoCoreError, ClientError

from spotrl_contract.protocol.record import Record
from spotrl_coordinator.adapters.isolation import Launcher
from spotrl_coordinator.decide.facts import CallResult, EndCause, JobReport

if TYPE_CHECKING:
    from mypy_boto3_sagemaker import SageMakerClient

# AWS may add secondary statuses. One in neither list leaves the machine as it was.
_WITH_MACHINE = {"Downloading", "DownloadingTrainingImage", "Training", "Uploading"}
_WITHOUT_MACHINE = {"Starting", "Pending", "Interrupted", "LaunchingMLInstances"}
_ENDED = {"Completed", "Failed", "Stopped", "Deleting"}
_UNKNOWN_JOB = re.compile("resource not found|could not find", re.IGNORECASE)
_QUOTA = re.compile(r"limit (?:for )?'?(.+?)'? is (\d+).*?delta of (\d+)", re.DOTALL)
_OF_SESSION = re.compile("TagSession|SessionChaining|session tag", re.IGNORECASE)
_THROTTLED = CallResult("throttled", "SageMaker is throttling requests")


def _error(error: Exception) -> tuple[str, str]:
    details = error.response.get("Error", {}) if isinstance(error, ClientError) else {}
    return str(details.get("Code", "")), str(details.get("Message", error))[:500]


@dataclass(frozen=True)
class SageMaker:
    client: SageMakerClient
    launcher: Launcher | None = None

    def describe(self, name: str, now: datetime) -> JobReport | None:
        """None when the call failed, which says nothing about the job."""
        try:
            return _report(self.client.describe_training_job(TrainingJobName=name), now)
        except (ClientError, BotoCoreError) as error:
            code, message = _error(error)
            absent = code == "ResourceNotFound" or _UNKNOWN_JOB.search(message)
            return JobReport("absent", now) if absent else None

    def create(self, record: Record, request: dict[str, Any], now: datetime) -> CallResult:
        try:
            client = self.launcher.client_for(record) if self.launcher else self.client
            client.create_training_job(**request)
            return CallResult("created")
        except (ClientError, BotoCoreError) as error:
            code, message = _error(error)
        if code == "ResourceInUse":
            return CallResult("created")
        if code == "PackedPolicyTooLarge":
            remedy = "name fewer inputs, or shorter addresses"
            return CallResult("impossible", f"it names too much for IsolateRuns; {remedy}")
        if self.launcher and (code == "AccessDenied" or _OF_SESSION.search(message)):
            remedy = "allow it, or deploy the stack with IsolateRuns=false"
            why = f"AWS refused the tagged session that IsolateRuns needs ({message}); {remedy}"
            return CallResult("impossible", why)
        if code not in ("ResourceLimitExceeded", "ValidationException", "AccessDeniedException"):
            return _THROTTLED if code == "ThrottlingException" else CallResult("unknown", message)
        # An earlier Create may have gone through, and be the very job that fills the quota.
        report = self.describe(request["TrainingJobName"], now)
        if report is None:
            return CallResult("unknown", message)
        return _refusal(code, message) if report.status == "absent" else CallResult("created")

    def stop(self, name: str) -> CallResult:
        try:
            self.client.stop_training_job(TrainingJobName=name)
        except (ClientError, BotoCoreError) as error:
            code, message = _error(error)
            if code == "ThrottlingException":
                return _THROTTLED
            if "is in status" not in message and not _UNKNOWN_JOB.search(message):
                return CallResult("unknown", message)
        return CallResult("stopping")


def _refusal(code: str, message: str) -> CallResult:
    if code != "ResourceLimitExceeded":
        return CallResult("impossible", f"SageMaker refused the job: {message}")
    if "is not available in this region" in message:
        return CallResult("impossible", f"{message.rstrip('.')}; list another instance_type")
    remedy = "request more in the Service Quotas console"
    if "is greater than the account-level" in message:
        return CallResult("impossible", f"{message.rstrip('.')}; {remedy}")
    quota = _QUOTA.search(message)
    if quota and int(quota[2]) < int(quota[3]):
        return CallResult("impossible", f"the quota '{quota[1]}' is {quota[2]}; {remedy}")
    return CallResult("quota_in_use", f"the quota '{quota[1]}' is in use" if quota else message)


def _report(job: Any, now: datetime) -> JobReport:
    ended = job["TrainingJobStatus"] in _ENDED
    end = job.get("TrainingEndTime", job.get("LastModifiedTime", now)) if ended else now
    has_machine, since, machine_s = False, job["CreationTime"], 0.0
    interruptions, downloads = [], []
    for transition in job.get("SecondaryStatusTransitions", []):
        status, at = transition["Status"], transition["StartTime"]
        if status == "Interrupted":
            interruptions.append(at)
        if status == "Downloading":
            downloads.append(transition.get("EndTime", now))
        if status in (_WITHOUT_MACHINE if has_machine else _WITH_MACHINE):
            machine_s += (at - since).total_seconds() if has_machine else 0
            has_machine, since = not has_machine, at
    machine_s += max((end - since).total_seconds(), 0) if has_machine else 0
    return JobReport(
        status="ended" if ended else "running" if has_machine else "waiting",
        since=since,
        cause=_cause(job) if ended else None,
        failure=_failure(job.get("FailureReason", "")),
        interruptions=len(interruptions),
        interrupted_at=max(interruptions, default=None),
        downloaded_at=max(downloads, default=None),
        machine_s=machine_s,
        billable_s=job.get("BillableTimeInSeconds"),
    )


def _cause(job: Any) -> EndCause:
    failure = job.get("FailureReason", "")
    if job.get("SecondaryStatus") in ("MaxRuntimeExceeded", "MaxWaitTimeExceeded"):
        return "time_limit"
    if job["TrainingJobStatus"] != "Failed":
        return "stopped" if job["TrainingJobStatus"] == "Stopped" else "exited"
    if failure.startswith("CapacityError"):
        return "no_capacity"
    return "machine_fault" if failure.startswith("InternalServerError") else "failed"


def _failure(reason: str) -> str:
    if re.search("more memory|out of memory", reason, re.IGNORECASE):
        return f"out of memory; choose a larger instance type ({reason})"
    if re.search("disk|no space left", reason, re.IGNORECASE):
        return f"the disk is full; raise volume_gb ({reason})"
    return reason
