"""A SageMaker job has changed state."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

import spotrl_functions
from spotrl_contract.protocol import keys
from spotrl_coordinator.cloud import logger
from spotrl_coordinator.step import Wake, step


@logger.inject_lambda_context
def handler(event: dict[str, Any], context: LambdaContext) -> None:
    job, cloud = event["detail"], spotrl_functions.cloud()
    key = cloud.bucket.key_of(job.get("OutputDataConfig", {}).get("S3OutputPath", ""))
    if key.startswith(keys.RUNS):
        step(cloud, keys.run_of(key), Wake(job=job["TrainingJobName"]))
