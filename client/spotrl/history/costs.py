"""What runs have cost, and the most that they can."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from spotrl.history.summaries import RunSummary
from spotrl_contract.protocol.record import Record
from spotrl_contract.protocol.usage import traffic_dollars
from spotrl_contract.spec import search_plan
from spotrl_contract.spec.checks import search_checks
from spotrl_contract.spec.checks.validation import varied
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.spec.schema.sections import Machines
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
    traffic_dollars: float = 0  # Between zones.

    @property
    def dollars(self) -> float | None:
        priced = [row.dollars for row in self.rows if row.dollars is not None]
        return sum(priced) + self.traffic_dollars if priced or self.traffic_dollars else None

    @property
    def instance_hours(self) -> float:
        return sum(row.machine_s for row in self.rows) / 3600

    @property
    def summary(self) -> str:
        text = f"{self.instance_hours:.2f} instance-hours"
        if self.dollars is None:
            return text
        unpriced = ", ".join({row.instance_type: 0 for row in self.rows if row.price is None})
        text += f", ${self.dollars:,.2f}"
        if self.traffic_dollars:
            text += f" (${self.traffic_dollars:,.2f} of it traffic between zones)"
        return text + (f" without {unpriced}" if unpriced else "")


def bill(statuses: Sequence[RunSummary | Record], now: datetime) -> Bill:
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
    traffic = sum(traffic_dollars([*status.usage, *status.jobs.values()]) for status in statuses)
    return Bill([row for row in rows.values() if row.machine_s > 0], traffic)


def most_instance_hours(status: Record) -> float:
    return _most(status, variants(status.spec), lambda _: 1, None)


def most_dollars(status: Record) -> float | None:
    specs, prices = variants(status.spec), status.spec.prices
    if any(spec.instance_types - prices.keys() for spec in specs):
        return None

    def dearest(group: Machines) -> float:
        return max(prices[name] for name in group.instance_type)

    return _most(status, specs, dearest, status.spec.limits.dollars)


def variants(spec: Spec) -> list[Spec]:
    """The spec itself or, for a search, trials' specs that cover its space."""
    return list(search_checks.variants(spec, spec.search, varied)) if spec.search else [spec]


def _most(
    status: Record, specs: list[Spec], rate: Callable[[Machines], float], limit: float | None
) -> float:
    """Until it ends, if everything goes wrong and every export runs out of time."""
    search, hours = status.spec.search, status.spec.limits.instance_hours
    kinds = defaultdict(list)  # The worst of each group counts.
    for key, group in (group for spec in specs for group in spec.groups.items()):
        kinds[key].append(group)
    export_rate = max(map(rate, kinds.pop("export")))
    rates = {key: max(map(rate, groups)) for key, groups in kinds.items()}
    hourly = sum(rates[key] * _most_machines(groups) for key, groups in kinds.items())
    starts = sum(search_plan.planned(search)) + search_plan.fresh_trainings(search) if search else 1
    bounds = [starts * hourly * status.max_run_hours, hours and hours * max(rates.values()), limit]
    training = min(bound for bound in bounds if bound is not None)
    stopping = hourly * (search.parallel if search else 1) * (deadlines.STOP_AGAIN / _HOUR)
    tries = max(spec.limits.retries for spec in specs) + 1
    return training + stopping + tries * export_rate * (deadlines.LONGEST_EXPORT / _HOUR)


def _most_machines(groups: list[Machines]) -> int:
    """A slot that has fallen back can hold two machines while it hands over."""
    count = max(group.count for group in groups)
    return 2 * count if any(group.falls_back for group in groups) else count
