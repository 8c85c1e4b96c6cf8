import pytest
from support.scenes import RUN, job, launched, machine, receipt, start

from spotrl_contract.protocol.node_files import Termination


@pytest.fixture
def stopped(world):
    start(world)
    world.run_for(120)
    world.request("stop")
    world.finish()
    return world.record()


def test_a_stopped_run_can_be_exported_from_a_named_checkpoint(world, stopped):
    world.request("export", checkpoint=stopped.checkpoints[0].id)
    world.finish()
    assert (world.record().state, world.record().model.checkpoint) == (
        "stopped",
        stopped.checkpoints[0].id,
    )


def test_a_stopped_run_resumes_from_a_named_checkpoint_on_other_machines(world, stopped):
    oldest = stopped.checkpoints[0].id
    world.request("resume", checkpoint=oldest, primary={"instance_type": "ml.g5.xlarge"})
    record = world.until(lambda record: record.epoch == 2)
    assert (record.head.resume_from[0], job(world).instance_type) == (oldest, "ml.g5.xlarge")
    assert record.images["cpu"] == stopped.images["cpu"] != record.images["gpu"]


def test_a_finished_run_resumes_only_with_a_raised_stop_rule(world):
    world.submit(stop={"iterations": 3})
    world.finish()
    world.request("resume")
    assert "raise that rule" in receipt(world, RUN.request("resume"))["errors"][0]
    world.request("resume", stop={"iterations": 6})
    world.finish()
    assert world.record().checkpoint(world.record().model.checkpoint).progress.iteration == 6


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"checkpoint": "000009-00000009"}, "has no checkpoint 000009-00000009; it has: 000001-"),
        ({"stop": {"iteration": 5}}, "did you mean iterations?"),
        ({"envv": "Pendulum-v1"}, "unknown key"),
        ({"primary": {"count": 99}}, "MaxInstancesPerRun"),
        ({"limits": {"instance_hours": 0.001}}, "raise limits.instance_hours"),
    ],
)
def test_a_faulty_resume_is_refused_and_changes_nothing(world, stopped, asked, cause):
    world.request("resume", **asked)
    assert cause in receipt(world, RUN.request("resume"))["errors"][0]
    assert (world.record().state, world.record().spec) == ("stopped", stopped.spec)


def test_a_resume_waits_for_a_stop_to_finish_but_is_refused_while_training(world):
    start(world)
    world.request("resume")
    assert "stop it first" in receipt(world, RUN.request("resume"))["errors"][0]
    world.s3.write(RUN.request("stop"), b"} not yaml")
    world.run_for(1)
    world.request("resume")
    assert world.until(lambda record: record.epoch == 2).generation == 2


@pytest.mark.parametrize("key", ["requests/nobody/stop", "requests/run/halt"])
def test_a_misplaced_request_gets_a_receipt(world, key):
    world.s3.write(key, b"")
    assert receipt(world, key)["outcome"] == "refused"


def test_a_failed_export_is_retried_and_can_be_asked_for_again_without_training(world):
    world.machines.script.export_ending = Termination(outcome="system_error", reason="a segfault")
    world.submit(stop={"iterations": 3}, limits={"retries": 1})
    world.finish()
    assert "request the export again" in world.record().reason
    world.machines.script.export_ending = None
    world.request("export")
    world.finish()
    assert world.record().state == "succeeded"
    assert [slot for slot, *_ in launched(world)] == ["primary", "export", "export", "export"]


def test_stopping_the_primary_in_the_console_stops_the_run(world):
    record = start(world, secondary={})
    world.sagemaker.call("StopTrainingJob", {"TrainingJobName": record.head.job})
    world.finish()
    assert "stopped from outside" in world.record().reason


def test_an_export_job_whose_end_was_not_heard_of_is_checked_at_its_deadline(world):
    world.submit(stop={"iterations": 3})
    world.until(lambda record: record.state == "exporting")
    world.machines.script.hung = True
    world.run_until(lambda: job(world, "export").name in world.machines.of_job)
    world.machines.script.hung, world.faults.event_lost = False, 1
    machine(world, "export").zombie = True
    world.sagemaker.interrupt(job(world, "export").name)
    world.finish()
    assert world.record().state == "succeeded"


def test_a_later_stop_cancels_a_resume_that_was_waiting(world):
    start(world)
    world.head().frozen = world.head().troubled = True
    for kind in ("stop", "resume", "stop"):
        world.request(kind)
        world.run_for(10)
    world.finish()
    assert (world.record().state, world.record().generation) == ("stopped", 1)
    assert "cancelled" in receipt(world, RUN.request("resume"))["errors"][0]
