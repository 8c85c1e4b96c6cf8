"""A SageMaker job has changed state."""

from typing import Any

from aws_lambda_powertools.utilities.data_classes import EventBridgeEvent
from aws_lambda_powertools.utilities.typing import LambdaContext

import spotrl_functions
from spotrl_coordinator import wake
from spotrl_coordinator.cloud import logger


@logger.inject_lambda_context
def handler(event: dict[str, Any], context: LambdaContext) -> None:
    job = EventBridgeEvent(event).detail
    output_path = job.get("OutputDataConfig", {}).get("S3OutputPath", "")
    wake.on_job_change(spotrl_functions.cloud(), job["TrainingJobName"], output_path)
