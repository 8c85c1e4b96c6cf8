"""Machine time, as a record keeps it."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from spotrl_contract.spec.schema.values import Sparse

_DOLLARS_PER_GB = 0.02  # Between zones: a cent at each end.


class Usage(BaseModel):
    """Instance-seconds of one instance type in one market."""

    instance_type: str
    spot: bool
    machine_s: float = 0
    billable_s: float = 0
    cross_zone_bytes: Sparse[int] = 0


def traffic_dollars(holders: Iterable[Any]) -> float:
    """The cost of traffic between zones, for any mix of `Usage` and `Job`."""
    return float(sum(holder.cross_zone_bytes for holder in holders) * _DOLLARS_PER_GB / 2**30)


def summed(usages: Iterable[Usage]) -> list[Usage]:
    sums: dict[tuple[str, bool], Usage] = {}
    for usage in usages:
        empty = Usage(instance_type=usage.instance_type, spot=usage.spot)
        total = sums.setdefault((usage.instance_type, usage.spot), empty)
        total.machine_s += usage.machine_s
        total.billable_s += usage.billable_s
        total.cross_zone_bytes += usage.cross_zone_bytes
    return list(sums.values())
