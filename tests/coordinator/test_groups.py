"""Several seeds in one upload, and deleting runs."""

import json

import pytest
from support.scenes import LONG, RUN, once, raising, receipt, start

from simulator.world import Crash
from spotrl.history import costs

MEMBERS = ["run.seed3", "run.seed1"]


def ask(world, kind, run="run"):
    world.request(kind, run)
    return receipt(world, f"requests/{run}/{kind}")["errors"]


def test_one_upload_starts_a_run_for_each_seed_once_even_through_a_crash(world):
    once(world, "put_object", raising(Crash), key="run.seed1/status.json")
    world.submit(seed=[3, "1"])
    assert receipt(world, "jobs/run.json")["runs"] == MEMBERS
    world.run_for(2)
    world.submit(seed=[3, "1"])
    assert receipt(world, "jobs/run.json")["outcome"] == "repeated"
    world.finish()
    found = {name: (r.spec.seed, r.group, r.state) for name, r in world.records.items()}
    assert found == {"run.seed3": (3, "run", "succeeded"), "run.seed1": (1, "run", "succeeded")}


def test_groups_and_runs_never_take_each_others_names(world):
    names = []
    for name, seed in [
        ("run", 1),
        ("run", [1, 2]),
        ("run-2", 5),
        ("run-2.seed3", 1),
        ("n" * 64, [1, 2]),
    ]:
        world.submit(name, seed=seed)
        names.append(receipt(world, f"jobs/{name}.json")["run"])
    assert names == ["run", "run-2", "run-2-2", "run-2-seed3", "n" * 48]


@pytest.mark.parametrize("seed", [[], [1, 1], [1, "x"], -1, list(range(21))])
def test_bad_seeds_are_refused(world, seed):
    world.submit(seed=seed)
    (error,) = receipt(world, "jobs/run.json")["errors"]
    assert "seed: must" in error


def test_a_group_is_stopped_and_deleted_as_one(world):
    world.submit(seed=[3, 1], stop=LONG)
    world.until(lambda record: record.latest, MEMBERS[1])
    assert ask(world, "delete") == [f"{name} still has jobs; stop it first" for name in MEMBERS]
    assert ask(world, "resume") == [f"run is a group; name one of {', '.join(MEMBERS)}"]
    assert ask(world, "stop") == []
    world.finish()
    assert {record.state for record in world.records.values()} == {"stopped"}
    assert "delete run as a whole" in ask(world, "delete", MEMBERS[0])[0]
    assert ask(world, "delete") == []
    assert world.s3.keys("runs/") == []


def test_a_half_deleted_run_cannot_be_resumed_and_its_neighbour_is_untouched(world):
    world.submit("run-2")
    start(world)
    world.request("stop")
    world.finish()
    neighbour = world.s3.keys("runs/run-2/")

    def resume_and_crash():
        world.request("resume")
        raise Crash

    once(world, "delete_objects", resume_and_crash)
    world.request("delete")
    world.run_until(lambda: world.record().deleting and world.s3.keys("requests/run/resume"))
    assert receipt(world, "requests/run/resume")["errors"] == ["run is being deleted"]
    world.finish()
    assert (world.s3.keys(RUN.root), world.s3.keys("runs/")) == ([], neighbour)


def test_a_resume_that_gets_in_first_saves_the_run(world):
    start(world)
    world.request("stop")
    world.finish()
    once(
        world, "put_object", lambda: (world.request("resume"), world.clock.sleep(5)), key=RUN.status
    )
    assert ask(world, "delete") == ["run still has jobs; stop it first"]
    assert world.record().latest


def test_the_most_that_a_run_can_use_is_an_upper_bound(world):
    world.submit(stop=LONG, secondary={"count": 2}, limits={"instance_hours": 1, "retries": 0})
    world.finish()
    record = world.record()
    assert 1 <= record.instance_hours(world.clock.now()) < 1 + 3 * 5 / 60
    assert costs.most_instance_hours(record) == 1 + 3 * 5 / 60 + 2


def test_the_coordinator_measures_interruptions_recoveries_and_endings(world, capsys):
    record = start(world, stop={"iterations": 20})
    world.sagemaker.interrupt(record.head.job)
    world.finish()
    printed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    names = [document["_aws"]["CloudWatchMetrics"][0]["Metrics"][0]["Name"] for document in printed]
    assert names == ["Interruptions", "RecoveryTime", "RunsSucceeded"]
    assert 45 <= printed[1]["RecoveryTime"][0] < 90
