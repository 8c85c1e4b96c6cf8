"""Tells people and CloudWatch what a commit changed. A failure here never fails the step."""

import json

from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit
from botocore.exceptions import BotoCoreError, ClientError

from spotrl_contract.protocol.record import Event, Record
from spotrl_coordinator.cloud import Cloud, logger

_SUBJECTS = {"fallback": "fell back to on-demand", "warning": "needs a look"}


def announce(cloud: Cloud, before: Record, record: Record, events: list[Event]) -> None:
    _measure(cloud, before, record)
    worth_telling = {event.kind: event for event in events if event.kind in ("end", *_SUBJECTS)}
    for kind, event in worth_telling.items():
        try:
            cloud.sns.publish(
                TopicArn=cloud.settings.topic,
                Subject=f"spotrl: {record.name} {_SUBJECTS.get(kind, record.state)}",
                Message=f"{record.name}: {event.text}",
            )
        except (BotoCoreError, ClientError):
            logger.exception("could not notify", run=record.name)


def _measure(cloud: Cloud, before: Record, record: Record) -> None:
    values = []
    if lost := record.interruptions - before.interruptions:
        values.append(("Interruptions", MetricUnit.Count, float(lost)))
    if (before.state, record.state) == ("recovering", "training"):
        recovery_s = (record.state_since - before.state_since).total_seconds()
        values.append(("RecoveryTime", MetricUnit.Seconds, recovery_s))
    if record.ended and not before.ended:
        values.append((f"Runs{record.state.title()}", MetricUnit.Count, 1))
    if values:
        metrics = EphemeralMetrics(namespace="spotrl", service=cloud.settings.job_prefix)
        for name, unit, value in values:
            metrics.add_metric(name, unit, value)
        print(json.dumps(metrics.serialize_metric_set()))
