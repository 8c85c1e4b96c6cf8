"""Every minute: does whatever a lost event, a crash or a deadline has left to do."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

import spotrl_functions
from spotrl_coordinator import wake
from spotrl_coordinator.cloud import logger


@logger.inject_lambda_context
def handler(event: dict[str, Any], context: LambdaContext) -> None:
    wake.sweep(spotrl_functions.cloud())
