"""Commands that show a run, or bring and play its results."""

import json
import statistics
from pathlib import Path
from typing import Annotated

import typer

import spotrl
from spotrl.cli.arguments import Json, Name, Out, StackName, check_out, runs_of, single
from spotrl.cli.output import say


def list_runs(stack: StackName = None, as_json: Json = False) -> None:
    """List the runs and groups."""
    from spotrl.cli.narration import table

    listed = {}
    with spotrl.connect(stack) as client:
        for each in client.runs():
            try:
                listed[each.name] = [run.status() for run in runs_of(each)]
            except spotrl.SpotrlError as error:
                say(str(error), error=True)
    listed = dict(sorted(listed.items(), key=lambda item: item[1][0].created_at))
    if as_json:
        print(
            json.dumps(
                [s.model_dump(mode="json") for each in listed.values() for s in each], indent=2
            )
        )
    elif listed:
        say("\n".join(table(listed)))


def status(name: Name, stack: StackName = None, as_json: Json = False) -> None:
    """Show what a run is doing or waiting for, or why it ended."""
    from spotrl.cli.narration import summary

    with spotrl.connect(stack) as client:
        found = client.run(name)
        statuses = [run.status() for run in runs_of(found)]
    if as_json:
        dumped = [each.model_dump(mode="json") for each in statuses]
        print(json.dumps(dumped if isinstance(found, spotrl.Group) else dumped[0], indent=2))
    else:
        say("\n\n".join("\n".join(summary(each)) for each in statuses))


def watch(name: Name, stack: StackName = None, as_json: Json = False) -> None:
    """Follow a run until it ends. Leaving does not stop it."""
    from spotrl.cli import following, narration

    with spotrl.connect(stack) as client:
        runs, revisions = runs_of(found := client.run(name)), dict[str, int]()
        if not as_json:
            following.show(found, stack)
        for views, _ in narration.follow(runs, 0) if as_json else []:
            for record in (view.record for view in views):
                if revisions.get(record.name) != record.revision:
                    print(json.dumps(record.model_dump(mode="json")), flush=True)
                revisions[record.name] = record.revision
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
    check_out(out)
    with spotrl.connect(stack) as client:
        page, path = client.run(name).report(), (out or Path("out") / name) / "report.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, "utf-8")
    say(f"open {path}")


def evaluate(
    model: Annotated[Path, typer.Argument(help="A fetched model's folder.")],
    episodes: Annotated[int, typer.Option(min=1)] = 20,
    source: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="The env's code.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Play an exported model, with no cluster."""
    returns = spotrl.evaluate(model, episodes, source or [])
    mean, spread = statistics.fmean(returns), statistics.pstdev(returns)
    text = f"return {mean:.1f} ± {spread:.1f} over {episodes} episodes"
    say(json.dumps({"episode_return": mean, "returns": returns}) if as_json else text)
