"""Secondaries ask for the head's zone, and traffic that leaves it is paid for."""

import pytest
from support.scenes import job, start, story

from simulator.s3 import failure
from simulator.world import World

SECONDARIES = {"count": 3, "capacity_wait": "5m"}


@pytest.fixture
def world():
    with World(zones=3) as made:
        made.machines.bytes_per_s = 2**30 // 60
        yield made
    assert not made.errors


def zone(world, slot):
    return world.zone_of[world.sagemaker.subnet_of(world.sagemaker.jobs[job(world, slot).name])]


def joined(record):
    return sum(own.wanted and own.ready_epoch is not None for own in record.jobs.values())


def test_secondaries_start_in_the_heads_zone_and_their_traffic_is_free(world):
    start(world, secondary=SECONDARIES)
    world.until(lambda record: joined(record) == 3)
    assert {zone(world, f"secondary.0.{n}") for n in range(3)} == {zone(world, "primary")}
    world.run_for(600)
    assert world.record().dollars(world.clock.now(), {}) == 0


def test_another_zone_is_taken_only_after_the_wait_and_its_traffic_counts_toward_the_limit(world):
    free = {"ml.c5.xlarge": 0, "ml.m5.large": 0}
    world.submit(
        stop={"iterations": 9999}, secondary=SECONDARIES, limits={"dollars": 1}, prices=free
    )
    world.until(lambda record: record.head)
    home, began = zone(world, "primary"), world.clock.now()
    world.sagemaker.conditions.full_subnets = {n for n, z in world.zone_of.items() if z == home}
    world.until(lambda record: joined(record) == 3)
    assert 300 < (world.clock.now() - began).total_seconds() < 600
    began = world.clock.now()
    record = world.until(lambda record: record.ended)
    assert "it used its $1.00" in record.reason
    # Three machines send a GB a minute each, at two cents.
    assert (world.clock.now() - began).total_seconds() / 60 == pytest.approx(1 / 0.06, abs=3)
    assert 1 <= record.dollars(world.clock.now(), free) < 1.2
    assert f"in zone-{home}" in story(world)


@pytest.mark.parametrize(
    ("operation", "error", "cause"),
    [
        ("assume_role", failure("AccessDenied"), "the tagged session that IsolateRuns needs"),
        (
            "create_training_job",
            failure("ResourceLimitExceeded", "The count 2 is greater than the account-level limit"),
            "request more in the Service Quotas console",
        ),
    ],
)
def test_a_refusal_that_cannot_clear_fails_the_run_at_once(operation, error, cause):
    def refuse(called, _):
        if called == operation:
            raise error

    with World(IsolateRuns="true") as world:
        world.before_call = refuse
        world.submit()
        world.run_for(30)
        assert cause in world.record().reason


def test_a_type_with_a_local_disk_is_not_asked_for_a_larger_volume(world):
    start(world, primary={"instance_type": "ml.g4dn.xlarge", "volume_gb": 500})
    (request,) = world.sagemaker.jobs.values()
    assert request["ResourceConfig"]["VolumeSizeInGB"] <= 125


def test_secondaries_follow_a_head_that_moves_and_pay_only_for_what_has_crossed(world):
    start(world, stop={"iterations": 9999}, secondary=SECONDARIES)
    world.until(lambda record: joined(record) == 3)
    world.run_for(1800)
    home, first = zone(world, "primary"), job(world, "secondary.0.0").name
    world.sagemaker.conditions.full_subnets = {n for n, z in world.zone_of.items() if z == home}
    world.sagemaker.interrupt(job(world).name)
    world.until(lambda record: "the head has moved" in story(world))
    world.run_for(900)
    assert (joined(world.record()), first == job(world, "secondary.0.0").name) == (3, False)
    assert {zone(world, f"secondary.0.{n}") for n in range(3)} == {zone(world, "primary")} != {home}
    assert 0.15 < world.record().dollars(world.clock.now(), {}) < 0.3


def test_each_market_is_tried_in_the_heads_zone_first(world):
    world.submit(stop={"iterations": 9999}, secondary={"count": 1, "on_demand_fallback": True})
    world.until(lambda record: record.head)
    world.sagemaker.conditions.has_capacity = lambda _, spot: not spot
    world.until(lambda record: joined(record) == 1)
    assert (job(world, "secondary.0.0").spot, job(world, "secondary.0.0").zone) == (
        False,
        f"zone-{zone(world, 'primary')}",
    )
