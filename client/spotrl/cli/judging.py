"""Commands that say how good a policy is."""

import json
from datetime import datetime
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Annotated, Any

import typer

import spotrl
from spotrl.cli.arguments import Checkpoint, Json, Set, StackName, check_out, overrides_of
from spotrl.cli.output import say
from spotrl_contract.text import figure

if TYPE_CHECKING:
    from spotrl.artifacts.models import Evaluation

_OUT = Path("out")


def compare(
    names: Annotated[list[str], typer.Argument(metavar="RUN...", help="Runs, groups or searches.")],
    by: Annotated[
        str, typer.Option(metavar="KEY", help="Or a key of record.info; -KEY if lower is better.")
    ] = "episode_return",
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where comparison.html goes.")] = _OUT,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """Say which group of seeds is better, list the settings that differ, and write a report."""
    from spotrl.cli import tables

    check_out(out, takes_model=False)
    with spotrl.connect(stack) as client:
        found = client.compare(*names, by=by)
    out.mkdir(parents=True, exist_ok=True)
    (path := out / "comparison.html").write_text(found.report(), "utf-8")
    if as_json:
        rows = [{k: v for k, v in vars(s).items() if k[0] != "_"} for s in found.summaries]
        whole = {"runs": rows, "settings": found.settings, "verdicts": found.verdicts}
        print(json.dumps(whole | {"report": str(path)}, indent=2, default=datetime.isoformat))
        return
    header = ["setting", *(summary.name for summary in found.summaries)]
    settings = tables.aligned([header, *([key, *row] for key, row in found.settings.items())])
    parts = [
        tables.of_runs(found.summaries),
        settings if found.settings else "no setting differs",
        "\n".join(verdict["text"] for verdict in found.verdicts),
        f"open {path}",
    ]
    say("\n\n".join(filter(None, parts)))


def evaluate(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A run, a group, or a folder.")],
    episodes: Annotated[int | None, typer.Option(min=1)] = None,
    against: Annotated[
        list[str] | None, typer.Option(metavar="BASELINE", help="A rule, random, or another run.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Of the first episode.")] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="NAME=DIR", help="Other data to play on.")
    ] = None,
    source: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="The env's code, for a folder.")
    ] = None,
    checkpoint: Checkpoint = None,
    set_: Set = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write every step.")
    ] = None,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE.mp4", help="Film the first episode.")
    ] = None,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """Play a model or a checkpoint beside its baselines, with no cluster."""
    from spotrl.artifacts import loading

    options: dict[str, Any] = {"against": against or [], "seed": seed, "inputs": _folders(inputs)}
    options |= {"overrides": overrides_of(set_), "trace": trace, "video": video}
    if "/" in model or source or (loading.find(model) and not (checkpoint or stack)):
        if checkpoint or stack:
            raise spotrl.RefusedError("--checkpoint and --stack are for a run, and --source is not")
        _show(spotrl.evaluate(model, episodes, source or [], **options), as_json)
        return
    with spotrl.connect(stack) as client:
        if isinstance(found := client.run(model), spotrl.Group):
            played = found.evaluate(episodes, checkpoint=checkpoint, **options)
            _show_group(dict(zip((run.name for run in found.runs), played, strict=True)), as_json)
        else:
            _show(found.evaluate(episodes, checkpoint=checkpoint, **options), as_json)


def _folders(assignments: list[str] | None) -> dict[str, str]:
    for assignment in assignments or []:
        if not all(assignment.partition("=")):
            raise spotrl.RefusedError(f"--input {assignment}: must be NAME=DIR, like data=./march")
    return dict(assignment.split("=", 1) for assignment in assignments or [])


def _as_json(found: "Evaluation") -> dict[str, Any]:
    return {"episode_return": fmean(found), "returns": list(found), **vars(found)}


def _show(found: "Evaluation", as_json: bool) -> None:
    say(json.dumps(_as_json(found)) if as_json else "\n".join(found.lines))


def _show_group(by_run: dict[str, "Evaluation"], as_json: bool) -> None:
    means = [fmean(found) for found in by_run.values()]
    if as_json:
        runs = {name: _as_json(found) for name, found in by_run.items()}
        say(json.dumps({"episode_return": fmean(means), "runs": runs}))
        return
    for name, found in by_run.items():
        say("\n  ".join([name, *found.lines]))
    spread = f"{figure(fmean(means))} ± {figure(stdev(means))}"
    say(f"return {spread} over {len(means)} seeds (± is their standard deviation)")
