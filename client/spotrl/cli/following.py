"""How a command stays with its runs until they end, and what it says if it has to leave."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from spotrl.api.group import Group
from spotrl.api.run import Run
from spotrl.api.search import Search
from spotrl.cli import live, narration
from spotrl.cli.arguments import runs_of
from spotrl.cli.output import say
from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol.record import Record


def ceiling(found: Run | Group) -> tuple[dict[str, float | None], str]:
    runs, limits = runs_of(found), runs_of(found)[0].status().spec.limits
    hours, each = math.ceil(sum(run.most_instance_hours() for run in runs)), runs[0].most_dollars()
    dollars = None if each is None else math.ceil(100 * each * len(runs)) / 100
    text = f"{found.name} can use at most {hours:,} instance-hours"
    text += f", and cost at most ${dollars:,.2f} in machines" if dollars else ""
    if limits.dollars and dollars:
        text += ": limits.dollars, then stopping, and an export that fails every time"
    elif not (limits.instance_hours or limits.dollars):
        text += f"; set limits.{'dollars' if dollars else 'instance_hours'} to lower that"
    return {"most_instance_hours": hours, "most_dollars": dollars}, text


@contextmanager
def warning_if_left(stack: str | None, name: str | None) -> Iterator[None]:
    """Whatever ends the command, a stack's run goes on and is billed, so the user must be told."""
    try:
        yield
    except BaseException as error:
        if not stack or isinstance(error, RefusedError):
            raise
        what = "The run goes" if name else "If the spec got through, its run goes"
        say(f"{what} on (see `spotrl list --stack {stack}`).", error=True)
        say(f"To stop it: spotrl stop {name or 'RUN'} --stack {stack}", error=True)
        raise typer.Exit(1) if isinstance(error, KeyboardInterrupt) else error from None


def show(found: Run | Group, stack: str | None, after_event: int = 0) -> None:
    with warning_if_left(stack, found.name):
        if not after_event and (stack or isinstance(found, Search)):
            say(ceiling(found)[1])
        if sys.stdout.isatty():
            live.follow(runs_of(found), after_event)
            return
        for _, lines in narration.follow(runs_of(found), after_event):
            for line in lines:
                say(line)
        if isinstance(found, Search):
            say(narration.standings(found.status()))


def follow_and_fetch(
    found: Run | Group,
    out: Path | None,
    stack: str | None,
    after_event: int = 0,
    goal: Callable[[Record], bool] = lambda status: status.state == "succeeded",
) -> None:
    try:
        show(found, stack, after_event)
    except KeyboardInterrupt:
        if stack:  # Never stop by accident what was meant to go on.
            raise
        say("saving a checkpoint and stopping; interrupt again to leave at once")
        found.stop()
        for run in runs_of(found):
            say(f"{run.wait().state}; go on with: spotrl resume {run.name}")
    statuses = [run.status() for run in runs_of(found)]
    folder = found.fetch(out or Path("out") / found.name)
    for traceback in {status.traceback for status in statuses if status.traceback}:
        say(traceback, error=True)
    say(f"results are in {folder}; open {folder / 'report.html'}")
    for status in (status for status in statuses if status.verdict):
        say(f"{status.name}: {status.verdict}" if len(statuses) > 1 else f"{status.verdict}")
    raise typer.Exit(0 if all(map(goal, statuses)) else 1)
