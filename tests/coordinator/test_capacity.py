import pytest
from support.scenes import LONG, job, launched, start, story

from simulator.world import World

A, B = "ml.c5.xlarge", "ml.c6i.xlarge"
FLEXIBLE = {"instance_type": [A, B], "capacity_wait": "5m", "on_demand_fallback": True}


@pytest.mark.parametrize("error_after_s", [None, 60])
def test_the_next_type_is_tried_then_on_demand_then_spot_again(world, error_after_s):
    conditions = world.sagemaker.conditions
    conditions.has_capacity, conditions.capacity_error_after_s = (
        lambda _, spot: not spot,
        error_after_s,
    )
    start(world, primary=FLEXIBLE, limits={"retries": 0}, checkpoint={"every": "9 iterations"})
    assert [launch[1:] for launch in launched(world)[:3]] == [(A, True), (B, True), (A, False)]
    assert "falling back to 1 on-demand" in world.notifications[0]
    on_demand = world.head()
    conditions.has_capacity = lambda *_: True
    record = world.until(lambda record: record.epoch == 2)
    assert job(world).spot
    assert record.checkpoint("latest").progress == on_demand.work.progress
    world.run_for(180)
    assert list(world.sagemaker.live) == [job(world).name]


def test_a_secondary_on_demand_works_until_its_spot_standby_has_joined(world):
    world.sagemaker.conditions.has_capacity = lambda kind, spot: kind == A or not spot
    start(world, secondary=FLEXIBLE | {"instance_type": B})
    world.until(lambda _: job(world, "secondary.0.0").ready_epoch)
    world.sagemaker.conditions.has_capacity = lambda *_: True
    world.until(lambda _: job(world, "secondary.0.0").spot)
    assert job(world, "secondary.0.0").ready_epoch == 1


def test_a_standby_that_joined_and_was_lost_unseen_does_not_replace_a_working_machine(world):
    world.sagemaker.conditions.has_capacity = lambda kind, spot: kind == A or not spot
    start(world, secondary=FLEXIBLE | {"instance_type": B})
    world.until(lambda _: job(world, "secondary.0.0", "standby"))
    standby = job(world, "secondary.0.0", "standby").name
    world.until(lambda record: record.jobs[standby].phase == "waiting")
    world.sagemaker.conditions.has_capacity = lambda *_: True
    world.sagemaker.conditions.downloading_s = 0
    world.faults.coordinator_down = True
    world.run_for(90)
    world.sagemaker.interrupt(standby)
    world.sagemaker.conditions.downloading_s = 300
    world.run_for(60)
    world.faults.coordinator_down = False
    world.run_for(180)
    assert world.record().jobs[standby].interruptions == 1
    assert not job(world, "secondary.0.0").spot


def test_a_quota_of_zero_moves_on_at_once(world):
    world.sagemaker.conditions.quotas = {(A, True): 0}
    world.submit(primary=FLEXIBLE)
    world.run_for(10)
    assert launched(world) == [("primary", B, True)]


def test_a_quota_of_zero_fails_at_once_and_is_named(world):
    world.sagemaker.conditions.quotas = {(A, True): 0}
    world.submit()
    world.run_for(10)
    assert world.record().state == "failed"
    assert "'ml.c5.xlarge for spot training job usage' is 0" in world.record().reason


def test_a_quota_in_use_waits(world):
    world.sagemaker.conditions.quotas = {(A, True): 1}
    world.submit("first", stop={"iterations": 90})
    world.run_for(10)
    world.submit()
    world.run_for(600)
    assert "is in use" in world.record().waiting[0].what
    world.finish()
    assert world.record().state == "succeeded"


def test_the_wait_for_a_primary_has_a_deadline_and_no_secondary_bills_meanwhile(world):
    world.sagemaker.conditions.has_capacity = lambda *_: False
    world.submit(secondary={}, limits={"wait": "1h"})
    world.finish(within_s=3600 + 180)
    assert "waited 1h (limits.wait)" in world.record().reason
    assert len(launched(world)) == 1


def test_secondaries_are_given_back_while_the_primary_has_no_machine(world):
    record = start(world, secondary={"instance_type": B})
    world.sagemaker.conditions.has_capacity = lambda kind, _: kind == B
    world.sagemaker.interrupt(record.head.job)
    world.run_for(15 * 60)
    assert not any(map(world.sagemaker.billing, world.sagemaker.live))
    world.sagemaker.conditions.has_capacity = lambda *_: True
    world.until(
        lambda _: job(world, "secondary.0.0") and job(world, "secondary.0.0").ready_epoch == 2
    )


