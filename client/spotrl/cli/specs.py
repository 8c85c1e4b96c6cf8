"""Commands that read or try a spec."""

import json
from pathlib import Path
from typing import Annotated

import typer

import spotrl
from spotrl.cli import head_start
from spotrl.cli.arguments import Json, Set, SpecFile, overrides_of
from spotrl.cli.output import say


def init(
    spec: Annotated[Path, typer.Argument(metavar="SPEC")] = Path("job.yaml"),
    env: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also write src/NAME.py, an env and a rule.")
    ] = None,
) -> None:
    """Write a commented spec."""
    code = f" and {spec.parent / 'src' / env.partition(':')[0]}.py" if env else ""
    say(f"wrote {spotrl.init(spec, env=env)}{code}; try: spotrl run {spec}")


def validate(spec: SpecFile, set_: Set = None) -> None:
    """Print the resolved spec as JSON, or every fault in it."""
    print(spotrl.validate(spec, overrides_of(set_)).model_dump_json(indent=2))


def schema() -> None:
    """Print the spec's JSON Schema, for an editor."""
    print(json.dumps(spotrl.schema(), indent=1))


def check(spec: SpecFile, set_: Set = None, as_json: Json = False) -> None:
    """Train briefly on this machine. Export it or, for a command, kill it and start it again."""
    head_start.take()
    is_command = spotrl.validate(spec, overrides := overrides_of(set_)).command
    plan = "running the command until it saves, then killing it and starting it again"
    say(plan if is_command else "training one iteration, then exporting", error=True)
    found = spotrl.check(spec, overrides)
    say(json.dumps(vars(found)) if as_json else "\n".join(found.lines))
    if vars(found).get("went_on") is False:
        raise typer.Exit(1)
