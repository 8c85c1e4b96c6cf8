"""A node's own deadlines, which hold whatever the coordinator does."""

import pytest
from support.scenes import LONG, RUN, machine, start

from simulator.s3 import failure
from spotrl_contract.protocol import keys


def seconds_until(world, condition):
    began_s = world.clock.seconds
    world.run_until(condition)
    return world.clock.seconds - began_s


def test_a_head_that_cannot_save_leaves_before_sagemaker_kills_it(world):
    start(world)
    head = world.head()
    head.work.script.hung = True
    world.sagemaker.interrupt(head.host.job, warning_s=120)
    assert 100 <= seconds_until(world, lambda: head.ending) <= 105
    assert head.said == "signalled"


def test_a_secondary_waits_half_an_hour_for_a_head(world):
    start(world, secondary={})
    world.until(lambda _: machine(world, "secondary.0.0").following)
    secondary = machine(world, "secondary.0.0")
    world.sagemaker.conditions.has_capacity = lambda *_: False
    world.sagemaker.interrupt(world.head().host.job)
    world.until(lambda record: not record.live_head)
    world.faults.coordinator_down = True
    assert 1790 <= seconds_until(world, lambda: secondary.ending) <= 1810
    assert secondary.ending.reason == "there was no head for 30 minutes"


def test_a_node_that_cannot_read_its_record_saves_and_leaves_after_half_an_hour(world):
    start(world, stop=LONG)
    head = world.head()
    head.cut_off = world.faults.coordinator_down = True
    assert 1800 <= seconds_until(world, lambda: head.work.winding_down) <= 1810


def test_a_crash_of_the_environment_does_not_wait_for_the_next_heartbeat(world):
    world.machines.script.iteration_s = 5
    head = start(world).head
    key = RUN.boot(head.job, "algo-1", head.boot) + keys.HEARTBEAT
    world.run_until(lambda: key in world.s3.items)
    world.head().work.script.crashes = 1
    assert seconds_until(world, lambda: b"crash 1" in world.s3.items[key].body) <= 10


@pytest.mark.parametrize(("failures", "tries", "heard"), [(2, 3, True), (9, 3, False)])
def test_a_leaving_node_tries_three_times_to_say_why(world, monkeypatch, failures, tries, heard):
    start(world)
    head, put, attempts = world.head(), world.s3.put_object, []

    def unreliably(request):
        if request["Key"].endswith(keys.TERMINATION):
            attempts.append(request["Key"])
            if len(attempts) <= failures:
                raise failure("InternalError")
        return put(request)

    monkeypatch.setattr(world.s3, "put_object", unreliably)
    world.sagemaker.interrupt(head.host.job, warning_s=120)
    world.run_until(lambda: head.ending)
    assert (len(attempts), attempts[0] in world.s3.items) == (tries, heard)
