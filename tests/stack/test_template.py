import re

import pytest
from support import ROOT, iam, packages
from support.scenes import RUN

from simulator.world import World
from spotrl_contract.protocol import keys
from spotrl_coordinator.decide import deadlines
from spotrl_local import events
from spotrl_local.template import Template

KEY = "arn:aws:kms:us-east-1:123456789012:key/1234-abcd"


@pytest.fixture(scope="module")
def recorded():
    """A whole run, with the longest names and values, and every call that its coordinator made."""
    calls, name = [], "N" * 64
    with World(KmsKeyArn=KEY, MaxRunHours=10_000) as world:
        world.before_call = lambda op, request: calls.append((op.title().replace("_", ""), request))
        world.s3.write("sources/code.zip", b"code")
        world.s3.write("inputs/data/a.csv", b"1")
        world.submit(
            name,
            source="s3://spotrl/sources/code.zip",
            inputs={"c" * 64: "s3://spotrl/inputs/data"},
            tags={f"{n:é>128}": "v" * 256 for n in range(40)},
            primary={
                "count": 2,
                "volume_gb": 16384,
                "instance_type": "ml.g5.2xlarge",
                "spot": False,
            },
            secondary={"count": 2},
        )
        world.until(lambda record: record.latest, name)
        world.request("stop", name)
        world.request("resume", name)
        world.finish()
    assert world.record(name).state == "succeeded"
    return world, calls


def test_every_call_of_the_coordinator_is_allowed(recorded):
    world, calls = recorded
    needed = [need for call in calls for need in iam.needs(*call)]
    assert {"iam:PassRole", "sagemaker:AddTags", "s3:DeleteObject"} <= {need[0] for need in needed}
    assert [
        need for need in needed if not iam.allows(world.template, "CoordinatorRole", *need)
    ] == []


def test_every_sagemaker_request_is_within_the_models_limits(recorded):
    longest = {"TrainingJobName": "spotrl-0123abcd-0123456789ab-999999999"}
    requests = [(op, request | longest) for op, request in recorded[1] if op == "CreateTrainingJob"]
    assert len(requests) == 7
    assert [fault for request in requests for fault in iam.violations(*request)] == []
    assert iam.violations("StopTrainingJob", {"TrainingJobName": "under_score"})


def test_the_key_is_honoured_by_every_writer(recorded):
    world, _ = recorded
    assert {job["OutputDataConfig"]["KmsKeyId"] for job in world.sagemaker.jobs.values()} == {KEY}
    assert KEY in str(world.template.part("Resources", "Bucket", "Properties", "BucketEncryption"))
    for principal in ("CoordinatorRole", "TrainerRole", "SubmitterPolicy"):
        assert iam.allows(world.template, principal, "kms:GenerateDataKey", KEY)


def test_the_token_is_in_no_request_and_no_other_file(recorded):
    world, calls = recorded
    tokens = {item.body for key, item in world.s3.items.items() if key.endswith("/token")}
    others = [item.body for key, item in world.s3.items.items() if not key.endswith("/token")]
    everything = b"".join(others) + repr((calls, world.notifications)).encode()
    assert len(tokens) == 2
    assert not any(token in everything for token in tokens)


@pytest.mark.parametrize("run", ["run", "nodes", "model"])
def test_the_trainer_cannot_start_steer_or_delete_anything(run):
    template, of_run = Template(IsolateRuns="false"), keys.RunKeys(run)
    for key in (
        "jobs/a.yaml", "sources/a.zip", "receipts/a.json", keys.ADMITTED, of_run.request("resume"),
        keys.published("live"), "builds/a.zip",
        of_run.status, of_run.spec, of_run.marker(1), of_run.history + "00000001.json",
    ):  # fmt: skip
        assert not iam.allows(template, "TrainerRole", "s3:PutObject", iam.in_bucket(key))
    state = iam.in_bucket(of_run.checkpoint("1") + "state")
    assert iam.allows(template, "TrainerRole", "s3:PutObject", state)
    for action in ("s3:DeleteObject", "sagemaker:CreateTrainingJob", "iam:PassRole"):
        assert not iam.allows(template, "TrainerRole", action, state)


def test_a_submitter_can_use_the_inboxes_but_not_write_a_record_or_read_a_token():
    def may(action, key):
        return iam.allows(Template(), "SubmitterPolicy", f"s3:{action}Object", iam.in_bucket(key))

    assert all(may("Put", key) for key in ("jobs/a.yaml", "sources/a.zip", RUN.request("stop")))
    assert may("Get", RUN.status)
    assert not may("Put", RUN.status)
    assert not may("Get", RUN.boot("job", "algo-1", "boot") + keys.TOKEN)


def test_iam_too_refuses_an_instance_type_outside_the_list(recorded):
    request = next(request for op, request in recorded[1] if op == "CreateTrainingJob")
    dear = request | {"ResourceConfig": {"InstanceType": "ml.p5.48xlarge"}}
    assert not iam.allows(
        Template(), "CoordinatorRole", *next(iam.needs("CreateTrainingJob", dear))
    )


