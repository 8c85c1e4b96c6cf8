"""What the learner is given from a replay buffer, on both engines."""

import numpy as np
import pytest
from support.small_specs import spec_for

pytestmark = pytest.mark.slow

ENGINES = pytest.mark.parametrize("engine", ["auto", "rllib"])
PRIORITISED, PLAIN = "PrioritizedEpisodeReplayBuffer", "EpisodeReplayBuffer"


def buffer(kind):
    return {"replay_buffer_config": {"type": kind, "capacity": 1000}}


@ENGINES
def test_the_buffer_is_raw_and_is_scaled_as_it_is_drawn(trainer, tmp_path, engine):
    config = {"observation_filter": "MeanStdFilter", "normalize_rewards": True} | buffer(PLAIN)
    trained = trainer(spec_for("DQN", config, "awkward:Gauge", engine, prize=100), tmp_path).train(
        2
    )
    observations, rewards = trained.stored()
    assert (set(observations.flat), set(rewards)) == ({1000, 1001}, {0, 100})
    observations, rewards = trained.drawn(200)
    # Two values each, however early a step was taken.
    assert np.unique(observations).tolist() == pytest.approx([-1, 1], abs=0.5)
    assert np.unique(rewards).tolist() == pytest.approx([0, 0.7], abs=0.4)


@pytest.mark.parametrize("env", ["awkward:Last", "rllib_toys:Pair"])
@pytest.mark.parametrize("kind", [PRIORITISED, PLAIN])
def test_rllibs_returns_of_several_steps_reach_an_episodes_end(trainer, tmp_path, kind, env):
    config = {"n_step": 2, "gamma": 0.5, "observation_filter": "MeanStdFilter"} | buffer(kind)
    trained = trainer(spec_for("DQN", config, env, "rllib"), tmp_path).train(1)
    drawn = trained.algorithm.local_replay_buffer.sample(
        num_items=200, n_step=2, gamma=0.5, beta=0.4, batch_length_T=0, sample_episodes=True
    )
    found = {
        (step.t_started, step.get_extra_model_outputs("n_step", 0), step.is_done, step.get_return())
        for step in drawn
    }
    assert {(1, True), (2, True), (2, False)} <= {(length, done) for _, length, done, _ in found}
    assert env != "awkward:Last" or found == {(0, 2, False, 0), (1, 2, True, 0.5), (2, 1, True, 1)}


@ENGINES
def test_td3_has_priorities(trainer, tmp_path, engine):
    spec = spec_for("TD3", buffer(PRIORITISED), engine=engine, actions="continuous")
    trained = trainer(spec, tmp_path).train(1)
    if trained.algorithm:
        episodes = trained.priorities()[None]["episodes"].values()
        priorities = [priority for _, own in episodes for priority in own]
    else:
        priorities = trained.engine.loop.buffer.priorities()["leaves"]
    assert len(set(priorities)) > 10


@ENGINES
def test_a_buffer_that_starts_again_fills_before_it_teaches(trainer, tmp_path, engine):
    spec = spec_for("DQN", env="awkward:Quiz", engine=engine)
    first = trainer(spec, tmp_path).train(1)
    first.replay.unsaved_steps = 0  # So that the checkpoint lists no segment.
    second = trainer(spec, tmp_path, restore=first.save(tmp_path / "saved"))
    sizes = []
    second.while_learning = lambda: sizes.append(len(second.stored()[1]))
    second.train(2)
    assert min(sizes) >= spec.config["num_steps_sampled_before_learning_starts"]
