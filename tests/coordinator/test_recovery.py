import json

import pytest
from support.scenes import LONG, RUN, exporting, job, launched, machine, raising, start, story

from simulator.s3 import failure
from simulator.world import World
from spotrl_contract.protocol.node_files import Termination
from spotrl_coordinator import observe

SEGFAULT = Termination(outcome="system_error", reason="a segfault")


def test_a_lost_head_resumes_in_a_new_epoch_and_the_same_secondary_rejoins(world):
    before = start(world, secondary={})
    world.sagemaker.interrupt(before.head.job)
    world.until(lambda _: job(world, "secondary.0.0").ready_epoch == 2)
    assert world.record().head.resume_from[0] >= before.latest
    assert (len(launched(world)), world.record().interruptions) == (2, 1)


def test_the_head_can_be_lost_at_any_moment_of_a_recovery_and_there_is_one_cluster(world):
    name = start(world, secondary={}, limits={"retries": 0}, stop={"iterations": 60}).head.job
    for seconds in range(40, 110, 5):
        world.sagemaker.interrupt(name)
        world.run_for(seconds)
    world.finish()
    assert world.record().state == "succeeded"
    assert [slot for slot, *_ in launched(world)].count("primary") == 1


def test_a_head_that_was_cut_off_finds_itself_replaced_and_changes_nothing(world):
    start(world)
    old = world.head()
    old.cut_off = old.troubled = old.zombie = True
    world.sagemaker.interrupt(old.host.job)
    world.until(lambda record: record.epoch == 2 and record.latest.startswith("000002"))
    old.cut_off = False
    world.run_for(180)
    assert old.ending.reason == "this head has been replaced"
    assert all(
        checkpoint.progress.iteration <= world.head().work.progress.iteration
        for checkpoint in world.record().checkpoints
    )
    assert (world.record().epoch, world.record().state) == (2, "training")


def test_failed_describe_calls_cause_no_stop_and_no_launch(world):
    world.before_call = lambda name, _: (
        name == "describe_training_job" and raising(failure("Timeout"))()
    )
    start(world, secondary={"instance_type": ["ml.c5.xlarge", "ml.c6i.xlarge"]})
    world.run_for(3600)
    assert len(launched(world)) == 2
    assert world.calls["coordinator", "stop_training_job"] == 0


def test_a_healthy_run_needs_no_describe_calls(world):
    start(world, secondary={"count": 3})
    world.run_for(300)
    before = world.calls["coordinator", "describe_training_job"]
    world.run_for(3600)
    assert world.calls["coordinator", "describe_training_job"] == before


def test_a_secondary_that_dies_with_no_file_and_no_event_is_replaced(world):
    start(world, secondary={})
    world.faults.event_lost = 1
    dead = machine(world, "secondary.0.0")
    dead.frozen = dead.troubled = True
    world.run_for(15 * 60)
    assert job(world, "secondary.0.0").ready_epoch == world.record().epoch == 1
    assert dead.host.job not in world.sagemaker.live


@pytest.mark.parametrize(
    ("slot", "spec"), [("secondary.0.0", {"secondary": {}}), ("primary", {"primary": {"count": 2}})]
)
def test_a_lost_machine_has_not_joined_until_its_successor_has(world, slot, spec):
    start(world, **spec)
    world.until(lambda _: job(world, slot).ready_epoch)
    world.sagemaker.interrupt(job(world, slot).name)
    world.until(lambda record: record.interruptions)
    assert job(world, slot).ready_epoch is None
    world.until(lambda _: job(world, slot).ready_epoch)
    assert world.machines.of_job[job(world, slot).name][-1].work.report().ready
    assert story(world).count("joined epoch") == 2


def test_a_secondary_that_comes_an_hour_late_joins(world):
    world.sagemaker.conditions.has_capacity = lambda kind, _: (
        "c5" in kind or world.clock.seconds > 3600
    )
    record = start(world, secondary={"instance_type": "ml.c6i.xlarge"})
    assert record.waiting[0].what == "a spot ml.c6i.xlarge for secondary.0.0"
    world.until(lambda _: job(world, "secondary.0.0").ready_epoch == 1)
    assert len(launched(world)) == 2


def test_twelve_hosts_in_one_job_join(world):
    start(world, primary={"count": 12})
    world.until(lambda _: job(world).ready_epoch == 1)
    assert world.head().host.name == "algo-1"


