"""Samples that cross zones can cost more than the machines, so secondaries go where the head is."""

from spotrl_contract.protocol.record import EXPORT, PRIMARY, Job, Record
from spotrl_coordinator.decide.draft import Draft
from spotrl_coordinator.decide.facts import Zones, newest_by_host


def wanted(draft: Draft, slot: str) -> str | None:
    is_free = slot in (PRIMARY, EXPORT) or draft.record.slots[slot].roams
    return None if is_free else draft.seen.zones.of_head(draft.record)


def may_be_apart(record: Record, job: Job, zones: Zones) -> bool:
    return job.slot not in (PRIMARY, EXPORT) and zones.of_head(record) not in (None, job.zone)


def meter(draft: Draft, job: Job) -> None:
    zones = draft.seen.zones
    for boot in newest_by_host(draft.boots(job)).values():
        if job.slot == PRIMARY or not (traffic := boot.heartbeat and boot.heartbeat.traffic):
            continue
        counted = job.metered[1] if job.metered and job.metered[0] == boot.id else 0
        if traffic.size_bytes > counted:
            job.metered = boot.id, traffic.size_bytes
            if zones.of(traffic.address) != zones.of_head(draft.record):
                job.cross_zone_bytes += traffic.size_bytes - counted
