"""The CreateTrainingJob request for a job. Nodes read everything else from the record."""

from datetime import timedelta
from typing import Any

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import EXPORT, Job, Record
from spotrl_contract.spec.schema.instance_types import has_local_disk
from spotrl_contract.storage import metrics
from spotrl_coordinator.decide import deadlines
from spotrl_coordinator.settings import Settings


def job_request(record: Record, job: Job, settings: Settings, subnets: list[str]) -> dict[str, Any]:
    """`subnets` are those of the job's zone, if it asks for one."""
    group, root = record.spec.group_of(job.slot), keys.RunKeys(record.name).root
    tags = record.spec.tags | settings.job_tags
    tags |= {"spotrl:run": record.name, "spotrl:slot": job.slot}
    request: dict[str, Any] = {
        "TrainingJobName": job.name,
        "RoleArn": settings.trainer_role,
        "AlgorithmSpecification": {
            "TrainingImage": record.images[group.image_name],
            "TrainingInputMode": "File",
            "MetricDefinitions": [{"Name": n, "Regex": r} for n, r in metrics.PATTERNS.items()],
        },
        "Environment": {
            "SPOTRL_BUCKET": settings.bucket,
            "SPOTRL_RUN": record.name,
            "SPOTRL_SLOT": job.slot,
            "SPOTRL_REGION": settings.region,
        },
        "ResourceConfig": {
            "InstanceType": job.instance_type,
            "InstanceCount": job.count,
            "VolumeSizeInGB": group.volume_gb,
        },
        "VpcConfig": {
            "Subnets": subnets or settings.subnets,
            "SecurityGroupIds": settings.security_groups,
        },
        # The path also tells `on_job_change` which run a job's event is about.
        "OutputDataConfig": {"S3OutputPath": f"s3://{settings.bucket}/{root}sagemaker"},
        "EnableManagedSpotTraining": job.spot,
        "StoppingCondition": _stopping_condition(record, job, settings),
        "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
    }
    if record.spec.inputs and not (record.spec.command and job.slot == EXPORT):
        request["InputDataConfig"] = [_channel(*pair) for pair in record.spec.inputs.items()]
    if has_local_disk(job.instance_type):
        # It has its own key and size. SageMaker refuses another key, or a larger volume.
        request["ResourceConfig"]["VolumeSizeInGB"] = min(group.volume_gb, 30)
    elif settings.volume_key:
        request["ResourceConfig"]["VolumeKmsKeyId"] = settings.volume_key
    if settings.kms_key:
        request["OutputDataConfig"]["KmsKeyId"] = settings.kms_key
    if settings.launcher_role:
        request["SessionChainingConfig"] = {"EnableSessionTagChaining": True}
    return request


def _channel(name: str, address: str) -> dict[str, Any]:
    source = {
        "S3DataType": "S3Prefix",
        "S3Uri": address,
        "S3DataDistributionType": "FullyReplicated",
    }
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}}


def _stopping_condition(record: Record, job: Job, settings: Settings) -> dict[str, int]:
    """SageMaker enforces this itself, so it bounds the bill even if the coordinator is gone."""
    runtime = min(deadlines.LONGEST_JOB, settings.max_run_time)
    if job.slot == EXPORT:
        runtime = min(runtime, deadlines.LONGEST_EXPORT)
    elif hours := record.spec.most_hours_of(job.instance_type):
        share = timedelta(hours=min(hours / job.count, settings.max_run_hours))
        runtime = min(runtime, share + deadlines.STOP_AGAIN)
    condition = {"MaxRuntimeInSeconds": int(runtime.total_seconds())}
    if job.spot:  # This one covers waiting and running together.
        condition["MaxWaitTimeInSeconds"] = int((runtime + deadlines.SPOT_WAIT).total_seconds())
    return condition
