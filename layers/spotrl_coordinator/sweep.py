"""Every minute: does whatever a lost event, a crash or a deadline has left to do."""

import random
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Record
from spotrl_contract.storage.bucket import Entry, UnavailableError
from spotrl_coordinator import inbox, queue
from spotrl_coordinator.cloud import Cloud, logger
from spotrl_coordinator.decide import actions, deadlines
from spotrl_coordinator.decide.draft import is_secondary
from spotrl_coordinator.step import Wake, step

# Shares of one sweep, so that neither a full inbox nor throttled stops starve what follows.
_INBOXES_END = timedelta(seconds=10)
_VISITS_END = timedelta(seconds=30)
_SWEEP_END = timedelta(seconds=55)


class SweepError(Exception):
    """Some runs could not be visited. The others were."""


class Sweep:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._start = cloud.now()
        self._faulty: list[str] = []
        self._launching: list[Record] = []

    def run(self) -> None:
        cloud, start = self._cloud, self._start
        # List calls are most of an idle stack's bill, and this one saves three others.
        present = {f"{folder}/" for folder in cloud.bucket.folders("")}
        if not present & {keys.REQUESTS, keys.JOBS, keys.ACTIVE}:
            return
        for prefix in (keys.REQUESTS, keys.JOBS):
            if prefix in present:
                files = sorted(cloud.bucket.entries(prefix), key=lambda file: file.modified_at)
                self._do({f.key: partial(inbox.take, cloud, f.key) for f in files}, _INBOXES_END)
        admitted, markers = queue.admit(cloud.bucket, cloud.settings.max_concurrent_runs)
        due = [
            marker
            for marker in markers
            if marker.key in admitted
            or queue.is_of_search(marker)
            or start - marker.modified_at > deadlines.QUEUE
            or _may_have_a_late_job(marker, start)
        ]
        random.Random(start.timestamp()).shuffle(due)  # So that a cut-off never starves a run.
        self._do({marker.key: partial(self._visit, marker) for marker in due}, _VISITS_END)
        self._launching.sort(key=_turn)
        wake = Wake(retry_launches=True, until=start + _SWEEP_END)
        self._do({r.name: partial(step, cloud, r.name, wake) for r in self._launching}, _SWEEP_END)
        if self._faulty:
            raise SweepError(f"could not handle {', '.join(self._faulty[:10])}")

    def _do(self, work: dict[str, Callable[[], object]], end: timedelta) -> None:
        for name, do in work.items():
            if self._cloud.now() >= self._start + end:
                logger.warning("the sweep ran out of time", next=name)
                return
            try:
                do()
            except Exception as error:
                logger.exception("could not handle", subject=name)
                if type(error) is not UnavailableError:  # Only this one is likely to be transient.
                    self._faulty.append(name)

    def _visit(self, marker: Entry) -> None:
        wake = Wake(retry=True, until=self._start + _VISITS_END)
        record = step(self._cloud, keys.run_of(marker.key), wake)
        if _is_stale(marker, record, self._start):
            self._cloud.bucket.discard(marker)
        elif record and actions.launches(record, record, self._start + _SWEEP_END, retrying=True):
            self._launching.append(record)


def _turn(record: Record) -> tuple[bool, datetime]:
    """Primaries and exports launch first, since a delay wastes most there. Then the oldest."""
    planned = [job for job in record.jobs.values() if job.wanted and job.phase == "planned"]
    only_secondaries = all(is_secondary(job.slot) for job in planned)
    return only_secondaries, min(job.since for job in planned)


def _may_have_a_late_job(marker: Entry, now: datetime) -> bool:
    """A stalled Create may land after its run has ended, been resumed, and joined the queue."""
    window = deadlines.STRAGGLERS + deadlines.STOP_AGAIN
    return queue.generation(marker) > 1 and now - marker.modified_at < window


def _is_stale(marker: Entry, record: Record | None, now: datetime) -> bool:
    generation = queue.generation(marker)
    if record is None or record.generation < generation:  # Its commit may still be coming.
        return now - marker.modified_at > deadlines.STRAGGLERS
    return record.generation > generation or actions.is_over(record)
