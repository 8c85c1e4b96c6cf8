"""The trainer's own code in one process: the fleet is one runner, called directly."""

import json
import os
import subprocess
import sys
import tarfile

import numpy as np
import pytest

import spotrl
from spotrl_contract.spec.checks import rllib_settings
from spotrl_contract.spec.model import ALGORITHMS
from spotrl_trainer.machine.tasks import UserError

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("algorithms")]

LAYERS = {"model_config": {"fcnet_hiddens": [8]}}
ON_POLICY = LAYERS | {"train_batch_size_per_learner": 48}
STREAMING = ON_POLICY | {
    "rollout_fragment_length": 12,
    "min_time_s_per_iteration": 0,
    "min_sample_timesteps_per_iteration": 400,
}
REPLAYING = {
    "train_batch_size_per_learner": 8,
    "num_steps_sampled_before_learning_starts": 20,
    "min_sample_timesteps_per_iteration": 30,
    "min_time_s_per_iteration": 0,
    "replay_buffer_config": {"capacity": 1000},
}
SETTINGS = {
    "PPO": ON_POLICY | {"minibatch_size": 24, "num_epochs": 2},
    "APPO": STREAMING,
    "IMPALA": STREAMING,
    "DQN": REPLAYING | LAYERS,
    "SAC": REPLAYING | LAYERS,
    "DDPG": REPLAYING
    | {"action_penalty": 0.1, "clip_critic_targets": [-5, 5], "reward_scale": 0.1},
    "TD3": REPLAYING,
}


def spec_for(algorithm, config=(), env="toys:Guess", **env_config):
    return spotrl.validate(
        {
            "algorithm": algorithm,
            "env": env,
            "env_config": env_config,
            "config": SETTINGS[algorithm] | dict(config),
            "stop": {"iterations": 1},
            "export": {"episodes": 6, "probabilities": True},
        }
    )


def export(spec, trained, folder):
    from spotrl_trainer.export.model import write_model
    from spotrl_trainer.rllib import state

    write_model(spec, state.read_policy(trained.save(folder / "final")), folder / "model", {})
    return json.loads((folder / "model/card.json").read_text())


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_it_trains_resumes_and_exports(trainer, tmp_path, algorithm):
    actions = "discrete" if algorithm in ("DQN", "IMPALA") else "continuous"
    config = {"observation_filter": "MeanStdFilter"}
    if algorithm == "PPO":  # This head takes the batch's `len`.
        config["model_config"] = {"fcnet_hiddens": [8], "free_log_std": True}
    spec = spec_for(algorithm, config, actions=actions)
    first = trainer(spec, tmp_path)
    untrained = first.state()
    first.train(2)
    saved = first.save(tmp_path / "checkpoint")
    second = trainer(spec, tmp_path, restore=saved)
    np.testing.assert_equal(second.state(), first.state())
    assert second.replayed() == first.replayed()
    second.train(2)
    for earlier, later in ((untrained, first.state()), (first.state(), second.state())):
        with pytest.raises(AssertionError):
            np.testing.assert_equal(earlier["weights"], later["weights"])
    assert export(spec, second, tmp_path)["policies"][0]["largest_error"].keys() == {
        "onnx",
        "saved_model",
    }


def test_every_algorithm_learns_from_the_samples_of_a_secondary(trainer, tmp_path):
    from spotrl_trainer.rllib.losses import finite_losses
    from spotrl_trainer.sampling.pool import Fleet

    fleet = Fleet()
    for algorithm in ALGORITHMS:
        spec = spec_for(algorithm, actions="discrete" if algorithm == "DQN" else "continuous")
        trained, losses = trainer(spec, tmp_path), {}
        fleet.configure(trained.setup.config, spec, 1, streaming=algorithm in ("APPO", "IMPALA"))
        fleet._arrived.clear()
        for member in fleet._members:  # Runners take seconds to start, so they are used again.
            fleet._prepare(member)
        trained.algorithm.env_runner.attach(fleet, trained.replay.add)
        while not (losses and fleet.steps_by_node.keys() == {"primary", "secondary"}):
            fleet.end_iteration()
            losses = finite_losses(trained.algorithm.train())
        assert fleet.crashes == 0


MASKED = {"observations": "masked"}
LSTM = {
    "model_config": {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 4, "fcnet_hiddens": [8]}
}
STATES = [f"state_in_{network}_{part}" for network in ("actor", "critic") for part in "ch"]
OWN = {"rl_module": "rllib_toys:Own", "model_config": {"function": "tanh"}}


@pytest.mark.parametrize(
    ("algorithm", "config", "env", "inputs"),
    [
        ("PPO", {}, {"observations": "discrete", "actions": "multi"}, ["observation"]),
        ("PPO", {}, {"observations": "image"}, ["observation"]),
        ("PPO", {}, {"observations": "dict"}, ["a", "b"]),
        ("PPO", {"observation_filter": "MeanStdFilter"}, MASKED, ["z", "action_mask"]),
        ("APPO", {}, MASKED, ["z", "action_mask"]),
        ("DQN", {}, MASKED, ["z", "action_mask"]),
        ("SAC", {}, {}, ["observation"]),
        ("PPO", LSTM, {}, ["observation", *STATES]),
        ("PPO", OWN, {"observations": "dict"}, ["a", "b"]),
        ("PPO", {}, {"env": "rllib_toys:Pair"}, ["observation"]),
        ("DQN", {}, {"env": "rllib_toys:Pair"}, ["observation"]),
    ],
)  # fmt: skip
def test_each_kind_of_policy_exports_and_plays(trainer, tmp_path, algorithm, config, env, inputs):
    spec = spec_for(algorithm, config, **env)
    trained = trainer(spec, tmp_path).train(1)
    resumed = trainer(spec, tmp_path, restore=trained.save(tmp_path / "checkpoint")).train(1)
    policies = export(spec, resumed, tmp_path)["policies"]
    assert [policy["folder"] for policy in policies] == (
        ["left", "right"] if "env" in env else ["."]
    )
    for policy in policies:
        assert list(policy["inputs"]) == inputs
        assert policy["largest_error"] == {"onnx": 0, "saved_model": 0}
    with tarfile.open(tmp_path / "model/model.tar.gz") as tar:
        assert f"{'left' if 'env' in env else 'model'}/1/saved_model.pb" in tar.getnames()
    assert len(spotrl.evaluate(tmp_path, episodes=3)) == 3


