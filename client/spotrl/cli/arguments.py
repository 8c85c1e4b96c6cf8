"""The arguments and options that commands share, and what they stand for."""

import os
import tempfile
from pathlib import Path
from typing import Annotated

import typer

import spotrl

SpecFile = Annotated[Path, typer.Argument(metavar="SPEC", help="A YAML or JSON spec.")]
Name = Annotated[str, typer.Argument(metavar="RUN", help="A run's name.")]
States = Annotated[
    list[str] | None, typer.Option("--state", metavar="STATE", help="Only those in this state.")
]
StackName = Annotated[str | None, typer.Option(metavar="NAME", help="Use this stack on AWS.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where results go (out/RUN).")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Checkpoint = Annotated[str | None, typer.Option(metavar="ID", help="best, latest or an id.")]


def overrides_of(assignments: list[str] | None) -> dict[str, object]:
    from spotrl.submit.specs import parse_overrides

    return parse_overrides(assignments or [])


def runs_of(found: "spotrl.Run | spotrl.Group") -> "list[spotrl.Run]":
    return found.runs if isinstance(found, spotrl.Group) else [found]


def single(found: "spotrl.Run | spotrl.Group") -> "spotrl.Run":
    if isinstance(found, spotrl.Group):
        names = ", ".join(run.name for run in found.runs)
        raise spotrl.RefusedError(f"{found.name} is a group; name one of {names}")
    return found


def check_out(out: Path | None, takes_model: bool = True) -> None:
    """Before the work whose results are to go there."""
    from spotrl.artifacts import results

    folder = (out or Path("out")).absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise spotrl.RefusedError(f"--out {folder}: a file is in the way; name a folder")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        why = f"cannot write in {nearest} ({error.strerror}); name another folder"
        raise spotrl.RefusedError(f"--out {folder}: {why}") from None
    if out and takes_model:
        results.require_own_model(folder)
