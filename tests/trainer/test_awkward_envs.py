"""Each awkward environment gives its right value: in training, in evaluation, and in the model."""

import random

import numpy as np
import pytest
from support.in_process import on_rllib
from support.small_specs import spec_for

import spotrl
from spotrl_contract.protocol.node_files import Evaluated
from spotrl_trainer.envs import making
from spotrl_trainer.errors import ExportError, UserError

pytestmark = pytest.mark.slow

ENGINES = pytest.mark.parametrize("engine", ["auto", "rllib"])
FILTERED = {"observation_filter": "MeanStdFilter"}
QUICK = {
    "gamma": 0, "lr": 0.01, "train_batch_size_per_learner": 200, "minibatch_size": 100,
    "num_epochs": 4, "num_envs_per_env_runner": 10,
}  # fmt: skip
PLANES = {"model_config": {"conv_filters": [[8, 4, 1, "valid"]]}}


def quiz(env, config=(), engine="auto", wrappers=(), **env_config):
    spec = spec_for("PPO", QUICK | dict(config), f"awkward:{env}", engine, **env_config)
    return spec.model_copy(update={"seed": 1, "env_wrappers": [{name: {}} for name in wrappers]})


def score(trained, episodes=10):
    return np.mean(
        [episode["episode_return"] for episode in trained.engine.evaluate(episodes, trained)]
    )


def learnt(trained, best=10):
    for _ in range(12):
        if score(trained.train(1)) >= 0.99 * best:
            return trained
    raise AssertionError(f"it scores {score(trained)} of {best}")


@ENGINES
@pytest.mark.parametrize(
    ("env", "config", "env_config", "inputs"),
    [
        ("Planes", PLANES, {"brightest": 255}, {"observation": "uint8"}),
        ("Clock", FILTERED, {"in_a_dict": True}, {"at": "float64", "dial": "float32"}),
        ("Clock", FILTERED, {"declared": "int64"}, {"observation": "int64"}),
        ("Clock", FILTERED, {"declared": "float32"}, {"observation": "float64"}),
        ("Unlimited", {}, {}, {"observation": "float32"}),
        ("as_cleanrl_does", {}, {}, {"observation": "float32"}),
    ],
)
def test_it_is_learnt_and_the_model_knows_it(
    trainer, tmp_path, engine, env, config, env_config, inputs
):
    trained = learnt(trainer(quiz(env, config, engine, **env_config), tmp_path))
    if engine == "auto":  # Both engines have the same export.
        card = trained.export(tmp_path)
        (policy,) = card["policies"]
        assert {name: value["dtype"] for name, value in policy["inputs"].items()} == inputs
        assert (card["episode_return"], len(policy["largest_error"])) == (10, 2)


def test_a_normaliser_in_the_spec_is_taken_over_and_the_model_takes_raw_observations(
    trainer, tmp_path
):
    from spotrl_trainer.evaluate.playback import Onnx

    wrappers = ["gymnasium.wrappers:NormalizeObservation", "gymnasium.wrappers:OrderEnforcing"]
    card = learnt(trainer(quiz("Gauge", wrappers=wrappers), tmp_path)).export(tmp_path)
    assert card["env_wrappers"] == [{wrappers[1]: {}}]
    actions = Onnx(tmp_path / "model/model.onnx")({"observation": np.float32([[1000], [1001]])})
    assert actions["action"].tolist() == [0, 1]
    assert spotrl.evaluate(tmp_path / "model", 1) == [10]


@pytest.mark.parametrize(
    ("env", "wrappers", "cause"),
    [
        ("Gauge", ["awkward:Running"], "Running learns statistics"),
        ("Gauge", ["awkward:Running", "awkward:Delayed"], "Running learns statistics"),
        ("by_a_closure", [], "TransformObservation learns statistics"),
        ("bent", [], "TransformObservation changes what NormalizeObservation gives"),
        ("sb3_vector", [], "VecNormalize learns statistics"),
    ],
)
def test_what_cannot_be_trained_rightly_is_refused(env, wrappers, cause):
    with pytest.raises(UserError, match=cause):
        making.make(f"awkward:{env}", {}, [{name: {}} for name in wrappers], screening=True)


@pytest.mark.parametrize(
    ("env", "wrapper"),
    [("Gauge", "awkward:Noisy"), ("Gauge", "awkward:Delayed"), ("frozen", "awkward:Delayed")],
)
def test_a_wrapper_that_learns_nothing_is_left_alone(env, wrapper):
    assert making.make(f"awkward:{env}", {}, [{wrapper: {}}], screening=True).taken_over == []


