"""The array engine in this process, with one worker that is called directly."""

import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from support import SUPPORT
from support.in_process import set_up
from support.small_specs import spec_for

import spotrl
from spotrl_trainer import serialization
from spotrl_trainer.engines import choice
from spotrl_trainer.engines.arrays.setup import ArraySetup
from spotrl_trainer.errors import UserError
from spotrl_trainer.session.checkpoints import files

pytestmark = pytest.mark.slow

FILTERED = {"observation_filter": "MeanStdFilter"}
ALGORITHMS = ["PPO", "DQN", "SAC", "DDPG", "TD3"]
SMALL = {"model_config": {"fcnet_hiddens": [32]}}
REPLAYING = {"num_steps_sampled_before_learning_starts": 200, "train_batch_size_per_learner": 64}
REPLAYING |= {"min_time_s_per_iteration": 0}
LEARNING = {
    "PPO": SMALL | {"train_batch_size_per_learner": 200, "minibatch_size": 50, "num_epochs": 5},
    "DQN": SMALL | REPLAYING | {"target_network_update_freq": 100},
    "SAC": SMALL | REPLAYING | {"initial_alpha": 0.05, "tau": 0.05},
    **dict.fromkeys(["DDPG", "TD3"], REPLAYING | {"actor_hiddens": [32], "critic_hiddens": [32]}),
}


def usual(algorithm, config=(), **options):
    actions = "discrete" if algorithm == "DQN" else "continuous"
    return spec_for(algorithm, FILTERED | dict(config), actions=actions, **options)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_it_trains_resumes_and_exports(trainer, tmp_path, algorithm):
    spec = usual(algorithm).model_copy(update={"seed": 1})
    first = trainer(spec, tmp_path)
    assert first.setup.notes == ["it trains on the array engine"]
    untrained = first.state()
    saved = first.train(2).save(tmp_path / "checkpoint")
    second = trainer(spec, tmp_path, restore=saved)
    np.testing.assert_equal(second.state(), first.state())
    assert first.state()["obs_rms"]["count"] >= first.engine.steps
    if algorithm != "PPO":
        assert second.engine.loop.buffer.steps == first.engine.steps == 60
    second.train(2)
    for earlier, later in ((untrained, first.state()), (first.state(), second.state())):
        with pytest.raises(AssertionError):
            np.testing.assert_equal(earlier["weights"], later["weights"])
    errors = second.export(tmp_path)["policies"][0]["largest_error"]
    assert errors.keys() == {"onnx", "saved_model"}
    stored = [*saved.iterdir(), *tmp_path.glob("0*")]
    assert len(stored) == (2 if algorithm == "PPO" else 4)
    with mock.patch.object(serialization, "unpickle", side_effect=AssertionError):
        trainer(spec, tmp_path, restore=saved)
        files.read_policy(saved)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_it_learns_a_toy_task(trainer, tmp_path, algorithm):
    """The best answer depends on the observation, and is paid for a step later."""
    rates = ["lr"] if algorithm in ("PPO", "DQN") else ["actor_lr", "critic_lr"]
    config = dict.fromkeys(rates, 0.005) | {"gamma": 0.9} | LEARNING[algorithm]
    spec = spotrl.validate(
        {"algorithm": algorithm, "env": "toys:Delayed", "config": config, "seed": 1}
        | {"env_config": {"discrete": algorithm == "DQN"}, "stop": {"env_steps": 3000}}
        | {"defaults": "rllib"}
    )
    trained = trainer(spec, tmp_path)

    assert trained.score(50) < 0.7
    assert trained.train_to_its_stop().score(50) > 0.9


def test_it_trains_and_exports_without_rllib(tmp_path):
    script = """if True:
        import pathlib, sys
        from support.in_process import Trainer
        from support.small_specs import spec_for
        folder = pathlib.Path(sys.argv[1])
        Trainer(None, spec_for("PPO"), folder).train(1).export(folder)
        print("ray.rllib" in sys.modules)"""
    variables = os.environ | {"PYTHONPATH": f"{SUPPORT.parent}:{SUPPORT / 'source'}"}
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], env=variables)
    assert printed == b"False\n"


