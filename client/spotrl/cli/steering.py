"""Commands that start, stop and remove runs."""

import itertools
import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import spotrl
from spotrl.cli import head_start
from spotrl.cli.arguments import (
    Checkpoint,
    Json,
    Name,
    Out,
    Set,
    SpecFile,
    StackName,
    States,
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
        most, text = ceiling(started := _submit(client, spec, overrides, stack, detach=True))
    text += f"\nfollow it with: spotrl watch {started.name}" + (
        f" --stack {stack}" if stack else ""
    )
    names = [run.name for run in runs_of(started)]
    say(json.dumps({"name": started.name, "runs": names, **most}) if as_json else text)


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
    if stack is None:
        head_start.take()
    from spotrl.cli.following import follow_and_fetch

    overrides = overrides_of(set_)
    has_secondaries = bool(spotrl.validate(spec, overrides).secondary)
    faults = [_fault(text, has_secondaries, stack) for text in interrupt or []]
    check_out(out)
    with spotrl.connect(stack) as client:
        started = _submit(client, spec, overrides, stack, detach=False)
        for member, (role, after) in itertools.product(runs_of(started), faults):
            member.interrupt(role, after)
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
        for member in runs_of(found):
            say(f"{member.name}: {member.wait().state}")


def resume(
    name: Name,
    spec: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take this spec, and its code, as they are.")
    ] = None,
    checkpoint: Checkpoint = None,
    set_: Set = None,
    keep_replay: Annotated[
        bool, typer.Option("--keep-replay", help="Keep the replay buffer, though the task changes.")
    ] = False,
    out: Out = None,
    stack: StackName = None,
) -> None:
    """Train an ended run on, follow it, and fetch its results."""
    from spotrl.cli.following import follow_and_fetch, warning_if_left

    check_out(out)
    with spotrl.connect(stack) as client:
        seen = (found := single(client.run(name))).status().events[-1].number
        with warning_if_left(stack, name):
            found.resume(checkpoint, overrides_of(set_), spec=spec, keep_replay=keep_replay)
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
    names: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...")] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Those that ended before, like 30d.")
    ] = None,
    state: States = None,
    unused: Annotated[
        bool, typer.Option("--unused", help="Also sources and inputs that no run uses.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    stack: StackName = None,
) -> None:
    """Remove ended runs, with their checkpoints and models."""
    from rich.filesize import decimal as size

    with spotrl.connect(stack) as client:
        rule: dict[str, Any] = {"older_than": older_than, "state": state or ()}
        would = client.delete(*names or (), **rule, unused=unused, dry_run=True)
        parts = would.runs | ({"unused sources and inputs": would.unused_bytes} if unused else {})
        for name, size_bytes in parts.items():
            say(f"{name}: {size(size_bytes)}")
        if would.recent_bytes:
            say(f"{size(would.recent_bytes)} more stays for a day: a submission may yet name it")
        if not (would.runs or would.unused_bytes):
            say("there is nothing to delete")
            return
        total = size(sum(parts.values()))
        if not yes:
            final = "for good" + (" (unless the stack has KeepDeletedDays)" if stack else "")
            typer.confirm(f"Delete {total} {final}, with every checkpoint and model?", abort=True)
        client.delete(*would.runs, unused=unused)
    say(f"deleted {', '.join(parts)}")


def restore(name: Name, stack: StackName = None) -> None:
    """Bring back a run that was deleted within the stack's KeepDeletedDays."""
    with spotrl.connect(stack) as client:
        say(f"restored {client.restore(name).name}")
