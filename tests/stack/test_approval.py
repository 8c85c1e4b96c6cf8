"""What a platform team asks of the stack: isolation, its parameters, and a safe upgrade."""

import json
import lzma
import re
import subprocess

import pytest
from support import ROOT, iam
from support.scenes import RUN, receipt

from simulator.s3 import failure
from simulator.world import World
from spotrl_contract.protocol import keys
from spotrl_coordinator.adapters import isolation
from spotrl_local.template import Template

KEY = "arn:aws:kms:us-east-1:123456789012:key/1234-abcd"
POLICY = "arn:aws:iam::123456789012:policy/ours"
EVERYTHING = {
    "IsolateRuns": "true", "KeepDeletedDays": 7, "PermissionsBoundaryArn": POLICY,
    "TrainerPolicyArns": POLICY, "JobTags": "team=robots, cost centre=7", "KmsKeyArn": KEY,
    "KmsKeyScope": "all-but-repository", "AccessLogBucket": "logs", "SecretsPrefix": "rl/",
    "InternetAccess": "true", "InputBuckets": "prices,prices2",
}  # fmt: skip
JOB_LOGS = "arn:aws:logs:us-east-1:123456789012:log-group:/aws/sagemaker/TrainingJobs:log-stream:"


@pytest.fixture(scope="module")
def strict():
    """A whole run on a stack with everything on, and every call that its coordinator made."""
    calls = []
    with World(**EVERYTHING) as world:
        world.before_call = lambda op, request: calls.append((op.title().replace("_", ""), request))
        world.secrets.add("rl/wandb")
        for key in ("sources/code.zip", "sources/other.zip", "inputs/mine/a", "inputs/theirs/a"):
            world.s3.write(key, key.encode())
        world.submit("run2", source="s3://spotrl/sources/other.zip", stop={"iterations": 3})
        world.finish()
        world.submit(
            source="s3://spotrl/sources/code.zip",
            warm_start="run2",
            inputs={"a": "s3://spotrl/inputs/mine/", "b": "s3://prices"},
            secrets={"WANDB_API_KEY": "rl/wandb"},
            primary={"instance_type": "ml.g5.xlarge"},
            secondary={"count": 1},
        )
        world.finish()
    assert (world.record().state, world.errors) == ("succeeded", [])
    return world, calls


def may(strict, action, resource):
    """As the last job that was launched."""
    world, calls = strict
    tags = [request["Tags"] for op, request in calls if op == "AssumeRole"][-1]
    context = {f"aws:PrincipalTag/{tag['Key']}": tag["Value"] for tag in tags}
    return iam.allows(world.template, "TrainerRole", action, resource, context)


def test_an_isolated_job_reaches_its_own_run_and_what_it_names(strict):
    world, _ = strict
    spec, boot = world.record().spec, RUN.boot("job", "algo-1", "boot")
    named = [*map(world.bucket.key_of, [*spec.source, spec.warm_start]), "inputs/mine/a"]
    for key in (*named, RUN.status, boot + keys.TOKEN, RUN.checkpoint("1") + "a"):
        assert may(strict, "s3:GetObject", iam.in_bucket(key))
    assert may(strict, "s3:GetObject", "arn:aws:s3:::prices/2030/a.csv")
    folders = [RUN.checkpoints, RUN.metrics, RUN.replay, RUN.files, RUN.output, RUN.videos]
    for folder in (*folders, boot, RUN.tensorboard, RUN.model("job"), RUN.root + "sagemaker/"):
        assert may(strict, "s3:PutObject", iam.in_bucket(folder + "a"))


def test_an_isolated_job_is_denied_everything_else(strict):
    world, other = strict[0], keys.RunKeys("run2")
    theirs = [
        other.boot("job", "algo-1", "boot") + keys.TOKEN, other.status,
        other.checkpoint("1") + keys.TRAINING_STATE, other.model("job") + "model.onnx",
        world.bucket.key_of(world.record("run2").spec.source[0]), "sources/other.zip",
        "inputs/theirs/a", "jobs/a.yaml", world.s3.keys(keys.AUDIT)[0],
    ]  # fmt: skip
    for action in ("s3:GetObject", "s3:PutObject", "s3:DeleteObject"):
        assert [key for key in theirs if may(strict, action, iam.in_bucket(key))] == []
    for key in (RUN.status, RUN.spec, RUN.request("resume"), "inputs/mine/a"):
        assert not may(strict, "s3:PutObject", iam.in_bucket(key))
    assert not may(strict, "s3:GetObject", "arn:aws:s3:::prices2/a.csv")
    assert not may(strict, "sts:AssumeRole", "arn:aws:iam::123456789012:role/spotrl-launcher")
    untagged = ("TrainerRole", "s3:GetObject", iam.in_bucket(RUN.status))
    assert not iam.allows(world.template, *untagged)


