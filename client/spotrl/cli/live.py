"""The live view in a terminal. All text goes in as `Text`, so none of it is read as markup."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from spotrl.api.run import Run
from spotrl.cli import narration
from spotrl.cli.narration import View
from spotrl.history import costs, leaderboard
from spotrl.report.charts import number, spread
from spotrl.text import clock, length, plain
from spotrl_contract.protocol.node_files import Progress, is_countable
from spotrl_contract.protocol.record import Record
from spotrl_contract.storage.metrics import Line

_BLOCKS = "▁▂▃▄▅▆▇█"
_RECENT = 20
_MOST_MACHINES = 8


def follow(runs: list[Run], after_event: int) -> None:
    """What happens scrolls by above a panel that says how things stand."""
    console = Console(highlight=False)
    with Live(console=console, auto_refresh=False) as live:
        for views, lines in narration.follow(runs, after_event, with_progress=False):
            for line in lines:
                console.print(Text(plain(line)), soft_wrap=True)
            live.update(picture(views, datetime.now(UTC)), refresh=True)


def picture(views: list[View], now: datetime) -> RenderableType:
    panels = []
    for view in views:
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim")
        for label, value in _rows(view, now, brief=len(views) > 1):
            table.add_row(Text(label), Text(plain(value)) if isinstance(value, str) else value)
        title = Text(f"{view.record.name}: {view.record.state}")
        body = Group(table, _standings(view.record)) if view.record.search else table
        panels.append(Panel(body, title=title, title_align="left"))
    return Group(*panels)


def _standings(search: Record) -> Text:
    return Text(f"\n{narration.standings(search)}", no_wrap=True, overflow="ellipsis")


def _rows(view: View, now: datetime, brief: bool) -> Iterator[tuple[str, RenderableType]]:
    record, curve = view.record, view.curve
    yield from [("search", leaderboard.spending(record))] if record.search else _goals(view)
    if scores := [line["episode_return"] for line in curve if line["episode_return"] is not None]:
        low, span = min(scores), max(scores) - min(scores) or 1
        bars = "".join(_BLOCKS[round((score - low) / span * 7)] for score in spread(scores, 40))
        yield "return", f"{bars}  {number(scores[-1])}"
    for wait in record.waiting[: 1 if brief else 4]:
        waited = length((now - wait.since).total_seconds())
        yield "waiting", f"for {wait.what}, since {clock(wait.since)} ({waited})"
    yield from (("warning", text) for text in record.warnings.values())
    if brief:
        return
    yield from (("deadline", text) for text in narration.deadline(record))
    if speed := _rate(curve, "env_steps"):
        yield "speed", f"{speed:,.0f} steps a second"
    if latest := record.checkpoint("latest"):
        age = length((now - latest.at).total_seconds())
        yield "checkpoint", f"iteration {latest.progress.iteration}, {age} ago"
    machines = [(job.slot, narration.machine(record, job)) for job in record.jobs.values()]
    yield from machines[:_MOST_MACHINES]
    for text, count in Counter(text for _, text in machines[_MOST_MACHINES:]).items():
        yield f"{count} more", text
    yield "used", f"{costs.bill([record], now).summary}; {narration.interruptions(record)}"


def _goals(view: View) -> Iterator[tuple[str, RenderableType]]:
    curve = view.curve
    progress = view.record.progress
    if curve:
        progress = Progress.model_validate(curve[-1] | {"policy_return": progress.policy_return})
    for rule, (now, goal) in progress.toward(view.record.spec.stop).items():
        show = length if rule == "time" else number
        text = f"{'none yet' if now is None else show(now)} of {show(goal)}"
        row = Table.grid(padding=(0, 2))
        if not is_countable(rule) or now is None:
            yield f"stop.{rule}", text
            continue
        rate = _rate(curve, {"iterations": "iteration", "time": "training_s"}.get(rule, rule))
        if rate and now < goal and not view.record.training_ending:
            text += f", {length((goal - now) / rate)} left"
        row.add_row(ProgressBar(goal, now, width=24), Text(text))
        yield f"stop.{rule}", row


def _rate(curve: list[Line], field: str) -> float | None:
    """Per second of recent training. The first iteration is mostly start-up."""
    recent = curve[-_RECENT:]
    seconds = recent[-1]["training_s"] - recent[0]["training_s"] if recent else 0
    return (recent[-1][field] - recent[0][field]) / seconds if seconds > 0 else None
