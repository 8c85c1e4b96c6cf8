"""Every ending is announced at least once."""

import pytest
from support.scenes import RUN, raising, receipt, start

from simulator.s3 import failure
from simulator.world import Crash

ENDED = "run: succeeded: stop.iterations was reached (3 of 3)"


@pytest.mark.parametrize("mishap", [failure("PreconditionFailed"), Crash()], ids=repr)
def test_an_ending_is_announced_though_the_reply_to_its_commit_is_lost(world, mishap):
    lost = []

    def lose(operation, request):
        if request.get("Key") == RUN.status and world.records and not lost:
            lost.extend([request] * (operation == "put_object" and world.record().ended))
            return lost and raising(mishap)()
        return None

    world.after_call = lose
    world.submit(stop={"iterations": 3})
    world.finish()
    assert (len(lost), world.notifications) == (1, [ENDED])


def test_an_ending_is_announced_once_the_topic_is_back_even_after_a_resume(world):
    world.faults.sns_down = True
    world.submit(stop={"iterations": 3})
    world.until(lambda record: record.ended)
    world.request("resume", stop={"iterations": 1000})
    world.run_for(3500)
    world.faults.sns_down = False
    world.run_for(70)
    assert (world.notifications, world.record().unannounced) == ([ENDED], [])


def test_a_topic_that_stays_broken_holds_a_runs_place_for_an_hour_and_no_longer(world):
    world.faults.sns_down = True
    world.submit(stop={"iterations": 3})
    ended_at = world.until(lambda record: record.ended).state_since
    world.finish()
    assert 3600 < (world.clock.now() - ended_at).total_seconds() < 3700


def test_a_run_is_not_deleted_before_its_ending_is_announced(world):
    world.faults.sns_down = True
    world.submit(stop={"iterations": 3})
    world.until(lambda record: record.ended)
    world.request("delete")
    world.run_for(20)
    world.faults.sns_down = False
    assert receipt(world, RUN.request("delete"))["outcome"] == "accepted"
    assert ENDED in world.notifications


def test_many_fallbacks_at_once_make_one_message(world):
    world.sagemaker.conditions.quotas = {("ml.c6i.xlarge", True): 0}
    group = {"instance_type": "ml.c6i.xlarge", "count": 3, "on_demand_fallback": True}
    start(world, secondary=group)
    assert [message.count("falling back") for message in world.notifications] == [3]
