"""Training with what was chosen."""

import numpy as np
import pytest
import torch

import spotrl
from spotrl_trainer.engines.arrays.noise import HeldNoise
from spotrl_trainer.errors import UserError

pytestmark = pytest.mark.slow


def untuned(env="toys:Guess", steps=1000, **keys):
    return spotrl.validate({"env": env, "stop": {"env_steps": steps}, "seed": 1} | keys)


@pytest.mark.parametrize("unit", [1e-6, 1e9])
@pytest.mark.parametrize(
    ("algorithm", "steps"), [("PPO", 8000), ("DQN", 2000), ("SAC", 1000), ("TD3", 1000)]
)
def test_it_learns_in_any_units(trainer, tmp_path, algorithm, steps, unit):
    options = {"discrete": algorithm == "DQN", "unit": unit}
    spec = untuned("toys:InUnits", steps, algorithm=algorithm, env_config=options)
    assert trainer(spec, tmp_path).train_to_its_stop().score(20) > 0.85 * unit


@pytest.mark.parametrize("engine", ["auto", "rllib"])
def test_a_resume_and_the_model_keep_what_was_chosen(trainer, tmp_path, engine):
    first = trainer(untuned(engine=engine), tmp_path).train(1)
    assert first.setup.notes[0].startswith("chose PPO, because steps are cheap")
    dear = untuned(steps=10**7, engine=engine, env_config={"step_s": 0.006})
    second = trainer(dear, tmp_path, restore=first.save(tmp_path / "saved"))
    assert second.setup.spec.config == first.setup.spec.config
    np.testing.assert_equal(second.state()["weights"], first.state()["weights"])
    repeated = trainer(spotrl.validate(first.export(tmp_path)["chosen"]), tmp_path).setup
    assert (repeated.spec.config, type(repeated)) == (first.setup.spec.config, type(first.setup))


@pytest.mark.parametrize("algorithm", ["APPO", "DQN", "SAC", "TD3"])
def test_rllibs_engine_takes_what_it_can_honour(trainer, tmp_path, algorithm):
    options = {"actions": "discrete" if algorithm == "DQN" else "continuous"}
    brief = {"min_time_s_per_iteration": 0, "min_sample_timesteps_per_iteration": 30}
    spec = untuned(steps=100, algorithm=algorithm, engine="rllib", env_config=options, config=brief)
    config = trainer(spec, tmp_path).train(1).algorithm.config
    assert (config.gamma, config.normalize_rewards) == (0.95, True)


def test_a_setting_that_rllibs_engine_lacks_is_refused(trainer, tmp_path):
    spec = untuned(config={"policy_init_gain": 0.5, "batch_mode": "complete_episodes"})
    with pytest.raises(UserError, match=r"policy_init_gain: .* needed for config\.batch_mode"):
        trainer(spec, tmp_path)


@pytest.mark.parametrize("name", ["action_penalty", "log_std_init"])
def test_a_setting_for_amounts_is_refused_with_choices(trainer, tmp_path, name):
    with pytest.raises(UserError, match=f"config.{name}: would be ignored"):
        trainer(untuned(config={name: 1}), tmp_path)


def test_a_warm_start_takes_its_sources_algorithm_and_network(trainer, tmp_path):
    network = {"model_config": {"fcnet_hiddens": [5], "fcnet_activation": "elu"}}
    source = trainer(untuned(algorithm="DQN", defaults="rllib", config=network), tmp_path)
    warm = trainer(untuned(), tmp_path, warm_start=source.save(tmp_path / "saved"))
    assert warm.setup.spec.algorithm == "DQN"
    np.testing.assert_equal(warm.state()["weights"], source.state()["weights"])


def test_noise_is_held_at_first_and_keeps_its_distribution():
    np.random.seed(0)
    torch.manual_seed(0)
    held = HeldNoise(until_steps=100)
    early, late = (
        torch.stack([held(torch.randn(64, 1), at) for _ in range(300)]) for at in (0, 100)
    )
    assert (early.diff(dim=0) == 0).float().mean() > 0.6
    assert (late.diff(dim=0) != 0).all()
    assert early.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("env", "is_fixed"), [("toys:Guess", True), ("CartPole-v1", False)])
def test_a_staggered_start_reports_only_whole_episodes(trainer, tmp_path, env, is_fixed):
    config = {"num_envs_per_env_runner": 3, "stagger_steps": 6}
    spec = untuned(env, env_config={"reward": 1} if is_fixed else {}, config=config)
    trained = trainer(spec, tmp_path).train(1)
    (fragment,) = trained.sampler.fragments
    assert min(result["episode_return"] for result in fragment.results) >= 6
    assert trained.sampler.worker._envs.have_one_length == is_fixed
    assert len(set(trained.sampler.worker._envs._began_at)) > 1
