"""What is chosen, from what a probe has found. Nothing here trains."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import spotrl
from spotrl_contract.spec.choices import settled
from spotrl_contract.spec.schema.model import ALGORITHMS
from spotrl_trainer.engines.defaults import choosing
from spotrl_trainer.engines.defaults.probe import Probe, probe_env
from spotrl_trainer.envs.making import make
from spotrl_trainer.rollout.vectorising import Cost

VECTOR, AMOUNTS, CHOICE = spaces.Box(-9, 9, (3,)), spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
IMAGE = spaces.Box(0, 255, (42, 42, 3), np.uint8)


def probed(actions=AMOUNTS, observations=VECTOR, step_s=1e-5, **more):
    found = Probe({None: (observations, actions)}, step_s, 200, 200, cost=Cost(step_s, 0))
    return replace(found, **more)


def chosen(probe, runners=1, **keys):
    spec = spotrl.validate({"env": "any:Name", "stop": {"env_steps": 10**6}} | keys)
    choices, notes = choosing.choose(spec, probe, runners)
    return settled(spec, choices), notes


@pytest.mark.parametrize(
    ("probe", "runners", "config", "algorithm"),
    [
        (probed(), 1, {}, "PPO"),
        (probed(step_s=0.05), 1, {}, "SAC"),
        (probed(CHOICE, step_s=0.05), 1, {}, "DQN"),
        (probed(step_s=0.05), 64, {}, "PPO"),
        (probed(spaces.MultiDiscrete([2, 2]), step_s=0.05), 1, {}, "PPO"),
        (probed(spaces.Box(0, np.inf, (1,)), step_s=0.05), 1, {}, "PPO"),
        (probed(step_s=0.05), 1, {"clip_param": 0.1}, "PPO"),
        (probed(), 1, {"tau": 0.1}, "SAC"),
        (probed(CHOICE), 1, {"tau": 0.1}, "DQN"),
        (Probe({"a": (VECTOR, AMOUNTS), "b": (VECTOR, CHOICE)}), 1, {}, "PPO"),
    ],
)
def test_the_algorithm_follows_from_the_cost_the_spaces_and_what_is_set(
    probe, runners, config, algorithm
):
    spec, notes = chosen(probe, runners, config=config)
    assert spec.algorithm == algorithm
    assert notes[0].startswith(f"chose {algorithm}, because ")
    assert len(notes) == 2


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("observations", [VECTOR, IMAGE], ids=["vector", "image"])
@pytest.mark.parametrize("stop", [{"env_steps": 10}, {"time": "10h"}, {"episode_return": 1}])
def test_what_is_chosen_is_a_spec_that_leaves_nothing_to_choose(algorithm, observations, stop):
    probe = probed(CHOICE if algorithm == "DQN" else AMOUNTS, observations, is_sparse=True)
    spec, _ = chosen(probe, algorithm=algorithm, stop=stop)
    again = spotrl.validate(spec.model_dump(mode="json", exclude_defaults=True))
    assert (again, again.is_tuned) == (spec, False)
    assert spec.config["normalize_rewards"]
    assert ("observation_filter" in spec.config) == (observations is VECTOR)


def test_longer_episodes_look_further_ahead_and_larger_budgets_take_larger_batches():
    gammas = [chosen(probed(episode_steps=n))[0].config["gamma"] for n in (20, 200, 1000)]
    assert gammas == sorted(set(gammas))
    stops = [{"env_steps": 10**4}, {"episodes": 5000}, {"time": "10h"}]
    batches = [chosen(probed(), stop=s)[0].config["train_batch_size_per_learner"] for s in stops]
    assert batches == sorted(set(batches))


@pytest.mark.parametrize(
    ("algorithm", "config", "set_aside"),
    [
        ("PPO", {"lr": 0.1, "gamma": 0.5, "observation_filter": "NoFilter"}, "anneal_lr"),
        ("PPO", {"kl_target": 0.1}, "use_kl_loss"),
        ("PPO", {"lambda": 0.5}, "lambda_"),
        ("PPO", {"train_batch_size": 50}, "train_batch_size_per_learner"),
        ("PPO", {"minibatch_size": 10_000}, None),
        ("PPO", {"rollout_fragment_length": 3000}, None),
        ("PPO", {"rl_module": "own:Module"}, "observation_filter"),
        ("TD3", {"reward_scale": 0.1}, "normalize_rewards"),
        ("SAC", {"rollout_fragment_length": 1}, None),
    ],
)
def test_what_the_user_sets_wins_and_takes_effect(algorithm, config, set_aside):
    spec, _ = chosen(probed(), algorithm=algorithm, config=config)
    assert spec.config.items() >= config.items()
    assert set_aside not in spec.config
    spotrl.validate(spec.model_dump(mode="json"))  # No two of them clash.


def test_adjustments_multiply_what_is_chosen():
    plain = chosen(probed())[0].config
    factors = {"learning_rate": 2, "horizon": 0.5, "exploration": 3}
    adjusted = chosen(probed(), adjust=factors)[0].config
    assert adjusted["lr"] == pytest.approx(2 * plain["lr"])
    assert 1 - adjusted["gamma"] == pytest.approx(2 * (1 - plain["gamma"]))
    assert adjusted["entropy_coeff"] == pytest.approx(3 * plain["entropy_coeff"])


def test_checkpoints_are_evaluated_only_where_that_is_cheap_and_safe():
    assert chosen(probed())[0].evaluation.every
    for probe in (probed(episode_steps=None), probed(cost=None), probed(episode_steps=10**5)):
        assert chosen(probe)[0].evaluation is None
    assert chosen(probed(), evaluation={"episodes": 3})[0].evaluation.episodes == 3


@pytest.mark.parametrize(
    ("env", "config", "episode_steps", "is_sparse"),
    [
        ("CartPole-v1", {}, 500, False),
        ("Pendulum-v1", {}, 200, False),
        ("MountainCar-v0", {}, 200, True),
        ("MountainCarContinuous-v0", {}, 999, True),
        ("toys:Puppet", {}, 5, False),
        ("toys:Forbidding", {"how": "method"}, 12, False),
        ("toys:Puppet", {"broken": True}, None, False),
    ],
)
def test_a_probe_finds_how_long_episodes_are_and_whether_rewards_are_sparse(
    env, config, episode_steps, is_sparse
):
    probe = probe_env(partial(make, env, config), is_simulator=False)
    assert (probe.episode_steps, probe.is_sparse) == (episode_steps, is_sparse)


def test_a_probe_times_a_step():
    assert probe_env(partial(make, "toys:Puppet", {"step_s": 0.02}), False).step_s >= 0.02
