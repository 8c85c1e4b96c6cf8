"""Builds the trainer's image from the installed package, and pushes it to a stack."""

import base64
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from spotrl.backends.targets import Stack, aws_errors
from spotrl_contract.errors import RefusedError, SpotrlError

_ENGINES = ("docker", "podman", "buildah")
_CONTEXT = {
    "trainer/Dockerfile": ("spotrl.submit.packaging", "Dockerfile"),
    "trainer/packages.txt": ("spotrl.submit.packaging", "packages.txt"),
    "layers/spotrl_contract": ("spotrl_contract", ""),
    "trainer/spotrl_trainer": ("spotrl_trainer", ""),
}


def push_image(
    stack: str,
    *,
    gpu: bool = False,
    dockerfile: str | Path | None = None,
    tag: str | None = None,
    engine: str | None = None,
) -> str:
    """Returns the image's address."""
    if tag and not re.fullmatch(r"\w[\w.-]{0,127}", tag, re.ASCII):
        raise RefusedError(f"--tag {tag}: must be letters, digits and - _ .")
    engine, target, variant = _find_engine(engine), Stack(stack), "gpu" if gpu else "cpu"
    target.require_same_version()
    address = f"{target.outputs['Repository']}:{tag or variant}"
    base = f"localhost/spotrl-trainer:{variant}" if dockerfile else address
    build(engine, variant, base)
    if dockerfile:
        _build(
            engine, Path(dockerfile), Path(dockerfile).parent, address, [f"--build-arg=BASE={base}"]
        )
    with aws_errors():
        login = target.client("ecr").get_authorization_token()["authorizationData"][0]
    user, password = base64.b64decode(login["authorizationToken"]).split(b":", 1)
    registry = address.partition("/")[0]
    _run([engine, "login", "--username", user.decode(), "--password-stdin", registry], password)
    _run([engine, "push", address])
    return address


def build(engine: str, variant: str, tag: str, options: Sequence[str] = ()) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        context = Path(scratch)
        for place, (package, name) in _CONTEXT.items():
            source = Path(str(resources.files(package))) / name
            (context / place).parent.mkdir(exist_ok=True)
            if name:
                shutil.copy(source, context / place)
            else:
                shutil.copytree(source, context / place, ignore=shutil.ignore_patterns("*.pyc"))
        options = [f"--build-arg=VARIANT={variant}", *options]
        _build(engine, context / "trainer/Dockerfile", context, tag, options)


def _build(engine: str, file: Path, context: Path, tag: str, options: Sequence[str]) -> None:
    # A plain Docker manifest: with attestations, the tag would name an index of several.
    plain = [] if engine == "docker" else ["--format=docker"]
    target = ["--platform=linux/amd64", *plain, f"--file={file}", f"--tag={tag}"]
    _run([engine, "build", *target, *options, str(context)])


def _find_engine(wanted: str | None) -> str:
    for engine in _ENGINES:
        if wanted in (None, engine) and shutil.which(engine):
            return engine
    raise SpotrlError(f"building an image needs one of {', '.join(_ENGINES)} on the PATH")


def _run(command: list[str], secret: bytes | None = None) -> None:
    # As a variable, since a Docker without buildx refuses the flag.
    environment = os.environ | {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
    if subprocess.run(command, input=secret, env=environment, check=False).returncode:
        raise SpotrlError(f"`{' '.join(command[:2])}` failed; its own message is above")
