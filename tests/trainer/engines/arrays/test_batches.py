"""Vector environments, memory, teams and self-play."""

import json
import pickle
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from support.small_specs import spec_for

import spotrl
from benchmarks import games
from spotrl_trainer.engines.arrays import envs
from spotrl_trainer.engines.arrays.teams.engine import OpponentPool
from spotrl_trainer.envs import vector
from spotrl_trainer.envs.normalize.observation_filter import RunningMeanStd
from spotrl_trainer.errors import UserError
from spotrl_trainer.evaluate.playback import Onnx
from spotrl_trainer.export.model import HERE, write_model

MODES = ["NextStep", "SameStep", "Disabled", "sb3"]


def untuned(env, steps, **keys):
    return spotrl.validate({"env": env, "seed": 1, "stop": {"env_steps": steps}} | keys)


@pytest.mark.parametrize("mode", MODES)
def test_a_vector_gives_whole_transitions_and_no_resets(trainer, tmp_path, mode):
    config = {"num_envs_per_env_runner": 4, "rollout_fragment_length": 5}
    spec = spec_for("DQN", config, env="batches:vector", mode=mode)
    trained = trainer(
        spec.model_copy(update={"record": spec.record.model_copy(update={"info": ["steps"]})}),
        tmp_path,
    ).train(3)
    assert isinstance(trained.sampler.worker._envs, envs.Vectors)
    _, batch = next(trained.engine.loop.buffer.sample(500, 1))
    before, after = np.split(batch["obs"][:, 0], 2)
    steps = set(zip(before, after, batch["rewards"], batch["discounts"] > 0, strict=True))
    assert steps == {(0, 1, 1, 1), (1, 2, 1, 1), (2, 3, 1, 0), (2, 3, 1, 1), (3, 4, 1, 1)}
    assert trained.engine.steps == trained.engine.loop.buffer.steps
    results = [result for own in trained.sampler.fragments for result in own.results]
    assert {(result["episode_return"], result["steps"]) for result in results} == {(3, 3), (4, 4)}
    assert 3 < trained.score(12) < 4


@pytest.mark.parametrize("network", [{}, {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 2}])
def test_no_reset_reaches_ppos_loss(trainer, tmp_path, network):
    spec = spec_for("PPO", {"model_config": network, "gamma": 0.0}, env="batches:three")
    (fragment,) = trainer(spec, tmp_path).train(1).sampler.fragments
    columns = fragment.data[0]
    assert len(columns["obs"]) == fragment.steps == sum(columns.get("lengths", [fragment.steps]))
    np.testing.assert_allclose(columns["returns"], 1, atol=1e-5)


def test_an_ids_vector_form_is_used_only_if_it_behaves_the_same(monkeypatch):
    from gymnasium.envs.classic_control import cartpole

    assert vector.native("CartPole-v1", {}, 8).count == 8
    assert vector.native("Pendulum-v1", {}, 8) is None
    step = cartpole.CartPoleVectorEnv.step
    monkeypatch.setattr(cartpole.CartPoleVectorEnv, "step", lambda env, a: step(env, 1 - a))
    assert vector.native("CartPole-v1", {}, 8) is None


@pytest.mark.parametrize("shares", [True, False])
def test_memory_is_learnt_with_a_mask_and_the_model_has_only_the_actors(trainer, tmp_path, shares):
    config = {"model_config": {"use_lstm": True, "vf_share_layers": shares}}
    trained = trainer(untuned("batches:Recall", 3000, config=config), tmp_path).train_to_its_stop()
    assert trained.score(16) == 1
    card = trained.export(tmp_path)
    (policy,) = card["policies"]
    assert set(policy["inputs"]) == {"observation", "action_mask", "state_in_h", "state_in_c"}
    assert (card["episode_return"], len(policy["largest_error"])) == (1, 2)


