"""Tells people and CloudWatch what has happened. A failure here never fails the step."""

from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit
from botocore.exceptions import BotoCoreError, ClientError

from spotrl_contract.protocol.record import Event, Record
from spotrl_coordinator.cloud import Cloud, logger
from spotrl_coordinator.decide import notices


def notify(cloud: Cloud, run: str, events: list[Event]) -> dict[int, bool]:
    """Whether each event was published, by its number."""
    published: dict[int, bool] = {}
    for subject, alike in notices.by_subject(events).items():
        try:
            cloud.sns.publish(
                TopicArn=cloud.settings.topic,
                Subject=f"spotrl: {run} {subject}",
                Message="\n".join(f"{run}: {event.text}" for event in alike),
            )
            sent = True
        except (BotoCoreError, ClientError):
            logger.exception("could not notify", run=run)
            sent = False
        published |= {event.number: sent for event in alike}
    return published


def measure(cloud: Cloud, before: Record, record: Record) -> None:
    metrics = EphemeralMetrics(namespace="spotrl", service=cloud.settings.job_prefix)
    if lost := record.interruptions - before.interruptions:
        metrics.add_metric("Interruptions", MetricUnit.Count, lost)
    if (before.state, record.state) == ("recovering", "training"):
        recovery_s = (record.state_since - before.state_since).total_seconds()
        metrics.add_metric("RecoveryTime", MetricUnit.Seconds, recovery_s)
    if record.ended and not before.ended and not record.trial:
        metrics.add_metric(f"Runs{record.state.title()}", MetricUnit.Count, 1)
    if metrics.metric_set:
        metrics.flush_metrics()
