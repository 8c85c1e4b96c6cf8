"""Resumes that change the spec."""

import json
import re

import pytest
from support.scenes import RUN, receipt, start, story

import spotrl
from spotrl_contract.protocol.node_files import Termination

ARCHIVE = "s3://spotrl/sources/code.zip"
WHOLE = {"algorithm": "PPO", "env": "CartPole-v1", "stop": {"iterations": 10_000}}


@pytest.fixture
def stopped(world):
    world.s3.write("sources/code.zip", b"with a bug")
    start(world, source=ARCHIVE, config={"lr": 0.1, "gamma": 0.5}, environment={"KEY": "secret"})
    world.run_for(120)
    world.request("stop")
    world.finish()
    return world.record()


def resume(world, **asked):
    world.request("resume", **asked)
    return receipt(world, RUN.request("resume"))


def test_any_key_is_merged_and_the_record_says_what_changed(world, stopped):
    assert resume(world, config={"lr": "1e-3"}, checkpoint={"keep": 7})["errors"] == []
    record = world.record()
    assert (record.spec.config, record.spec.stop) == (
        {"lr": 0.001, "gamma": 0.5},
        stopped.spec.stop,
    )
    (change,) = record.changes
    assert change.values == {"checkpoint.keep": ["4", "7"], "config.lr": ["0.1", "0.001"]}
    assert change.env_steps == stopped.checkpoint("latest").progress.env_steps
    assert "changed config.lr: 0.1 -> 0.001" in story(world)
    assert (record.best, record.changed_since(stopped.latest)) == (stopped.best, set(change.values))
    record = world.until(lambda record: record.latest > stopped.latest)
    assert (record.undo, record.changed_since(record.latest)) == (None, set())


def test_a_whole_spec_replaces_the_runs_and_brings_its_code_as_it_now_is(world, stopped):
    world.s3.write("sources/code.zip", b"fixed")
    answer = resume(world, spec=WHOLE | {"source": ARCHIVE, "name": "other", "warm_start": "run"})
    assert [text.split(":")[0] for text in answer["warnings"]] == ["name", "warm_start"]
    record = world.record()
    assert (record.spec.name, record.spec.config, record.spec.warm_start) == ("run", {}, None)
    assert world.bucket.get(world.bucket.key_of(*record.spec.source)).body == b"fixed"
    assert record.changes[0].values["environment.KEY"] == ["(hidden)", "unset"]
    assert "secret" not in story(world)


def test_the_same_spec_and_code_are_no_change(world, stopped):
    same = stopped.spec.model_dump(mode="json", exclude_defaults=True) | {"source": ARCHIVE}
    assert resume(world, spec=same, renew_images=True)["errors"] == []
    assert (world.record().changes, world.record().best) == ([], stopped.best)


def test_scores_from_before_a_change_of_the_task_do_not_compete(world, stopped):
    resume(world, env_config={"level": 2})
    assert stopped.best
    assert (world.record().best, world.record().checkpoint("best").id) == (None, stopped.latest)
    assert world.until(lambda record: record.best).best > stopped.latest


def test_a_return_from_another_task_does_not_meet_the_stop_rule(world, stopped):
    reached = {"episode_return": stopped.checkpoint("latest").progress.episode_return}
    assert "raise that rule" in resume(world, stop=reached)["errors"][0]
    assert resume(world, stop=reached, env_config={"level": 2})["errors"] == []


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"algorithm": "APPO"}, "algorithm: cannot change.*a new run"),
        ({"config": {"model_config": {"fcnet_hiddens": [4]}}}, "fcnet_hiddens: cannot change"),
        ({"config": {"observation_filter": "MeanStdFilter"}}, "observation_filter: cannot"),
        ({"config": {"lrr": 1}}, "line 1: config.lrr: .* did you mean lr"),
        ({"spec": WHOLE | {"stopp": 1}}, "line 1: stopp: unknown key"),
        ({"seed": [1, 2]}, "needs one seed"),
        ({"source": "s3://spotrl/sources/none.zip"}, "does not exist"),
        ({"extends": "cartpole"}, "under the key `spec`"),
    ],
)
def test_what_cannot_work_is_refused_and_changes_nothing(world, stopped, asked, cause):
    assert re.search(cause, resume(world, **asked)["errors"][0])
    assert (world.record().state, world.record().spec) == ("stopped", stopped.spec)


