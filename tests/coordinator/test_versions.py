"""Client, stack and image are of one version. An upgrade is: stop, deploy, push, resume."""

import json
import re
import tomllib
from unittest import mock

import pytest
from support import ROOT, iam
from support.scenes import RUN, launched, receipt, start

import spotrl
from simulator.searching import by_learning_rate
from spotrl.backends.targets import Stack
from spotrl_contract.version import IMAGE_LABEL, VERSION
from spotrl_coordinator.decide.run import lifecycle
from spotrl_coordinator.intake import creation

OLD_IMAGE = f"cpu is of spotrl 0.1.0, and the stack of {VERSION}; run `spotrl image push --stack"


@pytest.fixture
def upgrade(world):
    """Runs that begin before this is called are of the earlier release, as is the image after."""
    patches = [mock.patch.object(module, "VERSION", "0.1.0") for module in (creation, lifecycle)]

    def deploy():
        for patch in patches:
            patch.stop()
        world.image_labels = {}
        world.stopped_outside |= set(world.sagemaker.live)

    for patch in patches:
        patch.start()
    yield deploy
    deploy()


def push(world):
    world.image_labels, world.pushes = {IMAGE_LABEL: VERSION}, 1


def test_every_part_carries_the_version():
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] == VERSION
    assert f"LABEL {IMAGE_LABEL}={VERSION}\n" in (ROOT / "trainer/Dockerfile").read_text()
    assert f"  Version:\n    Value: {VERSION}\n" in (ROOT / "template.yaml").read_text()
    assert re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == VERSION


def test_an_image_of_another_version_is_refused_with_the_remedy(world):
    calls = []
    world.before_call = lambda name, request: calls.append((name.title().replace("_", ""), request))
    world.image_labels = {}
    world.submit()
    (error,) = receipt(world, "jobs/run.json")["errors"]
    assert OLD_IMAGE in error
    assert launched(world) == []
    needed = [need for call in calls for need in iam.needs(*call)]
    assert "ecr:GetDownloadUrlForLayer" in {action for action, *_ in needed}
    assert all(iam.allows(world.template, "CoordinatorRole", *need) for need in needed)


def test_a_client_starts_nothing_on_a_stack_of_another_version():
    outputs = {"Bucket": "bucket", "Repository": "repository"}
    with mock.patch.object(Stack, "_describe", return_value=(outputs, {})):
        client = spotrl.connect("old")
    run = spotrl.Run(client._target, "run")
    for attempt in (
        lambda: client.submit({"extends": "cartpole"}),
        run.resume,
        run.export,
    ):
        with pytest.raises(spotrl.RefusedError, match=r"old is of 0\.1\.0; .*sam deploy"):
            attempt()


def test_a_run_left_training_stops_and_resumes_on_the_new_image(world, upgrade):
    before = start(world, secondary={})
    upgrade()
    world.finish(within_s=300)
    stopped = world.record()
    assert (stopped.state, stopped.latest >= before.latest) == ("stopped", True)
    assert stopped.reason.endswith("push the new image, and resume it")

    world.request("resume")
    assert OLD_IMAGE in receipt(world, RUN.request("resume"))["errors"][0]
    push(world)
    world.request("resume", stop={"iterations": stopped.progress.iteration + 3})
    world.finish()
    record = world.record()
    assert (record.state, record.version, record.scored_after) == ("succeeded", VERSION, "")
    assert record.images["cpu"] != before.images["cpu"]
    assert record.changes[0].values.keys() == {"stop.iterations"}


def test_an_earlier_run_is_exported_on_the_new_image(world, upgrade):
    world.submit(stop={"iterations": 3})
    world.finish()
    upgrade()
    push(world)
    before = world.record()
    world.request("export")
    world.finish()
    *_, job = world.sagemaker.jobs.values()
    assert job["AlgorithmSpecification"]["TrainingImage"] != before.images["cpu"]
    assert world.record().model.prefix != before.model.prefix


def test_a_search_left_going_stops_and_resumes_on_the_new_image(world, upgrade):
    world.machines.script.adapt = by_learning_rate
    world.submit(search={"space": {"config.lr": {"loguniform": [1e-5, 1e-2]}}, "trials": 6})
    world.until(lambda record: record.search.has_scores)
    upgrade()
    world.finish(within_s=400)
    assert world.record().state == "stopped"
    push(world)
    before = set(world.sagemaker.jobs)
    world.request("resume")
    world.finish()
    later = (job for name, job in world.sagemaker.jobs.items() if name not in before)
    images = {job["AlgorithmSpecification"]["TrainingImage"] for job in later}
    assert (world.record().state, images) == ("succeeded", {world.record().images["cpu"]})


def test_a_stored_run_resumes_with_a_config_that_is_refused_today(world):
    world.submit(stop={"iterations": 3})
    world.finish()
    stored, config = json.loads(world.s3.items[RUN.status].body), {"gamma": 7, "use_gae": False}
    stored["spec"]["config"], stored["revision"] = config, stored["revision"] + 1
    world.s3.write(RUN.status, json.dumps(stored).encode())
    world.request("resume", stop={"iterations": 6})
    assert receipt(world, RUN.request("resume"))["errors"] == []
    assert world.record().spec.config == {"gamma": 7}  # All that it has trained with.
    assert world.record().changes[0].values.keys() == {"stop.iterations"}