def test_probabilities_are_those_of_the_allowed_actions(trainer, tmp_path):
    from spotrl_trainer.export.playback import load_onnx

    spec = spec_for("PPO", **MASKED)
    export(spec, trainer(spec, tmp_path).train(1), tmp_path)
    batch = {"z": np.zeros((1, 2), np.float32), "action_mask": np.array([[1, 0, 1]])}
    chances = load_onnx(tmp_path / "model/model.onnx")(batch)["probabilities"][0]
    assert (chances[1], chances.sum()) == (0, pytest.approx(1))
    script = "import spotrl, sys; spotrl.evaluate(sys.argv[1], 1, ['tests/support/source'])"
    script += "; print('ray' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path], env=os.environ)
        == b"False\n"
    )


@pytest.mark.parametrize(
    ("function", "outcome", "named"),
    [("sin", "finished", "operator Sin"), ("i0", "user_error", "i0")],
)
def test_the_trial_export_names_the_operator_at_fault(trainer, tmp_path, function, outcome, named):
    from spotrl_trainer.export.trial import verdict

    spec = spec_for("PPO", OWN | {"model_config": {"function": function}}, observations="dict")
    found = verdict(spec, tmp_path)
    assert found.outcome == outcome
    assert named in found.reason
    assert not (tmp_path / "1").exists()


def test_a_model_that_differs_from_the_policy_is_not_written(trainer, tmp_path, monkeypatch):
    from spotrl_trainer.export.policy import Policy

    spec = spec_for("PPO", actions="continuous")
    monkeypatch.setattr(Policy, "_to_env", lambda self, action: action)
    with pytest.raises(UserError, match="differs from the trained policy"):
        export(spec, trainer(spec, tmp_path).train(1), tmp_path)


def test_a_warm_start_takes_weights_and_refuses_other_spaces(trainer, tmp_path):
    spec = spec_for("PPO", {"observation_filter": "MeanStdFilter"})
    first = trainer(spec, tmp_path).train(1)
    saved = first.save(tmp_path / "checkpoint")
    second = trainer(spec, tmp_path).warm_start(saved)
    for part in ("weights", "acting", "filters"):
        np.testing.assert_equal(second.state()[part], first.state()[part])
    assert second.algorithm.iteration == 0
    with pytest.raises(
        UserError, match=r"Discrete\(3\) actions, but this one has .* MultiDiscrete"
    ):
        trainer(spec_for("PPO", actions="multi"), tmp_path).warm_start(saved)


def test_what_is_not_finite_is_named_and_never_saved(trainer, tmp_path):
    with pytest.raises(UserError, match="a reward of nan"):
        trainer(spec_for("PPO", reward="nan"), tmp_path).train(1)
    trained = trainer(spec_for("PPO"), tmp_path)
    trained.algorithm.learner_group.foreach_learner(
        lambda learner: next(learner.module["default_policy"].vf.parameters()).data.fill_(np.nan)
    )
    with pytest.raises(UserError, match="NaN or infinite"):
        trained.save(tmp_path / "checkpoint")
    assert not list((tmp_path / "checkpoint").iterdir())


def test_n_step_is_refused_with_the_buffer_that_gets_it_wrong(trainer, tmp_path):
    with pytest.raises(UserError, match=r"config\.n_step"):
        trainer(spec_for("TD3", {"n_step": 3}, actions="continuous"), tmp_path)


def test_callbacks_and_info_reach_the_results(trainer, tmp_path):
    spec = spec_for("PPO", {"callbacks": "rllib_toys:Counting"}, reward=2)
    trained = trainer(
        spec.model_copy(update={"record": spec.record.model_copy(update={"info": ["cost"]})}),
        tmp_path,
    )
    assert trained.algorithm.train()["env_runners"]["counted"] == 8
    assert trained.evaluate(3) == [{"episode_return": 12, "cost": -2}] * 3


def test_the_contract_carries_rllibs_setting_names():
    from spotrl_trainer.rllib.configuration import names_by_algorithm

    assert rllib_settings() == names_by_algorithm()


@pytest.mark.parametrize(
    ("algorithm", "config", "chosen_before", "envs"),
    [
        ("PPO", {}, None, 16),
        ("PPO", {}, 4, 4),
        ("PPO", {"num_envs_per_env_runner": 3}, 4, 3),
        ("DQN", {}, None, 1),
    ],
    ids=["chosen", "kept on a resume", "explicit", "off-policy"],
)
def test_vectorising_leaves_the_batch_and_explicit_settings(algorithm, config, chosen_before, envs):
    from spotrl_trainer.rllib.configuration import configure, vectorise

    sized = {"train_batch_size_per_learner": 4000, **config}
    vectorise(
        setup := configure(spec_for(algorithm, sized, env="CartPole-v1")), chosen_before, cores=2
    )
    assert (setup.config.num_envs_per_env_runner, setup.config.total_train_batch_size) == (
        envs,
        4000,
    )
    assert bool(setup.notes) == (envs == 16)
