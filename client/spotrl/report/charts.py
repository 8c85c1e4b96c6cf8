"""Lays out charts, for the templates to draw as SVG."""

import bisect
import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TypeVar

from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from spotrl_contract.protocol.record import Event, Record
from spotrl_contract.storage.metrics import Line

Item = TypeVar("Item")
Point = tuple[float, float]

_MOST_POINTS = 400
_RESAMPLES = 500
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 468, 10, 200


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """Evenly spaced ones, always with the last."""
    if len(items) <= most:
        return list(items)
    if most == 1:
        return [items[-1]]
    return [items[(len(items) - 1) * n // (most - 1)] for n in range(most)]


def number(value: float) -> str:
    for least, size, suffix in ((1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if abs(value) >= least:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


def time_unit(longest_s: float) -> tuple[str, int]:
    """Its name, and its length in seconds."""
    return ("hours", 3600) if longest_s > 7200 else ("minutes", 60)


class Axis:
    def __init__(self, values: Iterable[float], start: float, end: float) -> None:
        values = list(values) or [0]
        self._low, self._start, self._end = min(values), start, end
        self._span = max(values) - self._low
        if self._span <= 1e-9 * abs(self._low):
            self._low, self._span = self._low - max(abs(self._low), 1) / 2, max(abs(self._low), 1)

    def at(self, value: float) -> float:
        return round(self._start + (value - self._low) / self._span * (self._end - self._start), 1)

    @property
    def ticks(self) -> list[float]:
        unit = 10 ** math.floor(math.log10(self._span / 5))
        gap = next(unit * n for n in (1, 2, 5, 10) if unit * n >= self._span / 6)
        first, last = math.ceil(self._low / gap), math.floor((self._low + self._span) / gap)
        return [n * gap for n in range(first, last + 1)]


@dataclass(frozen=True)
class Series:
    line: list[Point]
    band: list[Point] = field(default_factory=list)
    name: str = ""  # For a legend.


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    kind: str
    text: str


@dataclass
class Chart:
    title: str
    unit: str
    line: list[Point] = field(default_factory=list)
    faint: list[list[Point]] = field(default_factory=list)
    band: list[Point] = field(default_factory=list)
    marks: list[tuple[float, str]] = field(default_factory=list)  # Interruptions.
    changes: list[tuple[float, str]] = field(default_factory=list)  # By resumes.
    best: Point | None = None
    series: list[Series] = field(default_factory=list)  # Each in a colour of its own.
    levels: dict[str, float] = field(default_factory=dict)  # Baselines.
    dots: list[Dot] = field(default_factory=list)
    x_ticks: dict[float, str] = field(default_factory=dict)  # If given, they span the axis.

    def __post_init__(self) -> None:
        every = [*self.line, *self.band, *(point for line in self.faint for point in line)]
        every += [self.best] if self.best else []
        every += [point for series in self.series for point in (*series.line, *series.band)]
        every += [(dot.x, dot.y) for dot in self.dots]
        every += [(0, level) for level in self.levels.values()]
        places = [0, *(x for x, _ in (*every, *self.marks, *self.changes))]
        self.x = Axis(self.x_ticks or places, _LEFT, _RIGHT)
        self.x_ticks = self.x_ticks or {tick: number(tick) for tick in self.x.ticks}
        self.y = Axis((y for _, y in every), _BOTTOM, _TOP)

    def path(self, points: list[Point]) -> str:
        return " ".join(f"{self.x.at(x)},{self.y.at(y)}" for x, y in spread(points, _MOST_POINTS))


def scored_lines(curve: list[Line]) -> list[Line]:
    return [line for line in curve if line.get("episode_return") is not None]


def returns(record: Record, curve: list[Line], events: list[Event]) -> list[Chart]:
    """Against steps, and against the clock."""
    scored, best = scored_lines(curve), record.checkpoint(record.best)
    if not scored:
        return []
    start, times = record.created_at.timestamp(), [line["time"] for line in curve]
    unit, unit_s = time_unit(times[-1] - start)
    lost = [
        (event.at.timestamp(), event.text)
        for event in events
        if event.kind in ("interruption", "failure")
    ]
    changes = [(change.at.timestamp(), "\n".join(change.lines)) for change in record.changes]
    at_best = best and min(scored, key=lambda n: abs(n["iteration"] - best.progress.iteration))

    def steps(time: float) -> float:
        return float(curve[done - 1]["env_steps"]) if (done := bisect.bisect(times, time)) else 0

    return [
        Chart(
            f"Return against {against}",
            label,
            [(place(line["time"]), line["episode_return"]) for line in scored],
            marks=[(place(time), text) for time, text in spread(lost, _MOST_POINTS)],
            changes=[(place(time), text) for time, text in changes],
            best=(place(at_best["time"]), at_best["episode_return"]) if at_best else None,
            levels=_levels(record, "training"),
        )
        for against, label, place in (
            ("steps", "steps", steps),
            ("time", f"{unit} since submission", lambda time: (time - start) / unit_s),
        )
    ]


def evaluations(record: Record, curve: list[Line]) -> Chart | None:
    lines = (line for line in curve if "episode_return" in line.get("evaluation", {}))
    points = [(line["env_steps"], line["evaluation"]["episode_return"]) for line in lines]
    title, levels = "Evaluation, without exploration", _levels(record, "evaluation")
    return Chart(title, "steps", points, levels=levels) if points else None


def _levels(record: Record, kind: str) -> dict[str, float]:
    found = {name: getattr(reference, kind) for name, reference in record.baselines.items()}
    return {name: returns.mean for name, returns in found.items() if returns}


def of_group(curve: list[Line], group: str, prefix: str = "") -> list[Chart]:
    points = defaultdict(list)
    for line in curve:
        for name, value in line.get(group, {}).items():
            points[name].append((line["env_steps"], value))
    return [Chart(prefix + name, "steps", points[name]) for name in sorted(points)]


class _Episode(BaseModel):
    returns: list[FiniteFloat]
    actions: dict[str, list[FiniteFloat]]


def of_episode(text: str) -> list[Chart]:
    """One test episode of the policy, beside the same episode of each rule."""
    try:
        episodes = TypeAdapter(dict[str, _Episode]).validate_json(text)
    except ValidationError:  # There is no model yet, or an earlier release exported it.
        return []
    if len(episodes) > 2:  # Beside a rule, it would only hide the other two.
        episodes.pop("random play", None)
    plots = defaultdict(list)
    for name, episode in episodes.items():
        for title, values in {"Return so far": episode.returns, **episode.actions}.items():
            plots[title].append(Series(list(enumerate(values)), name=name))
    return [Chart(title, "steps", series=series) for title, series in plots.items()]


def interquartile_mean(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return fmean(ordered[len(ordered) // 4 : len(ordered) - len(ordered) // 4])


def over_seeds(curves: list[list[Line]]) -> Chart | None:
    scored = filter(None, map(scored_lines, curves))
    runs = [[(n["env_steps"], n["episode_return"]) for n in lines] for lines in scored]
    if not runs:
        return None
    title = f"Interquartile mean of {len(runs)} runs' returns, with a 95% confidence band"
    middle = pooled(runs)
    return Chart(title, "steps", middle.line, faint=runs, band=middle.band)


def pooled(runs: list[list[Point]]) -> Series:
    """With a 95% bootstrap interval (Agarwal et al., 2021). A run that has ended keeps its last."""
    first, last = max(run[0][0] for run in runs), max(run[-1][0] for run in runs)
    rng, line, lows, highs = random.Random(0), [], [], []
    draws = [rng.choices(range(len(runs)), k=len(runs)) for _ in range(_RESAMPLES)]
    for x in (first + (last - first) * n / 100 for n in range(101)):
        values = [run[bisect.bisect(run, (x, math.inf)) - 1][1] for run in runs]
        means = sorted(interquartile_mean(values[n] for n in draw) for draw in draws)
        line.append((x, interquartile_mean(values)))
        lows.append((x, means[_RESAMPLES // 40]))
        highs.append((x, means[-1 - _RESAMPLES // 40]))
    return Series(line, lows + highs[::-1])
