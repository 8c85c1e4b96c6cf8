"""A spec or a request has arrived."""

from typing import Any

from aws_lambda_powertools.utilities.data_classes import S3EventBridgeNotificationEvent
from aws_lambda_powertools.utilities.typing import LambdaContext

import spotrl_functions
from spotrl_coordinator import wake
from spotrl_coordinator.cloud import logger


@logger.inject_lambda_context
def handler(event: dict[str, Any], context: LambdaContext) -> None:
    key = S3EventBridgeNotificationEvent(event).detail.object.key
    wake.on_upload(spotrl_functions.cloud(), key)
