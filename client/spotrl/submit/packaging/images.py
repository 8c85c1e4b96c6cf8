"""Builds the trainer's image from the installed package, and pushes it to a stack."""

import base64
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from spotrl.backends.targets import Stack, aws_errors
from spotrl.submit.packaging import codebuild
from spotrl_contract.errors import RefusedError, SpotrlError

CODEBUILD = "codebuild"

_ENGINES = ("docker", "podman", "buildah")
_DOCKERFILE = "trainer/Dockerfile"
_OF_PACKAGES = {_DOCKERFILE: "Dockerfile", "trainer/packages.txt": "packages.txt"}
_CODE = {"layers/spotrl_contract": "spotrl_contract", "trainer/spotrl_trainer": "spotrl_trainer"}
# As a variable, since a Docker without buildx refuses the flag.
_VARIABLES = {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}


@dataclass(frozen=True)
class Build:
    repository: str
    variant: str
    tag: str
    has_packages: bool  # Whether the repository has that stage already.
    dockerfile: Path | None = None  # The user's own.

    def commands(self, engine: str, options: Sequence[str] = ()) -> list[list[str]]:
        """To run in the folder that `write_context` has filled, on a laptop or in CodeBuild."""
        # A plain Docker manifest: with attestations, the tag would name an index of several.
        plain = [] if engine == "docker" else ["--format=docker"]
        build = [engine, "build", "--platform=linux/amd64", *plain]
        packages = f"{self.repository}:{packages_tag(self.variant)}"
        address = f"{self.repository}:{self.tag}"
        ours = [*build, f"--file={_DOCKERFILE}", f"--build-arg=VARIANT={self.variant}", *options]
        base = f"localhost/spotrl-trainer:{self.variant}" if self.dockerfile else address
        steps = [[*ours, f"--build-arg=PACKAGES={packages}", f"--tag={base}", "."]]
        if not self.has_packages:
            steps[:0] = [
                [*ours, "--target=packages", f"--tag={packages}", "."],
                [engine, "push", packages],
            ]
        if custom := self.dockerfile:
            theirs = [f"--file={custom}", f"--build-arg=BASE={base}", f"--tag={address}"]
            steps.append([*build, *theirs, str(custom.parent)])
        return [*steps, [engine, "push", address]]


def push_image(
    stack: str,
    *,
    gpu: bool = False,
    dockerfile: str | Path | None = None,
    tag: str | None = None,
    engine: str | None = None,
) -> str:
    """Returns the image's address."""
    if tag and not re.fullmatch(r"(?!packages-)\w[\w.-]{0,127}", tag, re.ASCII):
        raise RefusedError(f"--tag {tag}: must be letters, digits and - _ . but not packages-...")
    engine, target, variant = _find_engine(engine), Stack(stack), "gpu" if gpu else "cpu"
    target.require_same_version()
    repository = target.outputs["Repository"]
    custom = Path(dockerfile).absolute() if dockerfile else None
    with tempfile.TemporaryDirectory() as scratch, aws_errors():
        write_context(context := Path(scratch))
        custom = codebuild.add_own(custom, context) if custom and engine == CODEBUILD else custom
        has_packages = _has(target, packages_tag(variant))
        build = Build(repository, variant, tag or variant, has_packages, custom)
        if engine == CODEBUILD:
            codebuild.run(target, context, build.commands("docker"), _VARIABLES)
        else:
            _log_in(target, engine)
            for command in build.commands(engine):
                run(command, context)
    return f"{repository}:{build.tag}"


def packages_tag(variant: str) -> str:
    shipped = resources.files(__package__)
    content = b"".join(shipped.joinpath(name).read_bytes() for name in _OF_PACKAGES.values())
    return f"packages-{variant}-{hashlib.sha256(content).hexdigest()[:16]}"


def write_context(context: Path) -> None:
    for place, package in _CODE.items():
        source = Path(str(resources.files(package)))
        shutil.copytree(source, context / place, ignore=shutil.ignore_patterns("__pycache__"))
    for place, name in _OF_PACKAGES.items():
        (context / place).write_bytes(resources.files(__package__).joinpath(name).read_bytes())


def _has(target: Stack, tag: str) -> bool:
    ecr, name = target.client("ecr"), target.outputs["Repository"].partition("/")[2]
    try:
        ecr.describe_images(repositoryName=name, imageIds=[{"imageTag": tag}])
    except ecr.exceptions.ImageNotFoundException:
        return False
    return True


def _log_in(target: Stack, engine: str) -> None:
    login = target.client("ecr").get_authorization_token()["authorizationData"][0]
    user, password = base64.b64decode(login["authorizationToken"]).split(b":", 1)
    registry = target.outputs["Repository"].partition("/")[0]
    command = [engine, "login", "--username", user.decode(), "--password-stdin", registry]
    run(command, secret=password)


def _find_engine(wanted: str | None) -> str:
    if wanted not in (None, CODEBUILD, *_ENGINES):
        raise RefusedError(f"--engine {wanted}: must be one of {', '.join([*_ENGINES, CODEBUILD])}")
    if wanted in _ENGINES and not shutil.which(wanted):
        raise SpotrlError(f"{wanted} is not on the PATH; install it, or use --engine {CODEBUILD}")
    return wanted or next(filter(_works, filter(shutil.which, _ENGINES)), CODEBUILD)


def _works(engine: str) -> bool:
    """Docker's client is often there without its daemon."""
    return subprocess.run([engine, "info"], capture_output=True).returncode == 0


def run(command: list[str], folder: Path | None = None, secret: bytes | None = None) -> None:
    if subprocess.run(command, cwd=folder, input=secret, env=os.environ | _VARIABLES).returncode:
        raise SpotrlError(f"`{' '.join(command[:2])}` failed; its own message is above")
