"""A minute has passed."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

import spotrl_functions
from spotrl_coordinator.cloud import logger
from spotrl_coordinator.sweep import Sweep


@logger.inject_lambda_context
def handler(event: dict[str, Any], context: LambdaContext) -> None:
    Sweep(spotrl_functions.cloud()).run()
