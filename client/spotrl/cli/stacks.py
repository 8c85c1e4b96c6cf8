"""Commands for a stack on AWS, and for the local cloud."""

import time
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

import spotrl
from spotrl.cli.arguments import StackName
from spotrl.cli.output import say


def doctor(
    spec: Annotated[Path | None, typer.Argument(help="Also check this spec's needs.")] = None,
    stack: StackName = None,
    live: Annotated[bool, typer.Option("--live", help="Try two small machines.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before --live.")] = False,
) -> None:
    """Check credentials, stack, image, network and quotas, and give the remedy for each."""
    from spotrl.checks import doctor
    from spotrl.checks.doctor.findings import Finding
    from spotrl.checks.doctor.live import QUESTION, try_live

    def report(findings: Iterable[Finding]) -> None:
        faults = 0
        for finding in findings:
            say(str(finding))
            faults += finding.fault is not None
        if faults:
            raise typer.Exit(1)

    report(doctor.examine(stack, spotrl.validate(spec) if spec else None))
    if live:
        if stack and not yes:
            typer.confirm(QUESTION, abort=True)
        report(try_live(stack, say))


def push(
    stack: Annotated[str, typer.Option(metavar="NAME", help="Push to this stack's repository.")],
    gpu: Annotated[bool, typer.Option("--gpu", help="Build the variant with CUDA.")] = False,
    dockerfile: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Build this on top.")
    ] = None,
    tag: Annotated[str | None, typer.Option(help="The name for a spec's `image`.")] = None,
    engine: Annotated[
        str | None, typer.Option(help="docker, podman, buildah or codebuild.")
    ] = None,
) -> None:
    """Build the trainer's image for linux/amd64, and push it."""
    address = spotrl.push_image(stack, gpu=gpu, dockerfile=dockerfile, tag=tag, engine=engine)
    say(f"pushed {address}")


def up() -> None:
    """Serve the local cloud, and print the variables that point any S3 client at it."""
    from spotrl.backends.targets import Local

    with closing(Local(None)) as cloud, suppress(KeyboardInterrupt):
        for variable, value in cloud.address.variables.items():
            say(f"export {variable}={value}")
        say(f"export SPOTRL_BUCKET={cloud.bucket.name}")
        say(f"# aws s3 cp job.yaml s3://{cloud.bucket.name}/jobs/ starts a run. Ctrl-C ends this.")
        while True:
            time.sleep(1)
            cloud.control("Ping")  # Takes over if another command was the host.
