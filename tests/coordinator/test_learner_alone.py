"""With `primary.runners: 0`, the head can do nothing while it has no secondary."""

from support.scenes import LONG, job, start, story

ALONE = {"instance_type": "ml.g5.xlarge", "runners": 0}
GROUPS = [{"instance_type": name} for name in ("ml.c5.xlarge", "ml.c6i.xlarge")]


def offer(world, *types):
    world.sagemaker.conditions.has_capacity = lambda name, _: name in ("ml.g5.xlarge", *types)


def test_it_waits_visibly_gives_its_gpu_back_and_goes_on_with_any_group(world):
    offer(world)
    world.submit(primary=ALONE, secondary=GROUPS, stop=LONG, limits={"stall": "5m"})
    record = world.until(lambda record: record.short_since)
    wait = next(wait for wait in record.waiting if "primary.runners: 0" in wait.what)
    assert (wait.until - wait.since).total_seconds() == 15 * 60
    world.until(lambda record: record.state == "paused" and not record.jobs)
    assert world.record().instance_hours(world.clock.now()) < 0.4
    offer(world, "ml.c6i.xlarge")
    world.until(lambda record: record.progress.iteration > 3)
    assert "no progress" not in story(world)


def test_a_wait_within_training_is_no_stall_and_ends_with_limits_wait(world):
    start(world, primary=ALONE, secondary=GROUPS[0], limits={"stall": "5m", "wait": "1h"})
    offer(world)
    world.sagemaker.interrupt(job(world, "secondary.0.0").name)
    record = world.until(lambda record: record.ended)
    assert (record.state, "for all of limits.wait" in record.reason) == ("stopped", True)
    assert "no progress" not in story(world)


def test_a_secondary_that_cannot_join_is_replaced_with_the_head_that_it_stalls(world):
    start(world, primary=ALONE, secondary=GROUPS[0], limits={"stall": "5m"})
    stuck = job(world, "secondary.0.0").name
    world.machines.of_job[stuck][0].work.script.can_join = False
    world.sagemaker.interrupt(job(world, "primary").name)
    reached = world.until(lambda record: stuck not in record.jobs).progress.iteration
    world.until(lambda record: record.progress.iteration > reached)
    assert story(world).count("twice limits.stall") == 1


def test_the_time_to_start_does_not_run_while_it_has_no_secondary(world):
    offer(world)
    world.machines.script.hung = True
    world.submit(primary=ALONE, secondary=GROUPS[0], stop=LONG, limits={"stall": "5m"})
    world.run_for(13 * 60)
    offer(world, "ml.c5.xlarge")
    record = world.until(lambda record: "head to start" in str(record.waiting))
    assert record.waiting[0].until > world.clock.now()