def test_anything_may_change_before_the_first_checkpoint(world):
    world.machines.script.ending = Termination(outcome="user_error", reason="a bug")
    world.submit(stop={"iterations": 3}, checkpoint={"every": "1h"})
    world.finish()
    world.machines.script.ending = None
    assert resume(world, algorithm="DQN")["errors"] == []
    world.finish()
    assert (world.record().state, world.record().spec.algorithm) == ("succeeded", "DQN")


def test_a_change_that_the_head_refuses_is_undone(world, stopped):
    world.machines.script.hung = True
    resume(world, env="Pendulum-v1", stop={"iterations": 20_000})
    world.until(lambda record: record.epoch == 2)
    world.head().node.leave(Termination(outcome="user_error", reason="other spaces", misfit=True))
    world.finish()
    record = world.record()
    assert (record.state, record.spec, record.best) == ("failed", stopped.spec, stopped.best)
    assert (record.changes, record.undo, record.latest) == ([], None, stopped.latest)


def test_a_warm_start_says_so(world, stopped):
    world.submit("next", warm_start="run")
    record = world.until(lambda record: record.epoch, "next")
    (granted,) = (event.text for event in record.events if event.kind == "epoch")
    assert granted.endswith("from the weights of its warm start")


def test_a_change_that_never_trained_costs_no_checkpoint_and_can_be_taken_back(world, stopped):
    def stop():
        world.request("stop")
        world.finish()
        return world.record()

    resume(world, env_config={"level": 2})
    world.until(lambda record: record.checkpoints_committed > stopped.checkpoints_committed + 6)
    trained = stop()
    world.machines.script.hung = True
    resume(world, env="Typo-v1")
    assert (stop().best, bool(world.record().checkpoint(trained.best))) == (None, True)
    resume(world, env="CartPole-v1")
    assert (world.record().best, world.record().changes) == (trained.best, trained.changes)


def test_null_and_nothing_are_values_but_a_default_is_no_change(world, stopped):
    same = {"normalize_actions": True}
    assert resume(world, env_config={"wind": None, "more": {}}, config=same)["errors"] == []
    assert world.record().changes[0].values == {
        "env_config.more": ["unset", "{}"],
        "env_config.wind": ["unset", "null"],
    }


def test_a_refusal_does_not_repeat_a_variables_value(world, stopped):
    assert "hush" not in str(resume(world, environment=["KEY=hush"])["errors"][0])


@pytest.mark.parametrize(
    ("asked", "kept"),
    [
        ({"env_config": {"good": 1}}, False),
        ({"config": {"clip_rewards": True}}, False),
        ({"env_config": {"good": 1}, "keep_replay": True}, True),
        ({"config": {"lr": 0.1}, "evaluation": {"episodes": 3}}, True),
    ],
)
def test_a_replay_buffer_is_kept_only_for_the_same_task_or_on_request(world, stopped, asked, kept):
    before = world.record().latest
    assert resume(world, **asked)["errors"] == []
    record = world.until(lambda record: record.latest != before)
    assert (record.keeps_replay_of(before), record.keeps_replay_of(record.latest)) == (kept, True)


def test_a_warm_start_that_would_act_otherwise_is_refused_before_a_machine(world, stopped):
    config = {"model_config": {"fcnet_activation": "relu"}}
    world.submit("next", warm_start="run", config=config)
    (error,) = receipt(world, "jobs/next.json")["errors"]
    assert "only with `config.model_config.fcnet_activation: tanh`" in error


def test_the_status_has_what_was_chosen_as_a_spec(world, stopped):
    assert stopped.chosen["config"] == {"lr": 0.1, "gamma": 0.5}
    assert spotrl.validate(stopped.chosen).defaults == "rllib"
    for change in ({"defaults": "rllib"}, {"config": {"observation_filter": "NoFilter"}}):
        assert "cannot change" in resume(world, **change)["errors"][0]


def test_a_run_that_was_stored_without_defaults_keeps_rllibs(world, stopped):
    stored = stopped.model_dump(mode="json", exclude={"spec": {"defaults"}, "chosen": True})
    world.s3.write(RUN.status, json.dumps(stored).encode())
    assert resume(world, spec=WHOLE)["errors"] == []
    assert world.record().spec.defaults == "rllib"