def test_every_job_is_created_by_the_launcher_with_tags_that_sts_takes(strict):
    world, calls = strict
    launching = [
        (op, request) for op, request in calls if op in ("AssumeRole", "CreateTrainingJob")
    ]
    assert [op for op, _ in launching] == ["AssumeRole", "CreateTrainingJob"] * 5
    for op, request in calls:
        role = "LauncherRole" if op == "CreateTrainingJob" else "CoordinatorRole"
        assert [n for n in iam.needs(op, request) if not iam.allows(world.template, role, *n)] == []
    for op, request in launching:
        assert iam.violations(op, request, "sts" if op == "AssumeRole" else "sagemaker") == []
    for job in world.sagemaker.jobs.values():
        assert job["SessionChainingConfig"] == {"EnableSessionTagChaining": True}
    slots = re.findall(r"PrincipalTag/spotrl-(\d+)", str(world.template.resources["TrainerRole"]))
    assert slots == [str(n + 1) for n in range(isolation.MOST_READS)]


def test_what_tags_cannot_hold_is_refused_with_the_parameters_name():
    def too_large(operation, _):
        if operation == "assume_role":
            raise failure("PackedPolicyTooLarge")

    with World(IsolateRuns="true", InputBuckets="prices") as world:
        world.submit("many", inputs={f"c{n}": f"s3://prices/{n}" for n in range(11)})
        world.submit("star", inputs={"c": "s3://prices/*"})
        for name in ("many", "star"):
            assert "IsolateRuns" in receipt(world, f"jobs/{name}.json")["errors"][0]
        world.before_call = too_large
        world.submit()
        assert "too much for IsolateRuns" in world.until(lambda record: record.ended).reason


def test_each_parameter_reaches_what_it_is_for(strict):
    world, _ = strict
    made = {name: resource.get("Properties") for name, resource in world.template.resources.items()}
    roles = [name for name in made if name.endswith("Role")]
    assert [made[name]["PermissionsBoundary"] for name in roles] == [POLICY] * 5
    assert made["TrainerRole"]["ManagedPolicyArns"] == [POLICY]
    assert made["Logs"]["KmsKeyId"] == made["Topic"]["KmsMasterKeyId"] == KEY
    assert made["Bucket"]["LoggingConfiguration"]["DestinationBucketName"] == "logs"
    assert made["Bucket"]["VersioningConfiguration"] == {"Status": "Enabled"}
    assert made["Repository"]["ImageScanningConfiguration"] == {"ScanOnPush": True}
    assert KEY in str(Template(KmsKeyArn=KEY, KmsKeyScope="all").resources["Repository"])
    for job in world.sagemaker.jobs.values():
        tags, machines = {tag["Key"]: tag["Value"] for tag in job["Tags"]}, job["ResourceConfig"]
        assert (tags["team"], tags["cost centre"]) == ("robots", "7")
        has_own_disk = machines["InstanceType"] == "ml.g5.xlarge"
        assert machines.get("VolumeKmsKeyId") == (None if has_own_disk else KEY)


@pytest.mark.parametrize(
    ("tags", "is_taken"),
    [("", 1), ("a=b", 1), ("a=b, c d=", 1), ("a", 0), ("aws:a=b", 0), (",".join(["a=b"] * 9), 0)],
)
def test_job_tags_that_sagemaker_would_refuse_are_refused_at_deployment(tags, is_taken):
    pattern = Template().part("Parameters", "JobTags", "AllowedPattern")
    assert bool(re.fullmatch(pattern, tags)) == is_taken


@pytest.mark.parametrize(
    ("stack", "spec", "said"),
    [
        ({"JobTags": "team=robots"}, {"tags": {"team": "x"}}, "JobTags set this to robots"),
        ({"InternetAccess": "true"}, {"secrets": {"A": "hunter2"}}, "SecretsPrefix (it has none)"),
        (EVERYTHING, {"secrets": {"A": "hunter2"}}, "SecretsPrefix (rl/)"),
        (EVERYTHING, {"secrets": {"A": "rl/hunter2"}}, "secrets.A: the stack finds no secret"),
        ({"SecretsPrefix": "rl/"}, {"secrets": {"A": "rl/a"}}, "InternetAccess to true"),
        ({}, {"secrets": {"A": "hunter2!"}}, "not its ARN or its value"),
        ({}, {"secrets": ["hunter2"]}, "variables with names"),
        ({}, {"secrets": {"A": "a"}, "environment": {"A": "b"}}, "in `environment` too"),
    ],
)
def test_a_spec_that_needs_what_the_stack_lacks_is_refused(stack, spec, said):
    with World(**stack) as world:
        world.submit(**spec)
        errors = receipt(world, "jobs/run.json")["errors"]
    assert said in errors[0]
    assert "hunter2" not in str(errors)


