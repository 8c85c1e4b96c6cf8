"""Commands that show a run, or bring its results."""

import json
from pathlib import Path
from typing import Annotated

import typer

import spotrl
from spotrl.cli.arguments import Json, Name, Out, StackName, States, check_out, runs_of, single
from spotrl.cli.output import say


def list_runs(
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Only those active since, like 7d.")
    ] = None,
    state: States = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="KEY[=VALUE]", help="Only those with this tag.")
    ] = None,
    sort: Annotated[
        str, typer.Option(metavar="BY", help="created, name, steps, return or time.")
    ] = "created",
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """List the runs, groups and searches."""
    from spotrl.cli import tables

    with spotrl.connect(stack) as client:
        found = client.summaries(since=since, state=state or (), tag=tag or (), sort=sort)
    if as_json:
        print(json.dumps([s.model_dump(mode="json") for n in found for s in n.statuses], indent=2))
    elif found:
        say(tables.of_runs(found))


def audit(
    name: Annotated[str | None, typer.Argument(metavar="[RUN]")] = None,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """Show who submitted, stopped, resumed, exported, deleted or restored runs."""
    from spotrl.cli import tables

    with spotrl.connect(stack) as client:
        deeds = client.audit(name)
    if as_json:
        print(json.dumps([deed.model_dump(mode="json") for deed in deeds], indent=2))
    else:
        say(tables.of_deeds(deeds) if deeds else f"the log has nothing on {name or 'any run'}")


def status(name: Name, stack: StackName = None, as_json: Json = False) -> None:
    """Show what a run is doing or waiting for, or why it ended."""
    from spotrl.cli.narration import summary

    with spotrl.connect(stack) as client:
        found = client.run(name)
        statuses = [run.status() for run in runs_of(found)]
    if as_json:
        dumped = [status.model_dump(mode="json") for status in statuses]
        print(json.dumps(dumped if isinstance(found, spotrl.Group) else dumped[0], indent=2))
    else:
        say("\n\n".join("\n".join(summary(status)) for status in statuses))


def watch(name: Name, stack: StackName = None, as_json: Json = False) -> None:
    """Follow a run until it ends. Leaving does not stop it."""
    from spotrl.cli import following, narration

    with spotrl.connect(stack) as client:
        runs = runs_of(found := client.run(name))
        if as_json:
            revisions: dict[str, int] = {}
            for views, _ in narration.follow(runs, 0):
                for record in (view.record for view in views):
                    if revisions.get(record.name) != record.revision:
                        print(json.dumps(record.model_dump(mode="json")), flush=True)
                    revisions[record.name] = record.revision
        else:
            following.show(found, stack)
        raise typer.Exit(any(run.status().state != "succeeded" for run in runs))


def logs(
    name: Name,
    node: Annotated[str | None, typer.Option(help="Like primary, secondary.0.1 or export.")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the run ends.")] = False,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """Print the nodes' logs, across restarts."""
    with spotrl.connect(stack) as client:
        for who, line in single(client.run(name)).logs(node, follow):
            say(json.dumps({"node": who, "line": line}) if as_json else f"{who}  {line}")


def fetch(name: Name, out: Out = None, stack: StackName = None) -> None:
    """Download a run's status, metrics, report, model and files."""
    check_out(out)
    with spotrl.connect(stack) as client:
        say(f"results are in {client.run(name).fetch(out or Path('out') / name)}")


def report(name: Name, out: Out = None, stack: StackName = None) -> None:
    """Write a run's report, one HTML file, during the run or after it."""
    check_out(out, takes_model=False)
    with spotrl.connect(stack) as client:
        page, path = client.run(name).report(), (out or Path("out") / name) / "report.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, "utf-8")
    say(f"open {path}")


def sync(
    name: Name,
    to: Annotated[str, typer.Option(metavar="mlflow", help="At MLFLOW_TRACKING_URI.")],
    stack: StackName = None,
) -> None:
    """Copy what is new of a run's settings, metrics and model to a tracker."""
    with spotrl.connect(stack) as client:
        for run in runs_of(client.run(name)):
            new = run.sync(to)
            added = f"{new.settings} settings, {new.iterations:,} iterations"
            model = " and the model" if new.model else ""
            say(f"{run.name}: added {added}{model} to {new.run_id} at {new.address}")
