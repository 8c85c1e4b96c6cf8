"""The command line. Imports that take time are inside the commands, to keep `--help` quick."""

import json
import re
import signal
import statistics
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import spotrl

if TYPE_CHECKING:
    from spotrl.run import Run
    from spotrl_contract.record import Record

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
    from spotrl.narration import plain

    print(plain(text), file=sys.stderr if error else sys.stdout, flush=True)


def _overrides(assignments: list[str] | None) -> dict[str, object]:
    from spotrl.specs import parse_overrides

    return parse_overrides(assignments or [])


@app.command()
def validate(spec: SpecFile, set_: Set = None) -> None:
    """Print the resolved spec as JSON, or every fault in it."""
    print(spotrl.validate(spec, _overrides(set_)).model_dump_json(indent=2))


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
    overrides = _overrides(set_)
    has_secondaries = bool(spotrl.validate(spec, overrides).secondary)
    faults = [_fault(text, has_secondaries, stack) for text in interrupt or []]
    _check_out(out)
    with spotrl.connect(stack) as client:
        with _if_left(stack, "RUN"):
            started = client.submit(spec, overrides)
        for role, after in faults:
            started.interrupt(role, after)
        _see_through(started, out, stack)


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


@contextmanager
def _if_left(stack: str | None, name: str) -> Iterator[None]:
    """Whatever ends the command, a stack's run goes on and is billed, so the user must be told."""
    try:
        yield
    except BaseException as error:
        if not stack or isinstance(error, spotrl.RefusedError):
            raise
        say(f"The run goes on (see `spotrl list --stack {stack}`).", error=True)
        say(f"To stop it: spotrl stop {name} --stack {stack}", error=True)
        raise typer.Exit(1) if isinstance(error, KeyboardInterrupt) else error from None


def _see_through(
    run: "Run",
    out: Path | None,
    stack: str | None,
    after_event: int = 0,
    goal: Callable[["Record"], bool] = lambda status: status.state == "succeeded",
) -> None:
    from spotrl.narration import narrate

    try:
        with _if_left(stack, run.name):
            for line in narrate(run, after_event):
                say(line)
    except KeyboardInterrupt:
        say("saving a checkpoint and stopping; interrupt again to leave at once")
        run.stop()
        say(f"{run.wait().state}; go on with: spotrl resume {run.name}")
    status, folder = run.status(), run.fetch(out or Path("out") / run.name)
    if status.traceback:
        say(status.traceback, error=True)
    say(f"results are in {folder}")
    raise typer.Exit(0 if goal(status) else 1)


@app.command("list")
def list_runs(stack: StackName = None, as_json: Json = False) -> None:
    """List the runs."""
    statuses = []
    with spotrl.connect(stack) as client:
        for each in client.runs():
            try:
                statuses.append(each.status())
            except spotrl.SpotrlError as error:
                say(str(error), error=True)
    statuses.sort(key=lambda status: status.created_at)
    if as_json:
        print(json.dumps([status.model_dump(mode="json") for status in statuses], indent=2))
        return
    width = max((len(status.name) for status in statuses), default=0)
    for row in statuses:
        when = f"{row.created_at.astimezone():%Y-%m-%d %H:%M}"
        say(f"{row.name:{width}}  {when}  {row.state:10}  {row.reason or ''}")


@app.command()
def status(name: Name, stack: StackName = None, as_json: Json = False) -> None:
    """Show what a run is doing or waiting for, or why it ended."""
    from spotrl.narration import summary

    with spotrl.connect(stack) as client:
        record = client.run(name).status()
    say(record.model_dump_json(indent=2) if as_json else "\n".join(summary(record)))


@app.command()
def stop(name: Name, stack: StackName = None) -> None:
    """Save a checkpoint and stop a run's machines."""
    with spotrl.connect(stack) as client:
        (found := client.run(name)).stop()
        say(f"{name}: {found.wait().state}")


@app.command()
def resume(
    name: Name,
    checkpoint: Checkpoint = None,
    set_: Set = None,
    out: Out = None,
    stack: StackName = None,
) -> None:
    """Train an ended run on, follow it, and fetch its results."""
    with spotrl.connect(stack) as client:
        seen = (found := client.run(name)).status().events[-1].number
        with _if_left(stack, name):
            found.resume(checkpoint, _overrides(set_))
        _see_through(found, out, stack, seen)


@app.command()
def export(
    name: Name, checkpoint: Checkpoint = None, out: Out = None, stack: StackName = None
) -> None:
    """Export a checkpoint of an ended run, and fetch the model."""
    with spotrl.connect(stack) as client:
        seen = (found := client.run(name)).status().events[-1].number
        with _if_left(stack, name):
            found.export(checkpoint)
        _see_through(found, out, stack, seen, goal=lambda status: status.export_ending is None)


@app.command()
def fetch(name: Name, out: Out = None, stack: StackName = None) -> None:
    """Download a run's status, metrics and model."""
    with spotrl.connect(stack) as client:
        say(f"results are in {client.run(name).fetch(out or Path('out') / name)}")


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
    from spotrl import images

    say(f"pushed {images.push(stack, 'gpu' if gpu else 'cpu', dockerfile, tag, engine)}")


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
    except OSError as error:
        say(f"error: {error}", error=True)
        sys.exit(1)
    except Exception as error:
        if not isinstance(error, spotrl.SpotrlError):
            raise
        for problem in str(error).splitlines():
            say(f"error: {problem}", error=True)
        sys.exit(2 if isinstance(error, spotrl.RefusedError) else 1)
