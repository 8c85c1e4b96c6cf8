"""Machine time, as a record keeps it."""

from collections.abc import Iterable

from pydantic import BaseModel


class Usage(BaseModel):
    """Instance-seconds of one instance type in one market."""

    instance_type: str
    spot: bool
    machine_s: float = 0
    billable_s: float = 0


def summed(usages: Iterable[Usage]) -> list[Usage]:
    sums: dict[tuple[str, bool], Usage] = {}
    for usage in usages:
        empty = Usage(instance_type=usage.instance_type, spot=usage.spot)
        total = sums.setdefault((usage.instance_type, usage.spot), empty)
        total.machine_s += usage.machine_s
        total.billable_s += usage.billable_s
    return list(sums.values())
