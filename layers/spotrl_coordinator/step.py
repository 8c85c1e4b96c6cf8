"""The one step that every function runs: observe, decide, commit, act."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import History, Job, Record
from spotrl_contract.storage import record_store
from spotrl_contract.storage.bucket import Bucket, ConflictError, UnavailableError
from spotrl_coordinator import announce, pruning, queue, searches
from spotrl_coordinator.adapters.job_request import job_request
from spotrl_coordinator.cloud import Cloud, logger
from spotrl_coordinator.decide import actions, decide, notices
from spotrl_coordinator.decide.facts import CallResult, Observation, Order, Request
from spotrl_coordinator.intake import requests
from spotrl_coordinator.observe import observe

_MOST_ROUNDS = 12
_EVENTS_KEPT = 40
_TIME_BUDGET = timedelta(seconds=30)
_THROTTLE_PAUSE_S = 1.0


@dataclass(frozen=True)
class Wake:
    """Why a step runs. It narrows what is read and retried, and never changes a decision."""

    job: str | None = None
    requests: bool = False
    of_group: Request | None = None
    order: Order | None = None
    retry: bool = False  # Of stops and notifications, which the sweep repeats for every run first.
    retry_launches: bool = False
    until: datetime | None = None


def step(cloud: Cloud, run: str, wake: Wake = Wake()) -> Record | None:
    """Goes round until the record calls for nothing new. Returns the last record seen."""
    until = wake.until or cloud.now() + _TIME_BUDGET
    record, has_news = None, False
    calls: dict[str, CallResult] = {}
    published: dict[int, bool] = {}
    for _ in range(_MOST_ROUNDS):
        found = record_store.load(cloud.bucket, run)
        if found is None:
            return None
        before, etag = found
        record = before
        try:
            record, seen = _advance(cloud, before, etag, wake, calls, published)
        except ConflictError:
            continue
        calls = _call_sagemaker(cloud, before, record, wake, until)
        unannounced = notices.due(record, before, cloud.now(), wake.retry)
        published = announce.notify(cloud, run, unannounced)
        resumed = record.generation > before.generation
        just_ended = record.ended and not before.ended  # A request may have waited for this.
        has_news |= just_ended
        acted = calls or published
        more = _give_orders(cloud, record, seen, until) or seen.backlog
        if not (acted or resumed or just_ended or (more and cloud.now() < until)):
            break
        wake = replace(wake, job=None, requests=wake.requests or just_ended)
        if acted:
            wake = replace(wake, retry=False, retry_launches=False)
    if record and record.trial and record.group and has_news and not wake.order:
        step(cloud, record.group, Wake(until=until))
    return record


def _give_orders(cloud: Cloud, search: Record, seen: Observation, until: datetime) -> bool:
    """Whether a trial has something to report already."""
    answered = False
    for trial in searches.undelivered(search, seen.trials):
        if cloud.now() >= until:
            break
        order = searches.prepare(cloud, search, trial)
        name = trial.run(search.name)
        run = step(cloud, name, Wake(order=order, until=until)) if order else None
        answered |= run is None or run.ended
    return answered


def _advance(
    cloud: Cloud,
    before: Record,
    etag: str,
    wake: Wake,
    calls: dict[str, CallResult],
    published: dict[int, bool],
) -> tuple[Record, Observation]:
    asked = requests.read(cloud, before) if wake.requests or before.search else []
    admitted = before.state == "queued" and (
        before.marker in queue.admit(cloud.bucket, cloud.settings.max_concurrent_runs)[0]
    )
    seen = observe(cloud, before, wake.job)
    inbox = [request for request, _ in asked]
    if wake.of_group:
        inbox.append(wake.of_group)
    seen = replace(
        seen, admitted=admitted, calls=calls, published=published, requests=inbox, order=wake.order
    )
    record = decide(before, seen)
    if record != before:
        _commit(cloud, before, record, etag)
    try:
        for request, file in asked:
            answer = record.answers.get(request.kind)
            if answer and answer.request == request.stamp:
                requests.answer(cloud, file, answer.errors, request.warnings)
        _tidy(cloud.bucket, before, record, seen)
    except UnavailableError:  # It can wait, and must never hold up a launch or a stop.
        logger.warning("could not tidy up", run=record.name, exc_info=True)
    return record, seen


def _tidy(bucket: Bucket, before: Record, record: Record, seen: Observation) -> None:
    bucket.delete(actions.garbage(record, seen))
    if actions.is_over(record) and not actions.is_over(before):
        bucket.delete([record.marker])
    pruning.delete_unneeded(bucket, before, record)


def _commit(cloud: Cloud, before: Record, record: Record, etag: str) -> None:
    fresh = record.events[len(before.events) :]
    record.revision += 1
    if record.generation > before.generation:
        queue.mark(cloud.bucket, record)
    # Only committed events move to the history, so every writer of a key writes the same bytes.
    for start in range(0, len(before.events) - 2 * _EVENTS_KEPT + 1, _EVENTS_KEPT):
        chunk = before.events[start : start + _EVENTS_KEPT]
        key = record_store.history_key(record.name, chunk[0].number)
        cloud.bucket.put(key, History(events=chunk).to_bytes())
        del record.events[:_EVENTS_KEPT]
    cloud.bucket.put(keys.RunKeys(record.name).status, record.to_bytes(), expect=etag)
    for event in fresh:
        logger.info(event.text, run=record.name, kind=event.kind, epoch=record.epoch)
    announce.measure(cloud, before, record)


def _call_sagemaker(
    cloud: Cloud, before: Record, record: Record, wake: Wake, until: datetime
) -> dict[str, CallResult]:
    def create(job: Job) -> CallResult:
        subnets = cloud.network.zones().subnets_in(job.zone) if job.zone else []
        request = job_request(record, job, cloud.settings, subnets)
        return cloud.sagemaker.create(record, request, cloud.now())

    def stop(job: Job) -> CallResult:
        return cloud.sagemaker.stop(job.name)

    stops = actions.stops(record, before, cloud.now(), wake.retry)
    launches = actions.launches(record, before, cloud.now(), wake.retry_launches)
    results = _call_each(cloud, stops, stop, until, patient=wake.retry)
    return results | _call_each(cloud, launches, create, until, patient=wake.retry_launches)


def _call_each(
    cloud: Cloud, jobs: list[Job], call: Callable[[Job], CallResult], until: datetime, patient: bool
) -> dict[str, CallResult]:
    """Only the sweep waits out throttling. Any other step leaves the remaining calls to it."""
    results = {}
    throttled = None
    for job in jobs:
        if cloud.now() >= until:
            break
        result = throttled or call(job)
        while result.outcome == "throttled" and patient and cloud.now() < until:
            cloud.sleep(_THROTTLE_PAUSE_S)
            result = call(job)
        throttled = result if result.outcome == "throttled" else None
        results[job.name] = result
    return results