def test_nothing_that_the_coordinator_writes_wakes_it(recorded):
    world, calls = recorded
    written = {request["Key"] for op, request in calls if op in ("PutObject", "Copy")}
    woken = [events.object_created("spotrl", key, 1, "", world.clock.now()) for key in written]
    assert woken
    assert not any(f.wakes_on(event) for f in world.template.functions for event in woken)


def test_the_bucket_is_closed_and_kept():
    bucket, template = Template().part("Resources", "Bucket"), Template()
    assert set(bucket["Properties"]["PublicAccessBlockConfiguration"].values()) == {True}
    assert bucket["DeletionPolicy"].startswith("Retain")
    policy = template.part("Resources", "BucketPolicy", "Properties", "PolicyDocument")
    assert [(s["Effect"], s["Condition"]) for s in policy["Statement"]] == [
        ("Deny", {"Bool": {"aws:SecureTransport": "false"}})
    ]


def test_only_the_way_to_the_internet_is_billed_by_the_hour():
    def hourly(**parameters):
        made = str(Template(**parameters).resources)
        return set(
            re.findall("::NatGateway|::EIP|'Interface'|KMS::Key|ProvisionedConcurrency", made)
        )

    assert hourly() == hourly(IsolateRuns="true", KeepDeletedDays=7, KmsKeyArn=KEY) == set()
    assert hourly(InternetAccess="true") == {"::NatGateway", "::EIP"}


def test_nothing_is_named_so_that_two_stacks_collide():
    text = (ROOT / "template.yaml").read_text()
    names = re.findall(r"^ {6}(?!Metric|Policy)(\w+Name): (.*)", text, re.MULTILINE)
    assert [name for name, value in names if not value.startswith("!")] == []


def test_the_coordinator_knows_its_timeout():
    assert Template().part("Globals", "Function", "Timeout") == deadlines.FUNCTION_TIMEOUT.seconds


def test_the_image_installs_what_the_trainer_needs():
    listed = (ROOT / "trainer/packages.txt").read_text().splitlines()
    assert listed == packages.needed()
    assert set(listed) <= set((ROOT / "constraints.txt").read_text().splitlines())


def test_the_trainer_reads_just_the_input_buckets_that_the_stack_names():
    template = Template(InputBuckets="prices,weather", IsolateRuns="false")
    for name, allowed in {
        "prices": True,
        "weather/a/b": True,
        "prices/a": True,
        "prices2/a": False,
    }.items():
        assert (
            iam.allows(template, "TrainerRole", "s3:GetObject", f"arn:aws:s3:::{name}") == allowed
        )
    assert not iam.allows(Template(), "TrainerRole", "s3:GetObject", "arn:aws:s3:::prices/a")


def test_runs_are_isolated_by_default():
    assert not iam.allows(
        Template(), "TrainerRole", "s3:PutObject", iam.in_bucket(RUN.model("job"))
    )


def test_serving_and_building_reach_only_what_is_theirs():
    template, repository = Template(), "arn:aws:ecr:us-east-1:123456789012:repository/spotrl-local"
    pointer, build = iam.in_bucket(keys.published("live")), iam.in_bucket("builds/a.zip")
    calls = {
        "read a name": ("s3:GetObject", pointer),
        "write a name": ("s3:PutObject", pointer),
        "read a run": ("s3:GetObject", iam.in_bucket(RUN.model("job") + "model.onnx")),
        "list": ("s3:ListBucket", "arn:aws:s3:::spotrl"),
        "read a build": ("s3:GetObject", build),
        "write a build": ("s3:PutObject", build),
        "push": ("ecr:PutImage", repository),
        "push elsewhere": ("ecr:PutImage", f"{repository}-2"),
        "build": ("codebuild:StartBuild", "*"),
        "predict": ("lambda:InvokeFunction", "local-Predict.Arn"),
        "sweep": ("lambda:InvokeFunction", "local-Sweep.Arn"),
    }
    for principal, allowed in {
        "PredictRole": {"read a name"},
        "BuilderRole": {"read a build", "push"},
        "CallerPolicy": {"predict"},
        "SubmitterPolicy": {"read a name", "read a run", "list", "read a build", "predict"},
    }.items():
        assert {n for n, call in calls.items() if iam.allows(template, principal, *call)} == allowed
    assert not {"Events", "FunctionUrlConfig"} & template.resources["Predict"]["Properties"].keys()


def test_named_zones_hold_the_subnets_where_they_are():
    def zones(**parameters):
        made = Template(**parameters).resources
        return [made[f"Subnet{letter}"]["Properties"]["AvailabilityZone"] for letter in "ABCDEF"]

    assert zones(ZoneNames=Template().part("Outputs", "ZoneNames", "Value")) == zones()
    assert zones(ZoneNames="x,y") == list("xyxyxy")
