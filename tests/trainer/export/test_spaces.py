"""Unusual spaces train, resume and export on both engines, or are refused before training."""

import json

import numpy as np
import pytest
from support.in_process import on_rllib
from support.small_specs import spec_for

import spotrl
from spotrl_trainer.errors import UserError

pytestmark = pytest.mark.slow

NESTED = ["Last Seen", "action.0", "action.1", "arm.angle", "arm.on", "board"]
LSTM = {"model_config": {"use_lstm": True, "lstm_cell_size": 4, "fcnet_hiddens": [4]}}


def echo(algorithm, observations="vector", actions="offset", config=(), **more):
    return spec_for(
        algorithm, config, "toys:Echo", observations=observations, actions=actions, **more
    )


@pytest.mark.parametrize(
    ("spec", "inputs", "outputs"),
    [
        (echo("PPO", "nested", "mixed"), NESTED, ["action.kind", "action.size"]),
        (
            echo("PPO", "pair", "choices"),
            ["observation.0", "observation.1"],
            ["action.0", "action.1"],
        ),
        (echo("TD3", "switches", "amounts"), ["observation"], ["action.turn", "action.gear"]),
        (echo("PPO", "camera", "matrix"), ["eye", "arm"], ["action"]),
        (echo("DQN", "frames", "whole"), ["observation"], ["action", "probabilities"]),
        (echo("PPO", "camera", "switches", LSTM), None, None),
    ],
    ids=["nested", "tuples", "amounts", "image and vector", "channels first", "recurrent"],
)
def test_it_resumes_and_exports_to_both_formats(trainer, tmp_path, spec, inputs, outputs):
    from tensorflow.python.tools.saved_model_utils import get_meta_graph_def

    saved = trainer(spec, tmp_path).train(1).save(tmp_path / "checkpoint")
    card = trainer(spec, tmp_path, restore=saved).train(1).export(tmp_path)
    (policy,) = card["policies"]
    assert (card["episode_return"], policy["largest_error"].keys()) == (18, {"onnx", "saved_model"})
    if inputs:
        assert (list(policy["inputs"]), policy["outputs"]) == (inputs, outputs)
        served = get_meta_graph_def(f"{tmp_path}/model/1", "serve").signature_def["serving_default"]
        assert set(served.inputs) == {name.replace(" ", "_") for name in inputs}
        assert set(served.outputs) == set(outputs)


@pytest.mark.parametrize("engine", ["auto", "rllib"])
@pytest.mark.parametrize(
    ("algorithm", "observations", "actions"),
    [
        ("PPO", "frames", "offset"),
        ("PPO", "nested", "switches"),
        ("PPO", "choices", "half open"),
        ("PPO", "matrix", "amounts"),
        ("DQN", "camera", "offset"),
        ("SAC", "pair", "amounts"),
        ("SAC", "camera", "matrix"),
        ("DDPG", "vector", "whole"),
        ("APPO", "mixed", "mixed"),
    ],
)
def test_every_action_sent_is_in_the_space(
    trainer, tmp_path, engine, algorithm, observations, actions
):
    trained = trainer(echo(algorithm, observations, actions, engine=engine), tmp_path).train(1)
    assert trained.engine.evaluate(1, trained) == [{"episode_return": 18}]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (echo("PPO", "text"), "observation.goal.0 is a Text, .* `env_wrappers`"),
        (echo("PPO", actions="list"), "action is a Sequence"),
        (
            echo("DQN", actions="switches"),
            "algorithm: DQN cannot take .* one discrete choice; use PPO",
        ),
        (echo("SAC", actions="mixed"), "algorithm: SAC cannot take"),
        (echo("TD3", actions="half open"), "amounts that have bounds"),
    ],
)
def test_what_cannot_work_is_refused_before_training(spec, cause):
    with pytest.raises(UserError, match=cause):
        on_rllib(spec)


def test_the_notes_say_how_an_image_is_read_and_a_setting_overrides_it():
    assert on_rllib(echo("PPO", "frames")).notes == [
        "observation (4, 20, 33) is read as an image of 20 by 33 with 4 channels, which come first "
        "(config.image_channels)",
    ]
    note = on_rllib(echo("PPO", "frames", config={"image_channels": "last"})).notes[0]
    assert "4 by 20 with 33 channels, which come last" in note


def test_a_mistake_that_training_and_the_model_share_is_still_found(trainer, tmp_path, monkeypatch):
    from spotrl_trainer.envs.spaces.actions import Leaf

    monkeypatch.setattr("toys.Echo.step", lambda self, action: (np.zeros(3), 0, True, False, {}))
    monkeypatch.setattr(Leaf, "bounds", (np.array([2]), np.array([4])))
    with pytest.raises(UserError, match=r"action .* is outside Discrete\(3, start=-1\)"):
        trainer(echo("PPO"), tmp_path).export(tmp_path)


@pytest.mark.parametrize(
    ("algorithm", "how", "engine"),
    [("PPO", "method", "auto"), ("PPO", "info", "rllib"), ("DQN", "info", "auto")],
)
def test_a_mask_beside_the_observation_is_used(trainer, tmp_path, algorithm, how, engine):
    trained = trainer(spec_for(algorithm, env="toys:Forbidding", engine=engine, how=how), tmp_path)
    fragments = trained.train(2).sampler.fragments
    assert {result["episode_return"] for fragment in fragments for result in fragment.results} == {
        12
    }
    if how == "method":
        assert list(trained.export(tmp_path)["policies"][0]["inputs"]) == [
            "observation",
            "action_mask",
        ]
        assert spotrl.evaluate(tmp_path, 2) == [12, 12]


def test_a_mask_that_cannot_be_used_is_named():
    from spotrl_trainer.envs.spaces.versions import FIRST

    for algorithm, version in (("SAC", FIRST + 1), ("PPO", FIRST)):
        setup = on_rllib(spec_for(algorithm, env="toys:Forbidding", how="info"), version)
        assert setup.notes[0].startswith("the environment's action mask is not used")
        assert setup.config.rl_module_spec.observation_space.shape == (4,)


@pytest.mark.parametrize("engine", ["auto", "rllib"])
def test_nothing_in_info_ends_a_run(trainer, tmp_path, engine):
    infos = [
        {"x": 1, "odd": {3: {"a": 1}}},
        {"x": {"y": "z"}, "odd": [1]},
        {"x": "text", "_x": None},
    ]
    spec = echo("PPO", config={"num_envs_per_env_runner": 2}, engine=engine, infos=infos, length=7)
    spec.env_config["infos"][0][3] = {"a": 1}
    spec = spec.model_copy(update={"record": spec.record.model_copy(update={"info": ["x", "odd"]})})
    (fragment,) = trainer(spec, tmp_path).train(1).sampler.fragments
    assert fragment.results[0] == {"episode_return": 21, "odd": 1}


@pytest.mark.parametrize("engine", ["auto", "rllib"])
def test_an_episode_that_never_ends_is_cut_by_time_and_that_is_said(trainer, tmp_path, engine):
    spec = spotrl.validate(
        echo("PPO", engine=engine, length=0).model_dump(), {"limits.episode": "0.05s"}
    )
    trained = trainer(spec, tmp_path)
    (result,) = trained.engine.evaluate(5, trained)
    assert result["cut_episodes"] == 1
    assert 0 < result["episode_return"] < 3 * 200_000
    if engine == "auto":
        card = trained.export(tmp_path)
        assert card["episodes"] == 1
        assert "did not end within limits.episode" in json.dumps(card["notes"])
        with pytest.warns(UserWarning, match="was cut"):
            assert len(spotrl.evaluate(tmp_path, 3)) == 1
