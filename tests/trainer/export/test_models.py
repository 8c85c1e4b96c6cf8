"""Each kind of policy becomes a model that is checked, and plays."""

import os
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from support.small_specs import spec_for

import spotrl
from spotrl_trainer.errors import UserError

pytestmark = pytest.mark.slow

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
        ("DQN", {}, MASKED | {"engine": "rllib"}, ["z", "action_mask"]),
        ("SAC", {}, {}, ["observation"]),
        ("PPO", LSTM, {}, ["observation", "state_in_h", "state_in_c"]),
        ("PPO", LSTM, {"engine": "rllib", "observations": "image"}, ["observation", *STATES]),
        ("DQN", {"dueling": False, "num_atoms": 5}, {"engine": "rllib"}, ["observation"]),
        ("PPO", OWN, {"observations": "dict"}, ["a", "b"]),
        ("PPO", {}, {"env": "rllib_toys:Pair"}, ["observation"]),
        ("DQN", {}, {"env": "rllib_toys:Pair"}, ["observation"]),
    ],
)  # fmt: skip
def test_each_kind_of_policy_exports_and_plays(trainer, tmp_path, algorithm, config, env, inputs):
    spec = spec_for(algorithm, config, **env)
    trained = trainer(spec, tmp_path).train(1)
    resumed = trainer(spec, tmp_path, restore=trained.save(tmp_path / "checkpoint")).train(1)
    policies = resumed.export(tmp_path)["policies"]
    assert [policy["folder"] for policy in policies] == (
        ["left", "right"] if "env" in env else ["."]
    )
    for policy in policies:
        assert list(policy["inputs"]) == inputs
        assert policy["largest_error"] == {"onnx": 0, "saved_model": 0}
        with tarfile.open(tmp_path / "model" / policy["folder"] / "model.tar.gz") as tar:
            assert "model/1/saved_model.pb" in tar.getnames()
    assert len(spotrl.evaluate(tmp_path, episodes=3)) == 3


def test_probabilities_are_those_of_the_allowed_actions(trainer, tmp_path):
    from spotrl_trainer.evaluate.playback import Onnx

    spec = spec_for("PPO", **MASKED)
    trainer(spec, tmp_path).train(1).export(tmp_path)
    batch = {"z": np.zeros((1, 2), np.float32), "action_mask": np.array([[1, 0, 1]])}
    chances = Onnx(tmp_path / "model/model.onnx")(batch)["probabilities"][0]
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
    from spotrl_trainer.export.preflight import verdict

    spec = spec_for("PPO", OWN | {"model_config": {"function": function}}, observations="dict")
    found = verdict(spec, tmp_path)
    assert found.outcome == outcome
    assert named in found.reason
    assert not (tmp_path / "1").exists()


def test_a_model_that_differs_from_the_policy_is_not_written(trainer, tmp_path, monkeypatch):
    from spotrl_trainer.export import graph

    spec = spec_for("PPO", actions="continuous")
    monkeypatch.setattr(graph, "decoded", lambda actions, plain, normalized: plain)
    with pytest.raises(UserError, match="differs from the trained policy"):
        trainer(spec, tmp_path).train(1).export(tmp_path)


def test_policies_whose_agents_join_late_or_never_are_exported_too(trainer, tmp_path):
    from spotrl_trainer.export.preflight import verdict

    spec = spec_for("PPO", env="rllib_toys:Latecomers")
    trial = verdict(spec, tmp_path / "trial")
    assert (trial.outcome, trial.reason) == ("finished", "")
    trained = trainer(spec, tmp_path).train(1)
    assert {"early/policy_loss", "late/policy_loss"} < trained.losses.keys()
    card = trained.export(tmp_path)
    assert [policy["folder"] for policy in card["policies"]] == ["absent", "early", "late"]
    assert all(policy["steps_compared"] >= 30 for policy in card["policies"])
    assert card["notes"] == ["absent never acted, so it was checked on random observations"]
    assert len(spotrl.evaluate(tmp_path, episodes=1)) == 1
