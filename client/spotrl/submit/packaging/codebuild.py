"""Runs an image's build commands in the stack's CodeBuild project, and shows its log."""

import json
import secrets
import shlex
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from spotrl.backends.targets import Stack
from spotrl.submit.packaging.files import Selection
from spotrl.submit.packaging.sources import MAX_BYTES
from spotrl.text import plain
from spotrl_contract.errors import RefusedError, SpotrlError
from spotrl_contract.protocol import keys

_OWN = Path("own")
_POLL_S = 3


def add_own(dockerfile: Path, context: Path) -> Path:
    """Copies its folder, less what a `source` would leave out. Returns its place in the context."""
    selection = Selection(dockerfile.parent)
    selection.warn_of_left_out()
    if sum(path.stat().st_size for path in selection.files) > MAX_BYTES:
        raise RefusedError(
            f"--dockerfile: {dockerfile.parent} holds more than 1 GB; give it a folder of its own"
        )
    beside = (selection.folder / name for name in (dockerfile.name, ".dockerignore"))
    for path in {*selection.files, *filter(Path.exists, beside)}:
        copy = context / _OWN / path.relative_to(selection.folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    return _OWN / dockerfile.name


def run(stack: Stack, context: Path, commands: list[list[str]], variables: dict[str, str]) -> None:
    registry, _, project = stack.outputs["Repository"].partition("/")
    login = f"aws ecr get-login-password | docker login --username AWS --password-stdin {registry}"
    # CodeBuild unpacks a zip without its files' modes, so the context is a tar inside it.
    lines = ["tar -xf context.tar && rm context.tar", login, *map(shlex.join, commands)]
    buildspec = {
        "version": 0.2,
        "env": {"variables": variables},
        "phases": {"build": {"commands": lines}},
    }
    client, key = stack.client("codebuild"), f"{keys.BUILDS}{secrets.token_hex(8)}.zip"
    with tempfile.TemporaryDirectory() as scratch:
        shutil.make_archive(f"{scratch}/inner/context", "tar", context)
        archive = Path(shutil.make_archive(f"{scratch}/build", "zip", f"{scratch}/inner"))
        stack.attempt(lambda bucket: bucket.upload(archive, key))
    try:
        build = client.start_build(
            projectName=project,
            sourceLocationOverride=f"{stack.bucket.name}/{key}",
            buildspecOverride=json.dumps(buildspec),
        )["build"]
    except client.exceptions.AccountLimitExceededException as error:
        remedy = "ask for a Linux/Medium build in the Service Quotas console, or install podman"
        raise SpotrlError(f"CodeBuild will not start a build ({error}); {remedy}") from None
    try:
        build = _followed(client, stack.client("logs"), build["id"])
    except KeyboardInterrupt:  # It would go on billing, and then replace the tag.
        client.stop_build(id=build["id"])
        raise
    if (status := build["buildStatus"]) != "SUCCEEDED":
        details = [detail for p in build.get("phases", []) for detail in p.get("contexts", [])]
        cause = "; ".join(detail["message"] for detail in details if detail.get("message"))
        raise SpotrlError(f"the build ended as {status}: {cause or 'see its log above'}")


def _followed(client: Any, logs: Any, build_id: str) -> Any:
    token: dict[str, str] = {}
    while True:
        (build,) = client.batch_get_builds(ids=[build_id])["builds"]
        place, is_over = build.get("logs", {}), build["buildStatus"] != "IN_PROGRESS"
        while place.get("streamName"):
            try:
                page = logs.get_log_events(
                    logGroupName=place["groupName"],
                    logStreamName=place["streamName"],
                    startFromHead=True,
                    **token,
                )
            except logs.exceptions.ResourceNotFoundException:
                break
            for event in page["events"]:
                print(plain(event["message"].rstrip()), flush=True)
            before, token = token, {"nextToken": page["nextForwardToken"]}
            if token == before:
                break
        if is_over:
            return build
        time.sleep(_POLL_S)
