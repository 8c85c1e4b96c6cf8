"""The command line. Imports that take time are inside the commands, to keep `--help` quick."""

import itertools
import json
import os
import re
import signal
import statistics
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

import spotrl

app = typer.Typer(
    help="Reinforcement learning on spot machines. Runs locally unless --stack is given.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
local = typer.Typer(help="The local cloud.", no_args_is_help=True)
image = typer.Typer(help="The trainer's image.", no_args_is_help=True)
app.add_typer(local, name="local")
app.add_typer(image, name="image")

SpecFile = Annotated[Path, typer.Argument(metavar="SPEC", help="A YAML or JSON spec.")]
Name = Annotated[str, typer.Argument(metavar="RUN", help="A run's name.")]
StackName = Annotated[str | None, typer.Option(metavar="NAME", help="Use this stack on AWS.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where results go (out/RUN).")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Checkpoint = Annotated[str | None, typer.Option(metavar="ID", help="best, latest or an id.")]


def say(text: str, error: bool = False) -> None:
    from spotrl.cli import following

    following.say(text, error)


def _overrides(assignments: list[str] | None) -> dict[str, object]:
    from spotrl.specs import parse_overrides

    return parse_overrides(assignments or [])


def _runs(found: "spotrl.Run | spotrl.Group") -> "list[spotrl.Run]":
    from spotrl.cli.following import runs_of

    return runs_of(found)


def _single(found: "spotrl.Run | spotrl.Group") -> "spotrl.Run":
    if isinstance(found, spotrl.Group):
        names = ", ".join(run.name for run in found.runs)
        raise spotrl.RefusedError(f"{found.name} is a group; name one of {names}")
    return found


@app.command()
def init(spec: Annotated[Path, typer.Argument(metavar="SPEC")] = Path("job.yaml")) -> None:
    """Write a commented spec."""
    say(f"wrote {spotrl.init(spec)}; try: spotrl run {spec}")


@app.command()
def validate(spec: SpecFile, set_: Set = None) -> None:
    """Print the resolved spec as JSON, or every fault in it."""
    print(spotrl.validate(spec, _overrides(set_)).model_dump_json(indent=2))


@app.command()
def schema() -> None:
    """Print the spec's JSON Schema, for an editor."""
    print(json.dumps(spotrl.schema(), indent=1))


@app.command()
def check(spec: SpecFile, set_: Set = None, as_json: Json = False) -> None:
    """Train one iteration on this machine, export it, and print the speed."""
    spotrl.validate(spec, overrides := _overrides(set_))
    say("training one iteration, then exporting", error=True)
    found = spotrl.check(spec, overrides)
    lines = [
        *found.notes,
        f"sampled {found.steps:,} steps, at {found.steps_per_s:,.0f} a second on one core",
        f"learnt from them in {found.learning_s:.1f} s",
        f"exported and verified: {', '.join(found.formats)}",
    ]
    say(json.dumps(vars(found)) if as_json else "\n".join(lines))


def _submit(
    client: "spotrl.Client",
    spec: Path,
    overrides: dict[str, object],
    stack: str | None,
    detach: bool,
) -> "spotrl.Run | spotrl.Group":
    from spotrl.cli.following import if_left

    with if_left(stack, None):
        return client.submit(spec, overrides, detach=detach)


@app.command()
def submit(
    spec: SpecFile, set_: Set = None, stack: StackName = None, as_json: Json = False
) -> None:
    """Start a run, and leave it running."""
    from spotrl.cli.following import ceiling

    spotrl.validate(spec, overrides := _overrides(set_))
    with spotrl.connect(stack) as client:
        hours, text = ceiling(started := _submit(client, spec, overrides, stack, detach=True))
    text += f"\nfollow it with: spotrl watch {started.name}" + (
        f" --stack {stack}" if stack else ""
    )
    names = [run.name for run in _runs(started)]
    say(
        json.dumps({"name": started.name, "runs": names, "most_instance_hours": hours})
        if as_json
        else text
    )


@app.command()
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
    from spotrl.cli.following import see_through

    overrides = _overrides(set_)
    has_secondaries = bool(spotrl.validate(spec, overrides).secondary)
    faults = [_fault(text, has_secondaries, stack) for text in interrupt or []]
    _check_out(out)
    with spotrl.connect(stack) as client:
        started = _submit(client, spec, overrides, stack, detach=False)
        for each, (role, after) in itertools.product(_runs(started), faults):
            each.interrupt(role, after)
        see_through(started, out, stack)


def _fault(text: str, has_secondaries: bool, stack: str | None) -> tuple[str, int]:
    match = re.fullmatch(r"(primary|secondary)@([1-9]\d{0,8})", text)
    if match is None:
        raise spotrl.RefusedError(f"--interrupt {text}: must be like primary@2 or secondary@1")
    if stack or (match[1] == "secondary" and not has_secondaries):
        raise spotrl.RefusedError(f"--interrupt {text}: needs a local run with such a machine")
    return match[1], int(match[2])


def _check_out(out: Path | None) -> None:
    if out and any(path.exists() and not path.is_dir() for path in (out, *out.parents)):
        raise spotrl.RefusedError(f"--out {out}: a file is in the way; name a folder")


@app.command("list")
def list_runs(stack: StackName = None, as_json: Json = False) -> None:
    """List the runs and groups."""
    from spotrl.narration import table

    listed = {}
    with spotrl.connect(stack) as client:
        for each in client.runs():
            try:
                listed[each.name] = [run.status() for run in _runs(each)]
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


@app.command()
def status(name: Name, stack: StackName = None, as_json: Json = False) -> None:
    """Show what a run is doing or waiting for, or why it ended."""
    from spotrl.narration import summary

    with spotrl.connect(stack) as client:
        found = client.run(name)
        statuses = [run.status() for run in _runs(found)]
    if as_json:
        dumped = [each.model_dump(mode="json") for each in statuses]
        print(json.dumps(dumped if isinstance(found, spotrl.Group) else dumped[0], indent=2))
    else:
        say("\n\n".join("\n".join(summary(each)) for each in statuses))


@app.command()
def watch(name: Name, stack: StackName = None, as_json: Json = False) -> None:
    """Follow a run until it ends. Leaving does not stop it."""
    from spotrl import narration
    from spotrl.cli import following

    with spotrl.connect(stack) as client:
        runs, revisions = _runs(found := client.run(name)), dict[str, int]()
        if not as_json:
            following.show(found, stack)
        for views, _ in narration.follow(runs, 0) if as_json else []:
            for record in (view.record for view in views):
                if revisions.get(record.name) != record.revision:
                    print(json.dumps(record.model_dump(mode="json")), flush=True)
                revisions[record.name] = record.revision
        raise typer.Exit(any(run.status().state != "succeeded" for run in runs))


@app.command()
def logs(
    name: Name,
    node: Annotated[str | None, typer.Option(help="Like primary, secondary.0.1 or export.")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the run ends.")] = False,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """Print the nodes' logs, across restarts."""
    with spotrl.connect(stack) as client:
        for who, line in _single(client.run(name)).logs(node, follow):
            say(json.dumps({"node": who, "line": line}) if as_json else f"{who}  {line}")


@app.command()
def stop(name: Name, stack: StackName = None) -> None:
    """Save a checkpoint and stop a run's machines."""
    with spotrl.connect(stack) as client:
        (found := client.run(name)).stop()
        for each in _runs(found):
            say(f"{each.name}: {each.wait().state}")


@app.command()
def resume(
    name: Name,
    checkpoint: Checkpoint = None,
    set_: Set = None,
    out: Out = None,
    stack: StackName = None,
) -> None:
    """Train an ended run on, follow it, and fetch its results."""
    from spotrl.cli.following import if_left, see_through

    _check_out(out)
    with spotrl.connect(stack) as client:
        seen = (found := _single(client.run(name))).status().events[-1].number
        with if_left(stack, name):
            found.resume(checkpoint, _overrides(set_))
        see_through(found, out, stack, seen)


@app.command()
def export(
    name: Name, checkpoint: Checkpoint = None, out: Out = None, stack: StackName = None
) -> None:
    """Export a checkpoint of an ended run, and fetch the model."""
    from spotrl.cli.following import if_left, see_through

    _check_out(out)
    with spotrl.connect(stack) as client:
        seen = (found := _single(client.run(name))).status().events[-1].number
        with if_left(stack, name):
            found.export(checkpoint)
        see_through(found, out, stack, seen, goal=lambda status: status.export_ending is None)


@app.command()
def fetch(name: Name, out: Out = None, stack: StackName = None) -> None:
    """Download a run's status, metrics, report, model and files."""
    _check_out(out)
    with spotrl.connect(stack) as client:
        say(f"results are in {client.run(name).fetch(out or Path('out') / name)}")


@app.command()
def report(name: Name, out: Out = None, stack: StackName = None) -> None:
    """Write a run's report, one HTML file, during the run or after it."""
    _check_out(out)
    with spotrl.connect(stack) as client:
        page, path = client.run(name).report(), (out or Path("out") / name) / "report.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, "utf-8")
    say(f"open {path}")


@app.command()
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


@app.command()
def evaluate(
    model: Annotated[Path, typer.Argument(help="A fetched model's folder.")],
    episodes: Annotated[int, typer.Option(min=1)] = 20,
    source: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="The env's code.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Play an exported model, with no Ray."""
    returns = spotrl.evaluate(model, episodes, source or [])
    mean, spread = statistics.fmean(returns), statistics.pstdev(returns)
    text = f"return {mean:.1f} ± {spread:.1f} over {episodes} episodes"
    say(json.dumps({"episode_return": mean, "returns": returns}) if as_json else text)


@app.command()
def doctor(
    spec: Annotated[Path | None, typer.Argument(help="Also check this spec's needs.")] = None,
    stack: StackName = None,
    live: Annotated[bool, typer.Option("--live", help="Try two small machines.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before --live.")] = False,
) -> None:
    """Check credentials, stack, image, network and quotas, and give the remedy for each."""
    from spotrl import doctor

    def report(findings: Iterable[doctor.Finding]) -> None:
        faults = 0
        for finding in findings:
            say(str(finding))
            faults += finding.fault is not None
        if faults:
            raise typer.Exit(1)

    report(doctor.examine(stack, spotrl.validate(spec) if spec else None))
    if live:
        if stack and not yes:
            typer.confirm(doctor.LIVE_QUESTION, abort=True)
        report([doctor.try_live(stack, say)])


@image.command()
def push(
    stack: Annotated[str, typer.Option(metavar="NAME", help="Push to this stack's repository.")],
    gpu: Annotated[bool, typer.Option("--gpu", help="Build the variant with CUDA.")] = False,
    dockerfile: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Build this on top.")
    ] = None,
    tag: Annotated[str | None, typer.Option(help="The name for a spec's `image`.")] = None,
    engine: Annotated[str | None, typer.Option(help="docker, podman or buildah.")] = None,
) -> None:
    """Build the trainer's image for linux/amd64, and push it."""
    address = spotrl.push_image(stack, gpu=gpu, dockerfile=dockerfile, tag=tag, engine=engine)
    say(f"pushed {address}")


@local.command()
def up() -> None:
    """Serve the local cloud, and print the variables that point any S3 client at it."""
    from spotrl.targets import Local

    cloud = Local(None)
    try:
        for variable, value in cloud.address.variables.items():
            say(f"export {variable}={value}")
        say(f"export SPOTRL_BUCKET={cloud.bucket.name}")
        say(f"# aws s3 cp job.yaml s3://{cloud.bucket.name}/jobs/ starts a run. Ctrl-C ends this.")
        while not threading.Event().wait(1):
            cloud.control("Ping")  # Takes over if another command was the host.
    except KeyboardInterrupt:
        pass
    finally:
        cloud.close()


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except BrokenPipeError:  # As with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        say(f"error: {error}", error=True)
        sys.exit(1)
    except Exception as error:
        if not isinstance(error, spotrl.SpotrlError):
            raise
        for problem in getattr(error, "problems", [error]):
            say(f"error: {problem}", error=True)
        sys.exit(2 if isinstance(error, spotrl.RefusedError) else 1)