@pytest.mark.parametrize("config", [{}, {"policy_mapping_fn": "batches:shared"}])
def test_a_team_whose_agents_come_and_go_learns_through_a_resume(trainer, tmp_path, config):
    spec = untuned("batches:Relay", 2000, config=config)
    first = trainer(spec, tmp_path).train(1)
    trained = trainer(spec, tmp_path, restore=first.save(tmp_path / "saved"))
    np.testing.assert_equal(trained.engine.policy(), first.engine.policy())
    (result,) = trained.train_to_its_stop().engine.evaluate(1, trained)
    own = {"shared": 11} if config else {"early": 2, "late": 3, "always": 6}
    assert result == {"episode_return": 11} | {f"policy_return.{k}": v for k, v in own.items()}
    assert {p["folder"]: p["episode_return"] for p in trained.export(tmp_path)["policies"]} == own


def test_only_the_policies_to_train_change(trainer, tmp_path):
    trained = trainer(
        spec_for("PPO", {"policies_to_train": ["late"]}, env="batches:Relay"), tmp_path
    )
    before, after = (trained.train(n).engine.policy()["policies"] for n in (0, 1))
    heads = {n: [own[n]["weights"]["policy_head"][0] for own in (before, after)] for n in before}
    assert [name for name, both in heads.items() if not np.array_equal(*both)] == ["late"]


def test_self_play_learns_a_mixed_strategy_and_is_judged_against_its_opponents(trainer, tmp_path):
    spec = untuned("benchmarks.games:Kuhn", 40_000, self_play=True)
    saved = trainer(spec, tmp_path).train(3).save(tmp_path / "saved")
    trained = trainer(spec, tmp_path, restore=saved)
    assert len(trained.engine.pool.versions) == 3
    policy = trained.train_to_its_stop().engine.policy()
    write_model(spec, policy, tmp_path, {}, players=HERE)
    bets = Onnx(tmp_path / "model.onnx")({"observation": np.arange(12)})["probabilities"][:, 1]
    assert games.exploitability(lambda state: 0.5) == pytest.approx(0.458, abs=1e-3)
    assert games.exploitability(bets.__getitem__) < 0.2
    random = json.loads((tmp_path / "card.json").read_text())["baselines"]["random"]
    assert (random["wins"] + random["losses"], random["draws"]) == (pytest.approx(1), 0)
    assert list(random["seats"]) == ["first", "second"]
    # The engine and the model draw alike, so a checkpoint can be held to its evaluation.
    assert np.mean(spotrl.evaluate(tmp_path, 50, seed=1_000_000)) == pytest.approx(
        trained.score(50), abs=0.1
    )


def test_the_pool_spans_the_whole_run():
    pool = OpponentPool()
    for number in range(1, 101):
        pool.offer({"weights": number, "obs_rms": RunningMeanStd()})
    assert [version["weights"] for version in pool.versions] == list(range(8, 101, 8))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"env": "CartPole-v1", "self_play": True}, "needs a game of several agents"),
        ({"self_play": True, "config": {"batch_mode": "complete_episodes"}}, "config.batch_mode"),
        ({"config": {"held_noise_steps": 9}}, "ignored without a single agent"),
        (
            {"env": "batches:three", "config": {"num_envs_per_env_runner": 4}},
            "multiple of the env's own 3",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_training(trainer, tmp_path, keys, cause):
    with pytest.raises(UserError, match=cause):
        trainer(untuned(steps=99, **{"env": "batches:Relay"} | keys), tmp_path)


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_a_stacked_frame_crosses_the_network_once(trainer, tmp_path, algorithm):
    stack = {"gymnasium.wrappers:FrameStackObservation": {"stack_size": 4}}
    config = {"num_envs_per_env_runner": 2}
    spec = untuned("batches:Static", 100, algorithm=algorithm, env_wrappers=[stack], config=config)
    trained = trainer(spec, tmp_path)
    sent, *_ = trained.sampler.worker.sample(trained.engine.for_runners(), 200).data
    wire = pickle.dumps(sent)
    before, after = (getattr(own, "__dict__", own)["obs"] for own in (sent, pickle.loads(wire)))
    assert before.shape[-3:] == (32, 32, 4)
    np.testing.assert_array_equal(after, before, strict=True)
    assert len(wire) < 0.35 * before.nbytes


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_normaliser_inside_a_vector_is_refused(mode):
    env = gym.make_vec("CartPole-v1", 2, mode, wrappers=[gym.wrappers.NormalizeReward])
    with closing(env), pytest.raises(UserError, match="NormalizeReward learns statistics"):
        vector.of(env)