@pytest.mark.parametrize(("most", "dtype"), [(1e308, "float64"), (2**63 - 1, "int64"), (1e30, "f")])
def test_any_huge_bound_means_none(most, dtype):
    (encoding,) = on_rllib(quiz("Unlimited", most=most, dtype=dtype)).encodings.values()
    assert not (encoding.actions.space.bounded_above | encoding.actions.space.bounded_below).any()
    with pytest.raises(UserError, match="amounts that have bounds"):
        on_rllib(spec_for("SAC", env="awkward:Unlimited", most=most, dtype=dtype))


@ENGINES
@pytest.mark.parametrize("prize", [1e30, 1e60, 1e-30])
def test_rewards_of_any_size_are_learnt(trainer, tmp_path, engine, prize):
    assert learnt(trainer(quiz("Quiz", engine=engine, prize=prize), tmp_path), best=10 * prize)


@ENGINES
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"price": "nan"}, r"Faulty.step \(awkward.py:\d+\) gave observation.prices\[1, 2\] = nan"),
        ({"price": "-inf", "at": 1}, r"Faulty.reset .* gave observation.prices\[1, 2\] = -inf"),
        ({"prize": "inf"}, r"Faulty.step .* gave a reward of (inf|nan)"),
    ],
)
def test_what_is_not_finite_is_named_with_its_place(trainer, tmp_path, engine, fault, cause):
    with pytest.raises(UserError, match=cause):
        trainer(quiz("Faulty", engine=engine, **fault), tmp_path).train(1)


def test_every_checkpoint_and_the_model_meet_the_same_episodes_and_training_does_not(
    trainer, tmp_path
):
    from spotrl_trainer.envs import episodes
    from spotrl_trainer.envs.env_spec import EnvSpec
    from spotrl_trainer.evaluate.playback import ModelPlayer

    scores = []
    for engine in ("rllib", "auto"):
        trained = trainer(quiz("Lucky", {"num_envs_per_env_runner": 2}, engine), tmp_path)
        for _ in range(2):
            trained.train(1)
            before = random.getstate(), np.random.get_state()
            scores.append(score(trained, episodes=6))
            np.testing.assert_equal((random.getstate(), np.random.get_state()), before)
    card = trained.export(tmp_path)
    model = ModelPlayer.of_card(tmp_path / "model", card)
    returns = [e.total for e in episodes.play(EnvSpec.of_card(card), model, 6, 1_000_000, copies=2)]
    assert scores == pytest.approx([np.mean(returns)] * 4)
    assert len(set(returns)) == 6


def test_a_model_that_plays_far_worse_than_its_checkpoint_did_is_not_published(
    trainer, tmp_path, monkeypatch
):
    from spotrl_trainer.export.model import write_model

    trained = learnt(trainer(quiz("TwoFaced"), tmp_path))
    evaluated = Evaluated(seed=1_000_000, episodes=10, copies=10, episode_return=10, deviation=0)
    monkeypatch.setenv("FLIP", "")
    with pytest.raises(
        ExportError, match="it scores 0, where its checkpoint scored 10 on the same"
    ):
        write_model(trained.spec, trained.engine.policy(), tmp_path, {}, evaluated=evaluated)
    assert not (tmp_path / "card.json").exists()


@ENGINES
def test_a_warm_start_acts_as_its_source_did_or_is_refused(trainer, tmp_path, engine):
    saved = learnt(trainer(quiz("Gauge", FILTERED), tmp_path)).save(tmp_path / "saved")
    assert score(trainer(quiz("Gauge", FILTERED, engine), tmp_path).warm_start(saved)) == 10
    relu = FILTERED | {"model_config": {"fcnet_hiddens": [8], "fcnet_activation": "relu"}}
    for config, setting in (({}, "observation_filter: MeanStd"), (relu, "fcnet_activation: tanh")):
        with pytest.raises(UserError, match=f"warm_start: .* only with `config.*{setting}"):
            trainer(quiz("Gauge", config, engine), tmp_path).warm_start(saved)


def test_dense_layers_follow_a_lone_image_and_convolutions_need_one():
    assert on_rllib(quiz("Planes")).config.model_config["head_fcnet_hiddens"] == [8]
    with pytest.raises(UserError, match="conv_filters: would be ignored, since there is no image"):
        on_rllib(quiz("Quiz", PLANES))