def test_secondaries_that_cannot_join_are_given_up_and_training_goes_on(world):
    world.machines.script.can_join = False
    start(world, secondary={}, limits={"retries": 1})
    record = world.until(lambda record: record.warnings)
    assert "security group" in record.warnings["secondary.0.0"]
    world.run_for(300)
    assert (len(world.sagemaker.live), world.record().state) == (1, "training")


def test_a_user_error_ends_the_run_with_its_traceback_and_stops_every_job(world):
    start(world, secondary={"count": 2})
    world.head().work.script.ending = Termination(
        outcome="user_error", reason="oops", traceback="line 7"
    )
    world.finish(within_s=180)
    assert (world.record().state, world.record().traceback) == ("failed", "line 7")


def test_a_crash_loop_ends_but_crashes_between_progress_do_not(world):
    start(world, limits={"retries": 2})
    for epoch in range(2, 7):
        world.head().work.script.ending = SEGFAULT
        world.until(lambda record, epoch=epoch: record.latest.startswith(f"{epoch:06}"))
    world.machines.script.ending = world.head().work.script.ending = SEGFAULT
    world.finish()
    assert world.record().reason.startswith("primary: a segfault; that was failure 3")


def test_a_clean_exit_without_the_heads_word_is_never_success(world):
    start(world, limits={"retries": 0})
    world.head().ending = Termination(outcome="finished", reason="exit status 0, and no file")
    world.finish()
    assert (world.record().state, world.record().model) == ("failed", None)


@pytest.mark.parametrize(
    ("reported", "named"),
    [
        ("Please use an instance type with more memory", "out of memory"),
        ("No space left on device", "the disk is full"),
    ],
)
def test_sagemakers_word_on_memory_and_disk_is_named(world, reported, named):
    start(world, limits={"retries": 0})
    world.head().ending = Termination(outcome="system_error", reason=reported)
    world.finish()
    assert named in world.record().reason


def test_a_head_without_progress_is_reported_and_then_restarted(world):
    start(world)
    world.head().work.script.hung = True
    assert world.until(lambda record: "stalled" in record.warnings).epoch == 1
    world.run_for(5)
    assert "no progress" in world.notifications[-1]
    assert not world.until(lambda record: record.epoch == 2).warnings


def test_training_without_new_checkpoints_is_reported(world):
    start(world)
    world.head().work.script.can_checkpoint = False
    assert world.until(lambda record: "unsaved" in record.warnings).state == "training"


def test_half_an_upload_is_never_chosen_and_is_removed(world):
    start(world)
    half = RUN.checkpoint("000001-00005000")
    whole = world.s3.items[RUN.checkpoint(world.record().latest) + "checkpoint.json"]
    world.s3.write(half + "checkpoint.json", whole.body)
    world.s3.write(half + "training.safetensors", b"short")
    world.run_for(120)
    assert world.record().latest < "000001-00005000"
    world.request("stop")
    world.finish()
    assert not world.s3.keys(half)


@pytest.mark.parametrize("unheard_s", [0, 120], ids=["at once", "after newer checkpoints"])
def test_a_corrupt_checkpoint_falls_back_to_the_one_before(world, unheard_s):
    record = start(world)
    world.sagemaker.interrupt(record.head.job)
    world.run_for(20)
    *_, earlier, newest = world.record().checkpoints
    world.s3.write(RUN.checkpoint(newest.id) + "training.safetensors", b"iteration ?")
    world.until(lambda record: record.epoch == 2)
    world.faults.coordinator_down = True
    world.run_for(unheard_s)
    world.faults.coordinator_down = False
    world.until(lambda record: record.state == "training")
    assert f"checkpoint {newest.id} is corrupt; going back to {earlier.id}" in story(world)


def test_pruning_keeps_the_latest_the_best_and_milestones(world):
    world.machines.script.iteration_s = 600
    world.machines.script.score = lambda iteration: -abs(iteration - 3)
    start(world, checkpoint={"keep": 2})
    world.run_for(50 * 3600)
    record = world.record()
    hours = [
        round((world.clock.now() - checkpoint.at).total_seconds() / 3600)
        for checkpoint in record.checkpoints
    ]
    assert record.checkpoint("best").progress.iteration == 3
    assert set(range(1, 23)) <= set(hours)
    assert len([hour for hour in hours if hour > 24]) == 2  # The best, and yesterday's.
    assert len(world.s3.keys(RUN.checkpoints)) <= 2 * len(record.checkpoints) + 2