@pytest.mark.parametrize("limit", ["MaxRuntimeInSeconds", "MaxWaitTimeInSeconds"])
def test_sagemakers_own_time_limits_start_a_new_job(world, limit):
    record = start(world, limits={"retries": 0})
    world.sagemaker.jobs[record.head.job]["StoppingCondition"][limit] = 1
    assert world.until(lambda record: record.epoch == 2).interruptions == 0


def test_instance_hours_stop_a_run_cleanly(world):
    start(world, secondary={"count": 3}, limits={"instance_hours": 2})
    head = world.head()
    world.finish()
    record = world.record()
    assert (record.state, record.checkpoint("latest").progress) == ("stopped", head.work.progress)
    assert record.instance_hours(world.clock.now()) == pytest.approx(2, abs=4 * 2 / 60)


def test_the_stacks_run_time_stops_a_run():
    with World(MaxRunHours=1) as world:
        world.submit(stop=LONG)
        world.finish(within_s=3900)
    assert "the stack's limit of 1h" in world.record().reason


def test_a_run_below_min_count_gives_its_primary_back_until_capacity_returns(world):
    world.sagemaker.conditions.has_capacity = lambda kind, _: kind == A
    start(world, secondary={"instance_type": B, "count": 2, "min_count": 2})
    head = world.head()
    world.until(lambda record: record.state == "paused")
    world.run_for(3600)
    assert not any(map(world.sagemaker.billing, world.sagemaker.live))
    assert world.record().checkpoint("latest").progress == head.work.progress
    world.sagemaker.conditions.has_capacity = lambda *_: True
    world.until(lambda record: record.state == "training" and len(record.jobs) == 3)
    assert "has capacity again" in story(world)


def test_a_run_that_never_reaches_min_count_does_not_pause_and_restart_for_ever(world):
    world.sagemaker.conditions.quotas = {(B, True): 1}
    group = {"instance_type": B, "count": 2, "min_count": 2, "capacity_wait": "5m"}
    start(world, secondary=group, limits={"wait": "20m"})
    world.finish(within_s=3600)
    assert "stayed below its min_count" in world.record().reason


def test_under_rate_limits_a_sweep_stops_before_it_launches_and_launches_in_order(world):
    world.submit("ending", stop=LONG, secondary={"count": 5})
    world.until(lambda record: record.latest, "ending")
    world.run_until(lambda: world.clock.seconds % 60 < 1)
    world.sagemaker.conditions.calls_per_s = {"CreateTrainingJob": 0.5, "StopTrainingJob": 0.5}
    world.machines.linger, calls = True, []
    for name in "abcd":
        world.submit(name, stop=LONG, secondary={"count": 15})
        world.run_for(5)
    world.run_until(lambda: world.clock.seconds % 60 > 50)
    world.request("stop", "ending")
    world.run_until(lambda: world.clock.seconds % 60 < 1)
    world.after_call = lambda operation, _: calls.append(operation.split("_training")[0])
    world.run_for(55)
    made = [call for call in calls if call in ("stop", "create")]
    assert made == sorted(made, reverse=True)
    assert set(made) == {"stop", "create"}
    world.run_until(lambda: len(world.sagemaker.jobs) == 6 + 4 * 16)
    last_job = {
        job["Environment"]["SPOTRL_RUN"]: n for n, job in enumerate(world.sagemaker.jobs.values())
    }
    assert sorted("abcd", key=last_job.get) == list("abcd")


def test_a_standby_with_a_machine_takes_over_at_once_from_a_job_that_has_none(world):
    conditions = world.sagemaker.conditions
    conditions.has_capacity = lambda *_: False
    world.submit(primary=FLEXIBLE | {"instance_type": A})
    standby = world.until(lambda _: job(world, role="standby")) and job(world, role="standby").name
    conditions.has_capacity, conditions.downloading_s = lambda _, spot: spot, 200
    record = world.until(lambda record: record.jobs[standby].phase == "running")
    assert record.jobs[standby].role == "current"


def test_a_standby_goes_round_the_spot_types(world):
    world.sagemaker.conditions.has_capacity = lambda _, spot: not spot
    start(world, primary=FLEXIBLE)
    world.run_until(lambda: len(launched(world)) == 6)
    assert [launch[1:] for launch in launched(world)[3:]] == [(A, True), (B, True), (A, True)]