def test_only_a_job_reads_a_secret_and_only_under_the_prefix(strict):
    read = "secretsmanager:GetSecretValue"
    assert may(strict, read, iam.secret("rl/wandb"))
    assert not may(strict, read, iam.secret("payroll"))
    assert not iam.allows(Template(), "TrainerRole", read, iam.secret("rl/wandb"))
    for principal in ("CoordinatorRole", "LauncherRole", "SubmitterPolicy"):
        assert not iam.allows(strict[0].template, principal, read, iam.secret("rl/wandb"))


def test_the_endpoint_admits_only_what_jobs_need():
    def admits(action, place):
        template = Template(InputBuckets="prices")
        return iam.allows(template, "S3Endpoint", f"s3:{action}Object", f"arn:aws:s3:::{place}/a")

    assert all(
        admits("Get", b) for b in ("spotrl", "prices", "prod-us-east-1-starport-layer-bucket")
    )
    assert admits("Put", "spotrl")
    assert not any([admits("Put", "prices"), admits("Get", "other"), admits("Put", "other")])


def test_a_submitter_reads_only_this_stacks_logs_and_nobody_erases_the_audit_log(strict):
    template, deed = strict[0].template, iam.in_bucket("audit/run/a.json")
    assert iam.allows(
        template, "SubmitterPolicy", "logs:GetLogEvents", JOB_LOGS + "spotrl-local-1/a"
    )
    for action in ("logs:GetLogEvents", "logs:FilterLogEvents"):
        assert not iam.allows(template, "SubmitterPolicy", action, JOB_LOGS + "payroll/a")
    assert not iam.allows(template, "SubmitterPolicy", "s3:PutObject", deed)
    for action in ("s3:DeleteObject", "s3:DeleteObjectVersion"):
        assert not iam.allows(template, "CoordinatorRole", action, deed)


def test_jobs_get_every_zone_and_the_role_outlasts_what_they_attach_to():
    made = Template().resources
    subnets = [subnet for subnet in made.values() if subnet["Type"] == "AWS::EC2::Subnet"]
    assert len({subnet["Properties"]["AvailabilityZone"] for subnet in subnets}) == 3  # Of three.
    assert {resource["DependsOn"] for resource in (*subnets, made["SecurityGroup"])} == {
        "TrainerRole"
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "stored", sorted(ROOT.glob("tests/stored/*.yaml.xz")), ids=lambda p: p.name
)
def test_an_upgrade_replaces_nothing(stored):
    """By CloudFormation's own schemas, which cfn-lint has."""
    first = lzma.decompress(stored.read_bytes()).decode()
    kinds = {resource["Type"] for resource in Template(first).resources.values()}
    ask = """
import json, sys
from cfnlint.schema import PROVIDER_SCHEMA_MANAGER as schemas
found = {kind: schemas.get_resource_schema("us-east-1", kind).schema for kind in sys.argv[1:]}
lists = ("createOnlyProperties", "conditionalCreateOnlyProperties")
fixed = {k: [p.split("/")[2] for n in lists for p in s.get(n, [])] for k, s in found.items()}
print(json.dumps(fixed))
"""
    command = [
        ROOT / ".venv-sam/bin/python",
        "-c",
        ask,
        *(k for k in kinds if "Serverless" not in k),
    ]
    fixed = json.loads(subprocess.check_output(command))

    def replaced(before, after):
        def identity(resource):
            kind, given = resource["Type"], resource.get("Properties", {})
            return kind, [given.get(name) for name in fixed.get(kind, [])]

        old, new = Template(first, **before).resources, Template(**after).resources
        return [
            name for name in old if name not in new or identity(old[name]) != identity(new[name])
        ]

    keyed = {"KmsKeyArn": KEY}
    assert replaced({}, {}) == replaced(keyed, keyed) == replaced({}, EVERYTHING) == []
    assert replaced(keyed, keyed | {"KmsKeyScope": "all"}) == ["Repository"]  # As its text warns.