def test_a_granted_head_trains_on_while_the_coordinator_is_down(world):
    start(world, stop={"iterations": 200}, secondary={})
    head = world.head()
    world.faults.coordinator_down = True
    world.run_until(lambda: not world.sagemaker.live)
    assert head.ending.outcome == "finished"
    world.faults.coordinator_down = False
    world.finish()
    assert world.record().state == "succeeded"


def test_nodes_end_by_themselves_without_a_head_or_a_record(world):
    world.submit(stop=LONG)
    world.run_until(lambda: world.sagemaker.live)
    world.faults.coordinator_down = True
    world.run_until(lambda: not world.sagemaker.live, within_s=35 * 60)
    world.faults.coordinator_down = False
    world.until(lambda record: record.state == "training")
    head = world.head()
    world.s3.remove(RUN.status)
    world.run_until(lambda: not world.sagemaker.live, within_s=60)
    assert head.ending.reason == "the run has no record"


def test_the_best_checkpoint_survives_interruptions_and_is_the_one_exported(world):
    world.machines.script.score = lambda iteration: -abs(iteration - 2)
    world.sagemaker.interrupt(
        start(world, stop={"iterations": 20}, checkpoint={"keep": 1}).head.job
    )
    world.finish()
    assert world.record().checkpoint(world.record().model.checkpoint).progress.iteration == 2


def test_replay_segments_go_once_no_recent_checkpoint_needs_them(world):
    start(world, checkpoint={"keep": 1})
    world.head().work.script.can_checkpoint = False
    world.run_for(60)
    latest, newer = RUN.checkpoint(world.record().latest), RUN.checkpoint("000001-00000099")
    segments = [f"{RUN.replay}000001-0000000{n}" for n in (1, 2, 3)]
    for key in segments:
        world.s3.write(key, b"")
    manifest = json.loads(world.s3.items[latest + "checkpoint.json"].body)
    world.s3.write(
        newer + "training.safetensors", world.s3.items[latest + "training.safetensors"].body
    )
    manifest["replay_from"] = "000001-00000002"
    world.s3.write(newer + "checkpoint.json", json.dumps(manifest).encode())
    world.run_for(10)
    assert world.s3.keys(RUN.replay) == segments[1:]


@pytest.mark.parametrize("most_keys", [20_000, 41])
def test_a_long_outage_of_the_coordinator_loses_neither_best_nor_latest(
    world, monkeypatch, most_keys
):
    monkeypatch.setattr(observe, "_MOST_KEYS", most_keys)
    world.machines.script.score = lambda iteration: -abs(iteration - 9)
    start(world, stop={"iterations": 250})
    world.faults.coordinator_down = True
    world.run_until(lambda: not world.sagemaker.live)
    world.faults.coordinator_down = False
    world.finish()
    kept = [world.record().checkpoint(choice).progress.iteration for choice in ("best", "latest")]
    assert (world.record().state, kept) == ("succeeded", [9, 250])


def test_a_prune_that_keeps_failing_holds_up_no_job(world):
    denied = raising(failure("AccessDenied"))
    world.before_call = lambda name, _: name == "delete_objects" and denied()
    world.submit()
    world.finish()
    assert world.record().state == "succeeded"


def test_a_missing_permission_fails_the_sweep_and_so_raises_the_alarm():
    denied = raising(failure("AccessDenied"))
    with World() as world:
        world.before_call = lambda name, _: name == "put_object" and denied()
        world.submit()
        world.run_for(70)
    assert "could not handle jobs/run.json" in str(world.errors[0])


@pytest.mark.parametrize("limit", [True, False], ids=["out of time", "stopped from outside"])
def test_an_export_that_is_cut_short_says_why(world, limit):
    world.submit(stop={"iterations": 2}, limits={"retries": 0})
    exporting(world).work.script.hung = True
    made = world.sagemaker.jobs[job(world, "export").name]
    if limit:
        made["StoppingCondition"]["MaxRuntimeInSeconds"] = 1
    else:
        world.sagemaker.call("StopTrainingJob", made)
    reason = world.until(lambda record: record.ended).reason
    assert ("ran out of time" in reason, "from outside" in reason) == (limit, not limit)


def test_a_stopped_head_has_three_minutes_for_its_last_checkpoint(world):
    start(world)
    world.head().frozen = True
    world.before_call = lambda name, _: (
        name == "stop_training_job" and raising(failure("InternalError"))()
    )
    world.request("stop")
    released_at = world.until(lambda record: not job(world)).jobs[world.head().host.job].released_at
    world.until(lambda record: not record.live_head)
    assert 180 < (world.clock.now() - released_at).total_seconds() <= 180 + 65
