import json

import pytest
from support.scenes import LONG, RUN, launched, once, raising, receipt, start, story

from simulator.s3 import failure
from simulator.world import World
from spotrl_contract.protocol import keys

SPEC = b"algorithm: PPO\nenv: CartPole-v1\nstop: {iterations: 3}\n"


def test_a_spec_becomes_a_model_and_every_job_ends(world):
    world.submit(secondary={"count": 2, "instance_type": "ml.c6i.xlarge"})
    world.finish()
    assert [slot for slot, *_ in launched(world)] == [
        "primary",
        "secondary.0.0",
        "secondary.0.1",
        "export",
    ]
    assert world.record().state == "succeeded"
    assert world.record().model.checkpoint == world.record().best
    assert "@sha256:" in json.loads(world.s3.items[RUN.spec].body)["images"]["cpu"]
    assert world.notifications == ["run: succeeded: stop.iterations was reached (30 of 30)"]


def test_the_sweep_alone_takes_a_run_through(world):
    world.faults.event_lost = 1
    world.submit(secondary={})
    world.finish()
    assert world.record().state == "succeeded"


def test_a_bad_spec_launches_nothing_and_uses_up_no_name(world):
    world.s3.write("jobs/run.yaml", b"algorithm: POP\nstop: {}")
    answer = receipt(world, "jobs/run.yaml")
    assert (answer["outcome"], len(answer["errors"])) == ("refused", 3)
    assert not world.sagemaker.jobs
    world.s3.write("jobs/run.yaml", SPEC)
    assert receipt(world, "jobs/run.yaml")["run"] == "run"


def test_the_same_file_starts_nothing_and_another_takes_the_next_name(world):
    answers = []
    for body in (SPEC, SPEC, SPEC + b"seed: 2"):
        world.s3.write("jobs/My run.YAML", body)
        answers.append(receipt(world, "jobs/My run.YAML"))
        world.run_for(2)
    assert [(a["outcome"], a["run"]) for a in answers] == [
        ("started", "My-run"), ("repeated", "My-run"), ("started", "My-run-2"),
    ]  # fmt: skip
    assert answers[2]["note"] == "My-run is taken by a run that is starting"


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"primary": {"instance_type": "ml.p5.48xlarge"}}, "AllowedInstanceTypes"),
        ({"export": {"instance_type": "ml.p5.48xlarge"}}, "AllowedInstanceTypes"),
        ({"secondary": {"count": 16}}, "MaxInstancesPerRun"),
        ({"stop": {"time": "30d"}}, "MaxRunHours"),
        (
            {"primary": {"image": "999999999999.dkr.ecr.us-east-1.amazonaws.com/xx:y"}},
            "AllowedRegistries",
        ),
        ({"primary": {"instance_type": "ml.g5.xlarge"}}, "`spotrl image push --stack local --gpu`"),
        ({"warm_start": "nobody"}, "there is no run nobody"),
        (
            {"warm_start": "s3://spotrl/runs/a/checkpoints/000001-00000001"},
            "there is no checkpoint at",
        ),
        ({"source": "./src"}, "submit with `spotrl run`"),
        ({"source": "s3://spotrl/sources/none.tar.gz"}, "does not exist"),
    ],
)
def test_no_spec_passes_the_limits_of_the_stack(world, spec, cause):
    world.missing_images = {"gpu"}
    world.submit(**spec)
    assert cause in receipt(world, "jobs/run.json")["errors"][0]
    assert not world.sagemaker.jobs


def test_replacing_an_archive_changes_no_run_that_has_started(world):
    world.s3.write("sources/code.zip", b"first")
    frozen = start(world, source="s3://spotrl/sources/code.zip").spec.source[0]
    world.s3.write("sources/code.zip", b"second")
    assert world.s3.items[frozen.removeprefix("s3://spotrl/")].body == b"first"


def test_runs_beyond_the_cap_wait_in_order_unbilled():
    with World(MaxConcurrentRuns=1) as world:
        for name in ("c", "a", "b"):
            world.submit(name, stop={"iterations": 3})
            world.run_for(5)
        assert "MaxConcurrentRuns" in world.record("b").waiting[0].what
        world.finish()
    order = [job["Environment"]["SPOTRL_RUN"] for job in world.sagemaker.jobs.values()]
    assert order == ["c", "c", "a", "a", "b", "b"]


@pytest.mark.parametrize("junk", [b"{", b"x" * 9_000_000], ids=["corrupt", "huge"])
def test_one_runs_bad_files_harm_no_other_run(junk):
    with World() as world:
        head = start(world).head
        for name in (keys.TERMINATION, keys.READY, keys.IP):
            world.s3.write(RUN.boot(head.job, "algo-1", "9") + name, junk)
        world.s3.write(RUN.checkpoint("000001-00009999") + keys.CHECKPOINT_MANIFEST, junk)
        world.s3.write("jobs/junk.yaml", junk)
        world.run_for(120)
        assert (world.record().state, world.record().epoch, world.errors) == ("training", 1, [])
        world.s3.write(RUN.status, junk)
        world.faults.event_lost = 1
        world.submit("other")
        world.until(lambda record: record.state == "succeeded", "other")
        assert "could not handle active/run/1" in str(world.errors[-1])
        world.run_until(lambda: not world.sagemaker.live)


def test_the_record_and_the_bucket_stay_bounded_and_no_event_is_lost(world):
    start(world, stop=LONG, secondary={})
    for _ in range(40):
        world.sagemaker.interrupt(world.record().head.job)
        world.run_for(240)
    assert len(world.record().events) < 100
    assert len(world.s3.keys(RUN.nodes)) < 100
    assert story(world).count("taken back") == world.record().interruptions == 40


@pytest.mark.parametrize("form", ["run", "run@latest", "s3://spotrl/runs/run/", "address"])
def test_a_warm_start_is_copied_and_leaves_its_source_untouched(world, form):
    world.machines.script.score = lambda iteration: -iteration
    world.submit(stop={"iterations": 3})
    world.finish()
    before = {key: world.s3.items[key] for key in world.s3.keys(RUN.root)}
    address = f"s3://spotrl/{RUN.checkpoint(world.record().latest)}"
    world.submit("next", warm_start=address if form == "address" else form)
    copy = world.until(lambda record: record.ended, "next").spec.warm_start
    expected = b"iteration 3" if form in ("run@latest", "address") else b"iteration 1"
    assert world.s3.items[copy.removeprefix("s3://spotrl/")].body == expected
    assert {key: world.s3.items[key] for key in world.s3.keys(RUN.root)} == before


def test_a_job_that_lands_after_its_run_was_resumed_into_the_queue_is_seen_to_its_end():
    with World(MaxConcurrentRuns=1) as world:
        world.faults.event_lost = 1
        held = once(world, "create_training_job", raising(failure("InternalError")))
        world.submit()
        world.run_until(lambda: held)
        world.faults.creates_throttled = True
        world.request("stop", "run")
        world.until(lambda record: record.ended)
        world.submit("other", stop=LONG)
        world.run_until(lambda: "jobs/other.json" not in world.s3.items)
        world.request("resume", "run")
        assert world.until(lambda record: record.generation == 2).state == "queued"
        world.sagemaker.call("CreateTrainingJob", held[0])
        world.run_for(150)
        assert f"{held[0]['TrainingJobName']} has ended" in story(world)