@pytest.mark.parametrize(("intensity", "updates"), [(None, 45), (16, 90), (2, 12)])
def test_updates_for_each_sample_are_rllibs(trainer, tmp_path, intensity, updates):
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    # RLlib may sample four steps at a time, so iterations of 32 give both the same steps.
    config, counts = {"training_intensity": intensity, "min_sample_timesteps_per_iteration": 32}, []
    theirs = trainer(usual("DQN", config, engine="rllib"), tmp_path)
    with register_optimizer_step_pre_hook(lambda *_: counts.append(1)):
        theirs.train(2)
    ours = trainer(usual("DQN", config), tmp_path)
    ours.while_learning = lambda: counts.append(0)
    ours.train(2)
    assert counts.count(0) == counts.count(1) == updates


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "SAC", "TD3"])
def test_the_engines_report_alike_and_warm_start_each_other(trainer, tmp_path, algorithm):
    def build(engine):
        (tmp_path / engine).mkdir(exist_ok=True)
        return trainer(usual(algorithm, engine=engine), tmp_path / engine)

    ours, theirs = build("auto").train(1), build("rllib").train(1)
    assert ours.engine.steps == theirs.state()["steps"]
    assert ours.losses.keys() == theirs.losses.keys()
    saved = {
        trained: (trained.state(), trained.save(tmp_path / trained.spec.engine / "saved"))
        for trained in (ours, theirs)
    }
    for first, second in ((theirs, build("auto")), (ours, build("auto")), (ours, theirs)):
        states = second.warm_start(saved[first][1]).state(), saved[first][0]
        np.testing.assert_equal(*(state["obs_rms"] for state in states))
        taken, given = (state["weights"]["default_policy"] for state in states)
        if algorithm == "SAC" and second is theirs:
            given = {"actor": given["actor"]}
            assert "the critics start anew" in second.setup.notes[-1]
        np.testing.assert_equal({name: taken[name] for name in given}, given)
        assert second.train(1).losses


def test_a_warm_start_refuses_other_networks(trainer, tmp_path):
    saved = trainer(usual("PPO"), tmp_path).save(tmp_path / "checkpoint")
    with pytest.raises(UserError, match="the networks differ at policy_head/"):
        trainer(spec_for("PPO", actions="multi"), tmp_path).warm_start(saved)


def test_sacs_critic_is_the_papers_unless_the_spec_asks_for_rllibs(trainer, tmp_path):
    def parameters(**layers):
        spec = usual("SAC", {"model_config": {"fcnet_hiddens": [8, 4], **layers}})
        return trainer(spec, tmp_path).engine.algorithm.optimizers["critic0"].flat.values.numel()

    assert parameters() == (3 + 2 + 1) * 8 + (8 + 1) * 4 + 4 + 1
    assert parameters(fusionnet_hiddens=[8]) > parameters()


def test_what_is_not_finite_is_named_and_never_saved(trainer, tmp_path):
    with pytest.raises(UserError, match="a reward of nan"):
        trainer(spec_for("PPO", reward="nan"), tmp_path).train(1)
    trained = trainer(spec_for("PPO"), tmp_path)
    trained.engine.algorithm.runner_weights.values[-1] = np.nan
    with pytest.raises(UserError, match="NaN or infinite"):
        trained.save(tmp_path / "checkpoint")
    assert not list((tmp_path / "checkpoint").iterdir())


def test_an_evaluation_plays_just_the_episodes_asked_for_and_reports_info(trainer, tmp_path):
    spec = spec_for("PPO", {"num_envs_per_env_runner": 2}, reward=2)
    record = spec.record.model_copy(update={"info": ["cost"]})
    trained = trainer(spec.model_copy(update={"record": record}), tmp_path)
    assert trained.engine.evaluate(3, trained) == [{"episode_return": 12, "cost": -2}] * 3


@pytest.mark.parametrize(
    ("algorithm", "config", "options", "cause"),
    [
        ("PPO", {}, {"engine": "rllib"}, "engine: rllib"),
        ("APPO", {}, {}, "algorithm: APPO"),
        ("DQN", {}, {"env": "rllib_toys:Pair"}, "the environment's several agents"),
        ("PPO", {"callbacks": "rllib_toys:Counting"}, {}, "config.callbacks"),
        ("PPO", {"batch_mode": "complete_episodes"}, {}, "config.batch_mode"),
        ("DQN", {"model_config": {"use_lstm": True}}, {}, "config.model_config.use_lstm"),
        ("SAC", {}, {}, "the action space Discrete(3)"),
        ("DQN", {"num_atoms": 5}, {}, "config.num_atoms"),
    ],
)
def test_what_it_cannot_honour_goes_to_rllib_and_is_named(algorithm, config, options, cause):
    setup = set_up(spec_for(algorithm, config, **options))
    assert not isinstance(setup, ArraySetup)
    assert setup.notes[-1].endswith(f"because of {cause}")


def test_a_setting_at_its_default_is_no_obstacle_and_a_run_keeps_its_engine():
    spec = spec_for("PPO", {"batch_mode": "truncate_episodes", "framework": "torch"})
    assert isinstance(set_up(spec), ArraySetup)
    assert not isinstance(choice.choose(choice.describe(spec), saved_by="rllib"), ArraySetup)
