"""Commands that put a model to work."""

import json
from contextlib import suppress
from typing import Annotated

import typer

import spotrl
from spotrl.cli.arguments import Json, StackName, single
from spotrl.cli.output import say


def publish(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]")] = None,
    name: Annotated[str | None, typer.Option("--as", metavar="NAME", help="The live name.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Although a baseline beats it.")] = False,
    remove: Annotated[str | None, typer.Option(metavar="NAME", help="Take a name away.")] = None,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """Make a run's model live under a name. Alone, list the names."""
    from spotrl.cli import tables

    if bool(run) != bool(name) or (remove and run) or (force and not run):
        raise spotrl.RefusedError("give RUN --as NAME, or --remove NAME, or nothing to list them")
    with spotrl.connect(stack) as client:
        if run and name:
            single(client.run(run)).publish(name, force=force)
        elif remove:
            client.unpublish(remove)
        found = [entry for entry in client.published() if name in (None, entry.name)]
    if as_json:
        print(json.dumps([entry.model_dump(mode="json") for entry in found], indent=2))
    elif remove:
        say(f"{remove} is no longer published")
    else:
        rows = [[p.name, p.run, f"{p.at.astimezone():%F %R}", p.verdict or ""] for p in found]
        say(tables.aligned(rows) if rows else "nothing is published")


def serve(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A folder, a name or a run.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8080,
    stack: StackName = None,
) -> None:
    """Answer TensorFlow Serving's predict JSON at /invocations, on this machine alone."""
    from spotrl.artifacts import loading

    loaded = loading.model_of(model, stack)
    from spotrl.artifacts.server import Server

    with Server(loaded, port) as server, suppress(KeyboardInterrupt):
        say(f"serving {model} at http://127.0.0.1:{server.server_port}/invocations")
        server.serve_forever()
