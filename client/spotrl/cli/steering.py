"""Commands that start, stop and remove runs."""

import itertools
import json
import re
from pathlib import Path
from typing import Annotated

import typer

import spotrl
from spotrl.cli.arguments import (
    Checkpoint,
    Json,
    Name,
    Out,
    Set,
    SpecFile,
    StackName,
    check_out,
    overrides_of,
    runs_of,
    single,
)
from spotrl.cli.output import say


def _submit(
    client: "spotrl.Client",
    spec: Path,
    overrides: dict[str, object],
    stack: str | None,
    detach: bool,
) -> "spotrl.Run | spotrl.Group":
    from spotrl.cli.following import warning_if_left

    with warning_if_left(stack, None):
        return client.submit(spec, overrides, detach=detach)


def submit(
    spec: SpecFile, set_: Set = None, stack: StackName = None, as_json: Json = False
) -> None:
    """Start a run, and leave it running."""
    from spotrl.cli.following import ceiling

    spotrl.validate(spec, overrides := overrides_of(set_))
    with spotrl.connect(stack) as client:
        hours, text = ceiling(started := _submit(client, spec, overrides, stack, detach=True))
    text += f"\nfollow it with: spotrl watch {started.name}" + (
        f" --stack {stack}" if stack else ""
    )
    names = [run.name for run in runs_of(started)]
    say(
        json.dumps({"name": started.name, "runs": names, "most_instance_hours": hours})
        if as_json
        else text
    )


def run(
    spec: SpecFile,
    out: Out = None,
    set_: Set = None,
    stack: StackName = None,
    interrupt: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE@N", help="Kill a primary or secondary after checkpoint N."),
    ] = None,
) -> None:
    """Submit a spec, follow the run, and fetch its results."""
    from spotrl.cli.following import follow_and_fetch

    overrides = overrides_of(set_)
    has_secondaries = bool(spotrl.validate(spec, overrides).secondary)
    faults = [_fault(text, has_secondaries, stack) for text in interrupt or []]
    check_out(out)
    with spotrl.connect(stack) as client:
        started = _submit(client, spec, overrides, stack, detach=False)
        for each, (role, after) in itertools.product(runs_of(started), faults):
            each.interrupt(role, after)
        follow_and_fetch(started, out, stack)


def _fault(text: str, has_secondaries: bool, stack: str | None) -> tuple[str, int]:
    match = re.fullmatch(r"(primary|secondary)@([1-9]\d{0,8})", text)
    if match is None:
        raise spotrl.RefusedError(f"--interrupt {text}: must be like primary@2 or secondary@1")
    if stack or (match[1] == "secondary" and not has_secondaries):
        raise spotrl.RefusedError(f"--interrupt {text}: needs a local run with such a machine")
    return match[1], int(match[2])


def stop(name: Name, stack: StackName = None) -> None:
    """Save a checkpoint and stop a run's machines."""
    with spotrl.connect(stack) as client:
        (found := client.run(name)).stop()
        for each in runs_of(found):
            say(f"{each.name}: {each.wait().state}")


def resume(
    name: Name,
    checkpoint: Checkpoint = None,
    set_: Set = None,
    out: Out = None,
    stack: StackName = None,
) -> None:
    """Train an ended run on, follow it, and fetch its results."""
    from spotrl.cli.following import follow_and_fetch, warning_if_left

    check_out(out)
    with spotrl.connect(stack) as client:
        seen = (found := single(client.run(name))).status().events[-1].number
        with warning_if_left(stack, name):
            found.resume(checkpoint, overrides_of(set_))
        follow_and_fetch(found, out, stack, seen)


def export(
    name: Name, checkpoint: Checkpoint = None, out: Out = None, stack: StackName = None
) -> None:
    """Export a checkpoint of an ended run, and fetch the model."""
    from spotrl.cli.following import follow_and_fetch, warning_if_left

    check_out(out)
    with spotrl.connect(stack) as client:
        seen = (found := single(client.run(name))).status().events[-1].number
        with warning_if_left(stack, name):
            found.export(checkpoint)
        follow_and_fetch(found, out, stack, seen, goal=lambda status: status.export_ending is None)


def delete(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    stack: StackName = None,
) -> None:
    """Remove an ended run for good, with its checkpoints and its model."""
    with spotrl.connect(stack) as client:
        found = client.run(name)
        if not yes:
            typer.confirm(f"Delete {name}, with every checkpoint and model?", abort=True)
        found.delete()
    say(f"deleted {name}")
