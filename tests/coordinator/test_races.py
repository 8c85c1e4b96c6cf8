"""One test for each race in docs/architecture.md."""

from datetime import timedelta

import pytest
from support.scenes import (
    LONG,
    RUN,
    exporting,
    job,
    launched,
    machine,
    once,
    raising,
    receipt,
    start,
    story,
)

from simulator.s3 import failure
from simulator.world import Crash, World
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import IpConfig


def test_a_job_created_after_its_run_ended_is_stopped(world):
    once(world, "create_training_job", lambda: world.clock.sleep(40))
    world.submit()
    world.until(lambda record: record.jobs)
    world.request("stop")
    assert world.until(lambda record: record.ended).jobs
    assert not world.sagemaker.jobs
    world.finish()
    assert [job["TrainingJobStatus"] for job in world.sagemaker.jobs.values()] == ["Stopped"]


def test_a_node_that_the_record_does_not_want_exits_by_itself(world):
    start(world, secondary={})
    secondary = machine(world, "secondary.0.0")
    world.before_call = lambda name, _: (
        name == "stop_training_job" and raising(failure("InternalError"))()
    )
    world.request("stop")
    world.finish()
    assert secondary.ending.outcome == "dismissed"


def test_a_name_used_again_after_a_delete_gets_new_job_names(world):
    for _ in range(2):
        world.submit(stop={"iterations": 2})
        world.finish()
        assert world.record().state == "succeeded"
        del world.records["run"]
        for key in world.s3.keys(RUN.root):
            world.s3.remove(key)
    assert len(world.sagemaker.jobs) == 4


def test_a_crash_after_create_and_a_repeated_call_make_one_job(world):
    world.faults.event_lost = 1  # Or the job's own event or files would spare the second call.
    world.sagemaker.conditions.starting_s = 300
    world.sagemaker.conditions.quotas = {("ml.c5.xlarge", True): 1}
    crashes = once(world, "create_training_job", raising(Crash()), when="after_call")
    start(world)
    assert (len(crashes), len(launched(world))) == (1, 1)
    assert world.calls["coordinator", "create_training_job"] == 2


def test_a_stalled_step_does_not_prune_newer_checkpoints(world):
    world.machines.script.iteration_s = 5
    seen = start(world, checkpoint={"keep": 1}).latest
    stalled = once(world, "list_objects_v2", lambda: world.clock.sleep(45), RUN.checkpoints)
    world.run_for(120)
    assert stalled
    assert world.record().latest > seen
    assert world.s3.keys(RUN.checkpoint(world.record().latest))
    assert not world.s3.keys(RUN.checkpoint(seen))


@pytest.mark.parametrize(("replaces", "started"), [(0, 1), (1, -1)])
def test_a_dead_boots_late_ip_file_does_not_depose_the_head(world, replaces, started):
    head = start(world).head
    at = head.started_at + timedelta(seconds=started)
    ask = IpConfig(address="10.0.0.9", port=1, started_at=at, replaces_epoch=replaces)
    world.s3.write(RUN.boot(head.job, "algo-1", "9") + keys.IP, ask.to_bytes())
    world.run_for(120)
    assert (world.record().epoch, world.record().head.boot) == (1, head.boot)


def test_a_head_that_finished_and_was_restarted_unseen_does_not_train_again(world):
    start(world, stop={"iterations": 4})
    head = world.head()
    world.faults.coordinator_down = True
    world.sagemaker.conditions.clean_exit_on_reclaim_completes = False
    world.sagemaker.interrupt(head.host.job, warning_s=1000)
    head.signalled = False
    world.run_until(lambda: head.ending)
    world.run_for(120)
    assert len({key.split("/")[5] for key in world.s3.keys(RUN.nodes)}) == 2
    world.faults.coordinator_down = False
    world.finish()
    assert (world.record().state, world.record().epoch) == ("succeeded", 1)


@pytest.mark.parametrize("completes", [False, True])
def test_a_reclaim_and_a_stop_are_told_apart_and_lose_nothing(world, completes):
    conditions = world.sagemaker.conditions
    conditions.clean_exit_on_reclaim_completes = conditions.clean_exit_on_stop_completes = completes
    world.submit(stop=LONG, checkpoint={"every": "1000 iterations"}, limits={"retries": 0})
    world.until(lambda record: record.progress.iteration > 2)
    first = world.head()
    world.sagemaker.interrupt(first.host.job, warning_s=120)
    record = world.until(lambda record: record.epoch == 2 and record.state == "training")
    assert record.checkpoint("latest").progress == first.work.progress
    assert record.interruptions == 1
    world.run_for(100)
    second = world.head()
    world.request("stop")
    world.finish()
    assert (world.record().state, world.record().interruptions) == ("stopped", 1)
    assert world.record().checkpoint("latest").progress == second.work.progress


