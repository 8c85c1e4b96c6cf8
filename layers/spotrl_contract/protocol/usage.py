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
    for each in usages:
        empty = Usage(instance_type=each.instance_type, spot=each.spot)
        total = sums.setdefault((each.instance_type, each.spot), empty)
        total.machine_s += each.machine_s
        total.billable_s += each.billable_s
    return list(sums.values())
