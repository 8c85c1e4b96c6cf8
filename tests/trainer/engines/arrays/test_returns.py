"""Advantages and replayed targets, at terminations, time limits and the edges of a fragment."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from spotrl_contract.spec.settings.algorithms import DQNSettings
from spotrl_trainer.engines.arrays import value_normalization
from spotrl_trainer.engines.arrays.algorithms.ppo import gae
from spotrl_trainer.engines.arrays.buffers.replay import ReplayBuffer
from spotrl_trainer.engines.arrays.buffers.rollout import Rollout


def fragment(*envs, first=0, source=("worker", 1), width=1):
    """Each letter is a step: "." goes on, "T" terminates and "L" meets a time limit.

    An observation is a number, and so is the step's reward. An episode's last is half past.
    """
    kinds = np.array([list(env) for env in envs])
    numbers = np.float32(first + np.arange(kinds.shape[1]) + 1000 * np.arange(len(envs))[:, None])
    ended = kinds != "."
    last = ended | (np.arange(kinds.shape[1]) == kinds.shape[1] - 1)
    final = (numbers + np.where(ended, 0.5, 1).astype(np.float32))[last]
    return Rollout(
        obs=numbers[..., None].repeat(width, 2),
        actions=numbers,
        rewards=numbers,
        terminated=kinds == "T",
        done=ended,
        final_obs=final[:, None].repeat(width, 1),
        source=source,
    )


def buffer(capacity=1000, n_step=1, **settings):
    kind = "PrioritizedEpisodeReplayBuffer" if settings else "EpisodeReplayBuffer"
    own = {"type": kind, "capacity": capacity, **settings}
    config = {"replay_buffer_config": own, "gamma": 0.5, "n_step": n_step}
    return ReplayBuffer(DQNSettings.of(config), seed=0)


def transitions(filled):
    """By observation: the return, the observation to go on from, and its discount."""
    *_, (_, batch) = filled.sample(2000, 3)
    now, later = np.split(batch["obs"][:, 0], 2)
    assert (now == batch["actions"]).all()
    found = set(zip(now, batch["rewards"], later, batch["discounts"], strict=True))
    assert len(found) == len(set(now))
    return {first: tuple(rest) for first, *rest in found}


def test_advantages_look_past_a_time_limit_and_a_rollouts_end_but_not_a_termination():
    steps = fragment(".T.L..", first=1)
    values, final = np.float32([[10, 20, 30, 40, 50, 60]]), np.float32([1000, 200, 400])
    surprises = [1 + 10 - 10, 2 - 20, 3 + 20 - 30, 4 + 100 - 40, 5 + 30 - 50, 6 + 200 - 60]
    expected = [s + (surprises[n + 1] / 4 if n % 2 == 0 else 0) for n, s in enumerate(surprises)]
    assert gae(steps, values, final, gamma=0.5, lambda_=0.5).tolist() == [expected]


def test_targets_look_past_a_time_limit_and_a_rollouts_end_but_not_a_termination():
    filled = buffer()
    filled.add(fragment(".TL.", first=1), 0)
    assert transitions(filled) == {
        1: (1, 2, 0.5), 2: (2, 2.5, 0), 3: (3, 3.5, 0.5), 4: (4, 5, 0.5),
    }  # fmt: skip


def test_an_n_step_return_ends_with_its_episode_and_goes_on_into_the_workers_next_rollout():
    filled = buffer(n_step=3)
    filled.add(fragment(".T..", first=1), 0)
    filled.add(fragment("L", first=50, source=("another", 2)), 4)
    assert transitions(filled)[3] == (3 + 4 / 2, 5, 0.25)
    filled.add(fragment(".L", first=5, source=("worker", 2)), 5)
    assert transitions(filled) == {
        1: (1 + 2 / 2, 2.5, 0),
        2: (2, 2.5, 0),
        3: (3 + 4 / 2 + 5 / 4, 6, 0.125),
        4: (4 + 5 / 2 + 6 / 4, 6.5, 0.125),
        5: (5 + 6 / 2, 6.5, 0.25),
        6: (6, 6.5, 0.5),
        50: (50, 50.5, 0.5),
    }


def test_a_return_does_not_jump_over_a_rollout_that_was_lost():
    filled = buffer(n_step=3)
    filled.add(fragment("..", first=1), 0)
    filled.add(fragment("..", first=9, source=("worker", 3)), 2)
    assert transitions(filled)[2] == (2, 3, 0.5)


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.6}], ids=["uniform", "prioritised"])
@pytest.mark.parametrize("seed", range(5))
def test_a_full_buffer_never_joins_a_step_to_what_overwrote_its_next(seed, settings):
    random, filled = np.random.default_rng(seed), buffer(64, n_step=2, **settings)
    fragments, times = [0, 0, 0], [0, 10_000, 20_000]
    for serial in range(100):
        worker, length = random.choice(3, p=[0.8, 0.15, 0.05]), random.integers(1, 5)
        kinds = ["".join(random.choice(list("......TL"), length)) for _ in range(2)]
        fragments[worker] += 1
        filled.add(
            fragment(*kinds, first=times[worker], source=(worker, fragments[worker])), serial * 8
        )
        times[worker] += length
        for now, (total, later, _) in transitions(filled).items():
            assert (total, np.ceil(later - now)) in ((now, 1), (now + (now + 1) / 2, 2))


def test_a_full_buffer_holds_each_observation_once():
    filled = buffer(10_000, alpha=0.6)
    for n in range(400):
        filled.add(fragment("." * 31 + ".L"[n % 6 == 0], source=("worker", n), width=17), n * 32)
    observation, action, reward, terminated, priority = 17 * 4, 4, 8, 1, 4
    needed = filled.steps * (observation + action + reward + terminated + priority)
    assert filled.size_bytes <= 1.2 * needed


def test_steps_are_drawn_by_priority_weighted_against_it_and_keep_it_through_a_resume():
    first, second = buffer(alpha=0.5, beta=1), buffer(alpha=0.5, beta=1)
    second.add(fragment("...", first=70, source=("another", 1)), 0)  # So that its rows differ.
    for filled in (first, second):
        filled.add(fragment("..T", first=1), 3)
    first.update_priorities(np.arange(3), np.float32([1, -4, 25]))
    ((_, batch),) = first.sample(8000, 1)
    shares = [(batch["actions"] == n).mean() for n in (1, 2, 3)]
    assert shares == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.02)
    assert dict(zip(batch["actions"], batch["weights"], strict=True)) == pytest.approx(
        {1: 1, 2: 1 / 2, 3: 1 / 5}
    )
    second.set_priorities(first.priorities())
    assert second.priorities()["leaves"].tolist() == [1, 1, 1, 1, 2, 5]


def test_centering_gives_the_advantages_of_a_critic_with_the_best_offset():
    rollout, values = fragment(".T.L..", first=1), np.float32([[3, 1, 4, 1, 5, 9]])
    final, ones, layer = np.float32([2, 6, 5]), np.ones((1, 6), np.float32), torch.nn.Linear(1, 1)
    advantages, bias = gae(rollout, values, final, 0.9, 0.8)[0], layer.bias.item()
    weights = gae(replace(rollout, rewards=0 * ones), -ones, -ones[0, :3], 0.9, 0.8)[0]
    columns = {
        "advantages": advantages,
        "returns": advantages + values[0],
        "offset_weights": weights,
    }
    batch = {name: torch.tensor(column) for name, column in columns.items()}
    with torch.no_grad():
        value_normalization.center(layer, batch)
    offset = layer.bias.item() - bias
    expected = gae(rollout, values + offset, final + offset, 0.9, 0.8)[0]
    assert expected.mean() == pytest.approx(0, abs=1e-4)
    assert batch["advantages"].numpy() == pytest.approx(expected, abs=1e-4)
    assert batch["returns"].numpy() == pytest.approx(expected + values[0] + offset, abs=1e-4)
