"""A search's charts."""

import math
from typing import Any

from spotrl.history import leaderboard
from spotrl.history.leaderboard import Row
from spotrl.report import charts
from spotrl.report.charts import Chart, Dot, Series
from spotrl_contract.spec.schema.search import Distribution
from spotrl_contract.storage.metrics import Line

_MOST_NAMED_VALUES = 8


def curves(rows: list[Row], by_run: dict[str, list[Line]]) -> Chart | None:
    """A dot marks where each trial stopped. The best one's runs are drawn over the rest."""
    lines = {
        run: [(line["env_steps"], line["episode_return"]) for line in curve]
        for run, curve in by_run.items()
        if curve
    }
    if not lines:
        return None
    best = [line for run, line in lines.items() if f"{run}.".startswith(f"{rows[0].run}.")]
    return Chart(
        "Every trial's return, and where it stopped",
        "steps",
        faint=list(lines.values()),
        series=[Series(line) for line in best],
        dots=[_dot(row, *lines[row.run][-1]) for row in reversed(rows) if row.run in lines],
    )


def against(key: str, distribution: Distribution, rows: list[Row], measure: str) -> Chart:
    """Lists are spaced evenly, and a `loguniform` by its logarithm."""
    names = [leaderboard.as_text(value) for value in distribution.listed]

    def place(value: Any) -> float:
        if names:
            return names.index(leaderboard.as_text(value))
        return math.log10(value) if distribution.loguniform else float(value)

    scored = [(row, row.score) for row in reversed(rows) if row.score is not None]
    dots = [_dot(row, place(row.values[key]), score) for row, score in scored]
    ticks: dict[float, str]
    if names:
        named = charts.spread(list(enumerate(names)), _MOST_NAMED_VALUES)
        ticks = {-0.5: "", **dict(named), len(names) - 0.5: ""}
    else:
        quartiles = [distribution.draw(n / 4) for n in range(5)]
        ticks = {place(value): f"{value:.3g}" for value in quartiles}
    return Chart(f"{measure} against {key}", key, dots=dots, x_ticks=ticks)


def _dot(row: Row, x: float, y: float) -> Dot:
    return Dot(x, y, row.state.split()[0], f"{row.label}: {row.state}, at {row.trained:.0%}")
