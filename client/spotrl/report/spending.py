"""Returns against what they took: steps, time and money."""

import itertools
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from spotrl.history import costs
from spotrl.report import Material, charts, timeline
from spotrl.report.charts import Chart, Series
from spotrl_contract.storage.metrics import Line

Stretch = tuple[float, float]  # From and to, as timestamps.


class _Run:
    def __init__(self, material: Material) -> None:
        record, events, now = material.record, material.events, datetime.now(UTC)
        self.lines = charts.spread(charts.scored_lines(material.curve), 400)
        self.bill = costs.bill([record], now)
        start, until = record.created_at.timestamp(), record.state_since if record.ended else now
        spans = itertools.chain(*timeline.lanes(events, record.created_at, until).values())
        self._held = [
            (start + span.start_s, start + span.start_s + span.length_s)
            for span in spans
            if span.doing != "waiting"
        ]
        self._held_s = _within(self._held, until.timestamp()) or 1
        phases = [(e.at.timestamp(), e.text) for e in events if e.kind == "phase"]
        pairs = itertools.pairwise([(start, ""), *phases, (until.timestamp(), "")])
        self._under_way = [(since, to) for (since, phase), (to, _) in pairs if phase != "ended"]

    def seconds(self, line: Line) -> float:
        """Without those from an ending to a resume."""
        return _within(self._under_way, line["time"])

    def share_of_bill(self, line: Line) -> float:
        return _within(self._held, line["time"]) / self._held_s


def _within(stretches: list[Stretch], until: float) -> float:
    return sum(max(min(to, until) - since, 0) for since, to in stretches)


def side_by_side(materials: Iterable[list[Material]]) -> list[Chart]:
    """Each list of runs is one series."""
    groups = [[run for run in map(_Run, group) if run.lines] for group in materials]
    every = [run for runs in groups for run in runs]
    if not every:
        return []
    time_unit, unit_s = charts.time_unit(max(run.seconds(run.lines[-1]) for run in every))
    priced = all(row.price is not None for run in every for row in run.bill.rows)

    def cost(run: _Run, line: Line) -> float:
        whole = run.bill.dollars if priced else run.bill.instance_hours
        return (whole or 0) * run.share_of_bill(line)

    def chart(against: str, unit: str, place: Callable[[_Run, Line], float]) -> Chart:
        series = []
        for runs in groups:
            lines = [[(place(run, n), n["episode_return"]) for n in run.lines] for run in runs]
            series.append(charts.pooled(lines) if len(lines) > 1 else Series((lines or [[]])[0]))
        return Chart(f"Return against {against}", unit, series=series)

    return [
        chart("steps", "steps", lambda _, line: line["env_steps"]),
        chart("time", time_unit, lambda run, line: run.seconds(line) / unit_s),
        chart("cost", "dollars" if priced else "instance-hours", cost),
    ]
