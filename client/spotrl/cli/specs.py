"""Commands that read or try a spec."""

import json
from pathlib import Path
from typing import Annotated

import typer

import spotrl
from spotrl.cli.arguments import Json, Set, SpecFile, overrides_of
from spotrl.cli.output import say


def init(spec: Annotated[Path, typer.Argument(metavar="SPEC")] = Path("job.yaml")) -> None:
    """Write a commented spec."""
    say(f"wrote {spotrl.init(spec)}; try: spotrl run {spec}")


def validate(spec: SpecFile, set_: Set = None) -> None:
    """Print the resolved spec as JSON, or every fault in it."""
    print(spotrl.validate(spec, overrides_of(set_)).model_dump_json(indent=2))


def schema() -> None:
    """Print the spec's JSON Schema, for an editor."""
    print(json.dumps(spotrl.schema(), indent=1))


def check(spec: SpecFile, set_: Set = None, as_json: Json = False) -> None:
    """Train one iteration on this machine, export it, and print the speed."""
    spotrl.validate(spec, overrides := overrides_of(set_))
    say("training one iteration, then exporting", error=True)
    found = spotrl.check(spec, overrides)
    lines = [
        *found.notes,
        f"sampled {found.steps:,} steps, at {found.steps_per_s:,.0f} a second on one core",
        f"learnt from them in {found.learning_s:.1f} s",
        f"exported and verified: {', '.join(found.formats)}",
    ]
    say(json.dumps(vars(found)) if as_json else "\n".join(lines))
