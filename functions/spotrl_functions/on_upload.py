"""A spec or a request has arrived."""

from typing import Any

from aws_lambda_powertools.utilities.data_classes import S3EventBridgeNotificationEvent
from aws_lambda_powertools.utilities.typing import LambdaContext

import spotrl_functions
from spotrl_coordinator import audit, inbox
from spotrl_coordinator.cloud import logger


@logger.inject_lambda_context
def handler(event: dict[str, Any], context: LambdaContext) -> None:
    detail, cloud = S3EventBridgeNotificationEvent(event).detail, spotrl_functions.cloud()
    fields = {"requester": "requester", "address": "source-ip-address", "request_id": "request-id"}
    given = {ours: detail[theirs] for ours, theirs in fields.items() if detail.get(theirs)}
    sender = audit.Sender(at=event["time"], **given)
    try:
        audit.log_sender(cloud.bucket, detail.object.key, detail.object.etag, sender)
    finally:  # A stop never waits for the log.
        inbox.take(cloud, detail.object.key)