def test_an_ending_does_not_remove_the_marker_of_a_resume(world):
    start(world)
    world.request("stop")

    def stall_the_marker(operation, request):
        if operation == "delete_objects" and request["Delete"]["Objects"] == [
            {"Key": RUN.marker(1)}
        ]:
            world.request("resume")
            world.clock.sleep(20)

    world.before_call = stall_the_marker
    world.until(lambda record: record.generation == 2)
    world.run_for(120)
    assert world.s3.keys(keys.ACTIVE) == [RUN.marker(2)]


def test_a_request_that_could_not_be_removed_applies_to_one_generation(world):
    start(world)
    world.before_call = lambda name, request: (
        name == "delete_object"
        and request["Key"].endswith("stop")
        and raising(failure("InternalError"))()
    )
    world.request("stop")
    world.until(lambda record: record.ended)
    world.request("resume")
    world.until(lambda record: record.generation == 2)
    world.before_call = lambda *_: None
    world.run_for(600)
    assert world.record().state == "training"


def test_an_upload_made_while_the_inbox_is_emptied_is_not_lost(world):
    once(world, "delete_object", lambda: world.submit(seed=2), keys.JOBS)
    world.submit(seed=1)
    world.finish()
    assert [world.record(name).spec.seed for name in ("run", "run-2")] == [1, 2]
    assert receipt(world, "jobs/run.json")["run"] == "run-2"


def test_throttling_is_not_taken_for_a_lack_of_capacity(world):
    tries = []

    def throttle(operation, _):
        if operation == "create_training_job" and world.clock.seconds < 1800:
            tries.append(world.clock.seconds)
            raise failure("ThrottlingException")

    world.before_call = throttle
    start(
        world, primary={"instance_type": ["ml.c5.xlarge", "ml.c6i.xlarge"], "capacity_wait": "2m"}
    )
    assert launched(world) == [("primary", "ml.c5.xlarge", True)]
    assert len({int(at // 60) for at in tries}) < 15


def test_an_outage_of_s3_is_not_taken_for_dead_nodes(world):
    start(world, secondary={}, limits={"stall": "5m"})
    world.faults.s3_down = True
    world.run_for(25 * 60)
    world.faults.s3_down = False
    world.run_for(600)
    assert (world.record().epoch, len(launched(world))) == (1, 2)
    assert job(world, "secondary.0.0").phase == "running"
    assert "silent" not in story(world)


def test_a_failed_stop_is_left_to_the_sweep_whatever_else_wakes_the_run():
    with World(sweep_s=600) as world:
        start(world, stop={"iterations": 8}, secondary={})
        world.until(lambda _: machine(world, "secondary.0.0").following)
        frozen, tries = machine(world, "secondary.0.0"), []

        def fail_to_stop(operation, request):
            if operation == "stop_training_job" and request["TrainingJobName"] == frozen.host.job:
                tries.append(world.invocation[0].scheduled)
                raise failure("InternalError")

        frozen.frozen, world.before_call = True, fail_to_stop
        exporting(world).fail("system_error", "a segfault")
        world.until(lambda record: record.model)
        assert tries == [False]
        world.run_until(lambda: len(tries) > 1)
        assert tries == [False, True]


@pytest.mark.parametrize("call", ["list_objects_v2", "delete_object"])
def test_a_stalled_deletion_spares_the_next_run_of_that_name(world, call):
    world.submit(stop={"iterations": 1})
    world.finish()
    world.run_for(120)
    key = RUN.root if call == "list_objects_v2" else RUN.status
    stalled = once(world, call, lambda: world.clock.sleep(85), key=key)
    world.request("delete")
    world.run_until(lambda: "run" not in world.records)  # The sweep has done it.
    world.submit(stop={"iterations": 2})
    world.run_for(90)
    world.finish()
    assert stalled
    assert (world.record().state, RUN.spec in world.s3.items) == ("succeeded", True)


def test_a_stalled_answer_does_not_replace_the_receipt_of_a_later_upload(world):
    once(world, "put_object", lambda: world.clock.sleep(80), key="receipts/")
    world.submit(stop={"iteratoins": 1})
    world.run_for(2)
    world.submit()
    world.run_for(90)
    assert receipt(world, "jobs/run.json")["outcome"] == "started"


def test_a_groups_deletion_is_not_refused_once_it_has_begun(world):
    world.submit(seed=[1, 2], stop={"iterations": 2})
    world.finish()

    def resume():
        world.request("resume", "run.seed2", stop=LONG)
        world.clock.sleep(5)

    fired = once(world, "put_object", resume, key="run.seed1/status")
    world.request("delete")
    assert (receipt(world, RUN.request("delete"))["errors"], len(fired)) == ([], 1)
    world.finish()
    assert world.s3.keys(keys.RUNS) == []
