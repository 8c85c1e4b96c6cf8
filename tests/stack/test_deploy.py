import json
import os
import platform
import shutil
import subprocess
import sys

import pytest
from support import ROOT
from support.deployment import Account, mend_moto
from support.processes import command, finish
from support.small_specs import spec_for
from support.waiting import wait_for

from spotrl import SpotrlError, load
from spotrl.backends.targets import Stack
from spotrl.checks import doctor

SPEC = "algorithm: PPO\nenv: CartPole-v1\nstop: {iterations: 8}\nsecondary: {count: 2}\n"

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("deploy")]


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deploy")
    for name in (
        "template.yaml",
        "samconfig.toml",
        "constraints.txt",
        "examples",
        "functions",
        "layers",
    ):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    (folder / "metadata.json").write_text('{"lastVersionCheck": 4102444800.5}')
    with pytest.MonkeyPatch.context() as monkeypatch:
        mend_moto(monkeypatch)
        account = Account(folder)
        monkeypatch.setenv("AWS_ENDPOINT_URL", account.endpoint)
        environment = os.environ | {
            "__SAM_CLI_APP_DIR": str(folder),
            "AWS_ENDPOINT_URL_S3": account.endpoint.replace("127.0.0.1", "localhost"),
            "LAYER_PYTHON": "{}.{}".format(*sys.version_info),
            "LAYER_MACHINE": platform.machine(),
            "PREDICT_MACHINE": platform.machine(),
        }
        try:
            for step in (["validate", "--lint"], ["build"], ["deploy"]):
                subprocess.run(
                    [ROOT / ".venv-sam/bin/sam", *step], cwd=folder, env=environment, check=True
                )
            account.start_functions("spotrl")
            put_image(account, "cpu")
            yield account
        finally:
            account.close()


def put_image(account, tag):
    config = {"config": {"digest": f"sha256:{0:064}", "size": 1}}
    manifest = {
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "layers": [],
        "tag": tag,
    }
    repository = account.outputs["Repository"].partition("/")[2]
    account.client("ecr").put_image(
        repositoryName=repository, imageManifest=json.dumps(manifest | config), imageTag=tag
    )


def spotrl(*arguments, **variables):
    done = subprocess.run(
        ["spotrl", *map(str, arguments)], capture_output=True, text=True, env=os.environ | variables
    )
    return done.returncode, done.stdout + done.stderr


def test_the_deployed_packages_take_a_plain_upload_to_a_model(account):
    s3 = account.client("s3")

    def read(key):
        assert not account.errors
        try:
            return s3.get_object(Bucket=account.bucket, Key=key)["Body"].read()
        except s3.exceptions.NoSuchKey:
            return b"{}"

    account.delivering = False  # As in a new stack's first minutes.
    s3.put_object(Bucket=account.bucket, Key="jobs/early.yaml", Body=b"algorithm: PPO")
    account.sweep()
    assert (
        wait_for(lambda: json.loads(read("receipts/early.yaml.json")), 60)["outcome"] == "refused"
    )
    account.delivering = True
    s3.put_object(Bucket=account.bucket, Key="jobs/my job.yaml", Body=SPEC.encode())
    wait_for(lambda: json.loads(read("runs/my-job/status.json")).get("state") == "succeeded", 60)
    model = json.loads(read("runs/my-job/status.json"))["model"]
    assert read(model["prefix"] + "model.onnx").decode() == model["checkpoint"]
    assert account.invoked == {"OnUpload", "OnNodeFile", "OnJobChange", "Sweep"}
    assert not account.sagemaker.live
    primary, *secondaries, export = (
        j["VpcConfig"]["Subnets"] for j in account.sagemaker.jobs.values()
    )
    assert primary == export == account.outputs["Subnets"].split(",")
    assert secondaries == [primary[::4]] * 2  # The head is in the first, and moto has four zones.


def test_the_built_function_answers_for_a_published_model_within_lambdas_size(
    account, trainer, tmp_path
):
    account.delivering = True
    (tmp_path / "served.yaml").write_text(SPEC.replace("8", "1"))
    assert (
        spotrl("run", tmp_path / "served.yaml", "--stack=spotrl", "--out", tmp_path / "out")[0] == 0
    )
    prefix = json.loads((tmp_path / "out/status.json").read_text())["model"]["prefix"]
    (policy,) = trainer(spec_for("PPO"), tmp_path).train(1).export(tmp_path)["policies"]
    for name in ("card.json", "model.onnx"):  # In place of the scripted trainer's.
        account.client("s3").upload_file(tmp_path / "model" / name, account.bucket, prefix + name)
    request = policy["sample_request"] | {"model": "live"}
    assert "nothing is published as live" in account.invoke("Predict", request)["error"]
    assert spotrl("publish", "served", "--as", "live", "--stack=spotrl")[0] == 0
    assert spotrl("delete", "served", "--yes", "--stack=spotrl")[0] == 0
    (prediction,) = account.invoke("Predict", request)["predictions"]
    assert prediction["action"] == load("live", stack="spotrl").act(request["instances"][0])
    built = (account.folder / ".aws-sam/build/Predict").rglob("*")
    assert sum(path.stat().st_size for path in built) < 250e6


