"""Samples that cross zones can cost more than the machines, so secondaries go where the head is."""

from spotrl_contract.protocol.record import PRIMARY, Job, Record
from spotrl_coordinator.decide.draft import Draft, is_secondary
from spotrl_coordinator.decide.facts import Zones, newest_by_host

_WORTH_MOVING_BYTES = 2.5 * 1024**3  # Five cents, which is about what a new machine's start costs.


def wanted(draft: Draft, slot: str) -> str | None:
    is_free = not is_secondary(slot) or draft.record.slots[slot].roams
    return None if is_free else draft.seen.zones.of_head(draft.record)


def may_be_apart(record: Record, job: Job, zones: Zones) -> bool:
    return is_secondary(job.slot) and zones.of_head(record) not in (None, job.zone)


def meter(draft: Draft, job: Job) -> None:
    zones, epoch = draft.seen.zones, draft.record.epoch
    for boot in newest_by_host(draft.boots(job)).values():
        traffic = boot.heartbeat and boot.heartbeat.traffic
        if job.slot == PRIMARY or not traffic or traffic.epoch != epoch:
            continue
        counter = f"{boot.id}/{epoch}"
        counted = job.metered[1] if job.metered and job.metered[0] == counter else 0
        if traffic.size_bytes > counted:
            job.metered = counter, traffic.size_bytes
            if zones.of(traffic.address) != zones.of_head(draft.record):
                job.cross_zone_bytes += traffic.size_bytes - counted
                if job.zone and job.cross_zone_bytes > _WORTH_MOVING_BYTES:
                    draft.release(job, "the head has moved to another zone")
