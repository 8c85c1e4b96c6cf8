"""A node has written an IP config, ready, checkpoint or termination file."""

from typing import Any

from aws_lambda_powertools.utilities.data_classes import S3EventBridgeNotificationEvent
from aws_lambda_powertools.utilities.typing import LambdaContext

import spotrl_functions
from spotrl_contract.protocol import keys
from spotrl_coordinator.cloud import logger
from spotrl_coordinator.step import step


@logger.inject_lambda_context
def handler(event: dict[str, Any], context: LambdaContext) -> None:
    key = S3EventBridgeNotificationEvent(event).detail.object.key
    if key.startswith(keys.RUNS):
        step(spotrl_functions.cloud(), keys.run_of(key))