def test_the_command_line_finds_everything_from_the_stacks_name(account, tmp_path):
    account.delivering = True
    (tmp_path / "job.yaml").write_text(SPEC)
    code, output = spotrl("run", tmp_path / "job.yaml", "--stack", "spotrl", "--out", tmp_path)
    assert code == 0, output
    assert (tmp_path / "model/model.onnx").exists()
    assert "AWS's Price List gave no price for ml.c5.xlarge, ml.m5.large" in output
    (deed,) = json.loads(spotrl("audit", "job", "--stack=spotrl", "--json")[1])
    assert (deed["action"], deed["requester"]) == ("submit", "123456789012")
    code, output = spotrl(
        "run", tmp_path / "job.yaml", "--stack=spotrl", "--set", "primary.image=mine"
    )
    assert (
        code,
        output.count("`spotrl image push --stack spotrl --dockerfile FILE --tag mine`"),
    ) == (2, 1)


def test_the_doctor_gives_a_remedy_for_each_fault(account, tmp_path):
    code, output = spotrl("doctor", "--stack", "spotrl")
    assert code == 0, output
    assert "there is no stack other in us-east-1" in spotrl("doctor", "--stack", "other")[1]
    nobody = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    assert (
        "FAIL  credentials: no AWS credentials" in spotrl("doctor", "--stack=spotrl", **nobody)[1]
    )

    (tmp_path / "job.yaml").write_text(SPEC + "primary: {instance_type: ml.g5.xlarge}")
    account.quotas = {"ml.c5.xlarge for spot training job usage": 1}
    account.default_quotas = {
        "ml.c5.xlarge for spot training job usage": 0,
        "ml.m5.large for training job usage": 1,
    }
    ec2, group = account.client("ec2"), account.outputs["SecurityGroups"]
    rules = ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"][0]["IpPermissions"]
    ec2.revoke_security_group_ingress(GroupId=group, IpPermissions=rules)
    endpoints = [
        endpoint["VpcEndpointId"] for endpoint in ec2.describe_vpc_endpoints()["VpcEndpoints"]
    ]
    ec2.delete_vpc_endpoints(VpcEndpointIds=endpoints)
    code, output = spotrl("doctor", tmp_path / "job.yaml", "--stack", "spotrl")
    assert code == 1
    for expected in (
        "run `spotrl image push --stack spotrl --gpu`",
        f"allows all traffic from {group}",
        "add an S3 gateway endpoint",
        "'ml.g5.xlarge for spot training job usage' is 0; ask for 1",
        "'ml.c5.xlarge for spot training job usage' is 1; ask for 2",
        "ok    quota for export",
    ):
        assert expected in output


def test_the_doctor_takes_a_transit_gateway_and_lists_with_spaces(account):
    stack, ec2 = Stack("spotrl"), account.client("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    subnets = [ec2.create_subnet(VpcId=vpc, CidrBlock=f"10.0.{n}.0/24")["Subnet"] for n in (0, 1)]
    stack.outputs["Subnets"] = ", ".join(subnet["SubnetId"] for subnet in subnets)
    with pytest.raises(SpotrlError, match="has no route"):
        doctor._check_routes(stack, "s3")
    (table,) = ec2.describe_route_tables(Filters=[{"Name": "vpc-id", "Values": [vpc]}])[
        "RouteTables"
    ]
    ec2.create_route(
        RouteTableId=table["RouteTableId"],
        DestinationCidrBlock="0.0.0.0/0",
        TransitGatewayId=ec2.create_transit_gateway()["TransitGateway"]["TransitGatewayId"],
    )
    doctor._check_routes(stack, "secretsmanager")
    stack.parameters["AllowedRegistries"] = "a, " + account.outputs["Repository"].partition("/")[0]
    account.client("ecr").create_repository(repositoryName="other")
    with pytest.raises(SpotrlError, match=r"^(?!.*AllowedRegistries)"):  # It is only empty.
        doctor._check_image(stack, account.outputs["Repository"].partition("/")[0] + "/other:a")


@pytest.mark.parametrize("engine", ["docker", "podman", "buildah"])
def test_an_image_is_built_under_the_users_dockerfile_and_pushed(account, tmp_path, engine):
    without_buildx = 'case "$*" in *--provenance*) exit 125;; esac'
    (tmp_path / engine).write_text(f'#!/bin/sh\n{without_buildx}\necho "$@" >> {tmp_path}/calls\n')
    (tmp_path / engine).chmod(0o755)
    (tmp_path / "Dockerfile").write_text("ARG BASE\nFROM $BASE\n")
    options = ["--gpu", "--tag=mine", "--engine", engine, "--dockerfile", tmp_path / "Dockerfile"]
    path = f"{tmp_path}:{os.environ['PATH']}"
    assert spotrl("image", "push", "--stack=spotrl", *options, PATH=path)[0] == 0
    login, packages, _, base, own, push = (tmp_path / "calls").read_text().splitlines()
    assert {"--platform=linux/amd64", "--build-arg=VARIANT=gpu"} <= set(base.split())
    assert "--build-arg=BASE=localhost/spotrl-trainer:gpu" in own
    assert "--password-stdin" in login
    assert "--target=packages" in packages
    assert push == f"push {account.outputs['Repository']}:mine"


def test_leaving_a_run_on_a_stack_says_how_to_stop_it(account, tmp_path):
    account.delivering = True
    account.machines.script.iteration_s = 5  # Or its saves outrun the stop, and no sweep follows.
    (tmp_path / "long.yaml").write_text(SPEC.replace("8", "100000"))
    account.prices = {"ml.c5.xlarge": 0.25, "ml.m5.large": 0.125}
    hours = "--set=limits.instance_hours=20"
    process = command("run", tmp_path / "long.yaml", "--stack=spotrl", hours)
    # Also five minutes of three machines that are stopping, and four tries of a two-hour export.
    assert "cost at most $7.07" in process.stdout.readline()
    process.terminate()
    assert "spotrl stop long --stack spotrl" in finish(process)[1]
    assert spotrl("stop", "long", "--stack=spotrl") == (0, "long: stopped\n")
