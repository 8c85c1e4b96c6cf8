"""What runs have cost, and the most that they can."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from spotrl.briefs import Brief
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec import search_checks, search_plan
from spotrl_contract.spec.checks import varied
from spotrl_contract.spec.model import Spec
from spotrl_coordinator.decide import deadlines

_HOUR = timedelta(hours=1)


@dataclass
class Row:
    instance_type: str
    spot: bool
    price: float | None
    machine_s: float = 0
    billable_s: float = 0  # SageMaker gives the spot discount as fewer seconds.

    @property
    def saving(self) -> float:
        return max(1 - self.billable_s / self.machine_s, 0)

    @property
    def dollars(self) -> float | None:
        return None if self.price is None else self.price * self.billable_s / 3600


@dataclass(frozen=True)
class Bill:
    rows: list[Row]

    @property
    def dollars(self) -> float | None:
        priced = [row.dollars for row in self.rows if row.dollars is not None]
        return sum(priced) if priced else None

    @property
    def instance_hours(self) -> float:
        return sum(row.machine_s for row in self.rows) / 3600

    @property
    def summary(self) -> str:
        text = f"{self.instance_hours:.2f} instance-hours"
        if self.dollars is None:
            return text
        unpriced = ", ".join({row.instance_type: 0 for row in self.rows if row.price is None})
        return f"{text}, ${self.dollars:,.2f}" + (f" without {unpriced}" if unpriced else "")


def bill(statuses: Sequence[Brief | Record], now: datetime) -> Bill:
    rows: dict[tuple[str, bool], Row] = {}
    for status in statuses:
        ended = [(u.instance_type, u.spot, u.machine_s, u.billable_s) for u in status.usage]
        live = [
            (j.instance_type, j.spot, j.instance_s(now), j.instance_s(now))
            for j in status.jobs.values()
        ]
        for name, spot, machine_s, billable_s in ended + live:
            row = rows.setdefault((name, spot), Row(name, spot, status.spec.prices.get(name)))
            row.machine_s += machine_s
            row.billable_s += billable_s
    return Bill([row for row in rows.values() if row.machine_s > 0])


def most_instance_hours(status: Record) -> float:
    """Until it ends, if everything goes wrong and every export runs out of time."""
    spec, search = status.spec, status.spec.search
    specs = list(search_checks.variants(spec, search, varied)) if search else [spec]
    machines = _most_machines(specs)
    starts = sum(search_plan.planned(search)) + search_plan.fresh_trainings(search) if search else 1
    longest = starts * machines * status.max_run_hours
    training = min(longest, spec.limits.instance_hours or float("inf"))
    stopping = machines * (search.parallel if search else 1) * (deadlines.STOP_AGAIN / _HOUR)
    tries = max(each.limits.retries for each in specs) + 1
    return training + stopping + tries * (deadlines.LONGEST_EXPORT / _HOUR)


def _most_machines(specs: list[Spec]) -> int:
    """With the worst of each group in any of these."""
    kinds = defaultdict(list)
    for key, group in (each for spec in specs for each in spec.groups.items()):
        kinds[key].append(group)
    del kinds["export"]
    # A slot that has fallen back can hold two machines while it hands over.
    return sum(
        max(each.count for each in groups) * (1 + any(each.falls_back for each in groups))
        for groups in kinds.values()
    )
