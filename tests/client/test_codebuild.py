"""Building an image in CodeBuild, against botocore's models of the two services."""

import io
import json
import tarfile
import zipfile
from types import SimpleNamespace

import boto3
import pytest
from botocore.stub import Stubber

from spotrl import SpotrlError
from spotrl.submit.packaging import codebuild, images

REPOSITORY = "123456789012.dkr.ecr.us-east-1.amazonaws.com/spotrl-1"
LOGS = {"groupName": "group", "streamName": "stream"}


def test_packages_are_built_once_and_code_on_top_of_them():
    first, later = (
        images.Build(REPOSITORY, "cpu", "cpu", has).commands("docker") for has in (False, True)
    )
    packages = f"{REPOSITORY}:{images.packages_tag('cpu')}"
    assert ("--target=packages" in first[0], first[1], first[2:]) == (
        True,
        ["docker", "push", packages],
        later,
    )
    assert f"--build-arg=PACKAGES={packages}" in later[0]


def test_a_users_folder_is_built_without_its_keys_and_the_log_is_shown(
    tmp_path, monkeypatch, capsys
):
    (own := tmp_path / "my files").mkdir()
    (own / "Dockerfile").write_text("ARG BASE\nFROM $BASE\n")
    (own / "id_rsa").write_text("secret")
    images.write_context(context := tmp_path / "context")
    with pytest.warns(UserWarning, match="id_rsa"):
        build = images.Build(
            REPOSITORY, "cpu", "mine", True, codebuild.add_own(own / "Dockerfile", context)
        )
    clients, uploads, started = {n: boto3.client(n) for n in ("codebuild", "logs")}, {}, {}
    clients["codebuild"].meta.events.register(
        "provide-client-params.*.StartBuild", lambda params, **_: started.update(params)
    )
    bucket = SimpleNamespace(
        name="b", upload=lambda path, key: uploads.update({key: path.read_bytes()})
    )
    stack = SimpleNamespace(
        outputs={"Repository": REPOSITORY},
        client=clients.get,
        bucket=bucket,
        attempt=lambda work: work(bucket),
    )
    monkeypatch.setattr(codebuild, "_POLL_S", 0)
    with Stubber(clients["codebuild"]) as builds, Stubber(clients["logs"]) as logs:
        builds.add_response("start_build", {"build": {"id": "1"}})
        failed = {
            "buildStatus": "FAILED",
            "logs": LOGS,
            "phases": [{"contexts": [{"message": "exit 1"}]}],
        }
        for state in ({"buildStatus": "IN_PROGRESS"}, failed):
            builds.add_response("batch_get_builds", {"builds": [state]})
        for events in ([{"message": "step one\x1b]0;x\n"}], []):
            logs.add_response("get_log_events", {"events": events, "nextForwardToken": "end"})
        with pytest.raises(SpotrlError, match="the build ended as FAILED: exit 1"):
            codebuild.run(stack, context, build.commands("docker"), {})
    assert capsys.readouterr().out == "step one?]0;x\n"
    ((key, body),) = uploads.items()
    with zipfile.ZipFile(io.BytesIO(body)) as zipped:
        inner = io.BytesIO(zipped.read("context.tar"))
    with tarfile.open(fileobj=inner) as tar:
        names = tar.getnames()
    assert [name for name in names if name.startswith("./own/")] == ["./own/Dockerfile"]
    assert "./trainer/Dockerfile" in names
    assert (started["projectName"], started["sourceLocationOverride"]) == ("spotrl-1", f"b/{key}")
    assert (
        json.loads(started["buildspecOverride"])["phases"]["build"]["commands"][-1]
        == f"docker push {REPOSITORY}:mine"
    )
