"""RLlib's engine in this process, with one worker that is called directly."""

import threading
from functools import partial
from itertools import product

import numpy as np
import pytest
from support import small_specs
from support.in_process import on_rllib
from support.waiting import wait_for

from spotrl_contract.spec.schema.model import ALGORITHMS
from spotrl_contract.spec.settings import rllib
from spotrl_trainer.errors import UserError

pytestmark = pytest.mark.slow

spec_for = partial(small_specs.spec_for, engine="rllib")
ADAPTED = {
    "PPO": {"curr_kl_coeffs_per_module"},
    "APPO": {"curr_kl_coeffs_per_module", "_last_update_ts_by_mid"},
    "DQN": {"last_update_ts_by_mid"},
    "SAC": {"last_update_ts_by_mid", "curr_log_alpha"},
}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_it_trains_resumes_and_exports(trainer, tmp_path, algorithm):
    actions = "discrete" if algorithm in ("DQN", "IMPALA") else "continuous"
    config = {"observation_filter": "MeanStdFilter"}
    if algorithm == "PPO":  # This head takes the batch's `len`.
        config["model_config"] = {"fcnet_hiddens": [8], "free_log_std": True}
    if algorithm == "APPO":  # Or it would have adapted nothing by then.
        config |= {"use_kl_loss": True, "target_network_update_freq": 0.01}
    spec = spec_for(algorithm, config, actions=actions)
    first = trainer(spec, tmp_path)
    untrained = first.state()
    first.train(2)
    saved = first.save(tmp_path / "checkpoint")
    second = trainer(spec, tmp_path, restore=saved)
    np.testing.assert_equal(second.state(), first.state())
    adapted = first.state()["adapted"]
    assert {name for name in adapted if adapted[name]} == ADAPTED.get(algorithm, set())
    assert first.state()["filters"]["Normalize"]["known"]["count"] > 0
    assert second.replayed() == first.replayed()
    replayed = sum(steps for _, steps, _ in second.replayed())
    assert replayed == (60 if algorithm in ("DQN", "SAC", "DDPG", "TD3") else 0)
    second.train(2)
    for earlier, later in ((untrained, first.state()), (first.state(), second.state())):
        with pytest.raises(AssertionError):
            np.testing.assert_equal(earlier["weights"], later["weights"])
    # Exports are slow. DDPG's networks are TD3's, and test_models.py has APPO's and DQN's.
    if algorithm not in ("APPO", "DQN", "DDPG"):
        errors = second.export(tmp_path)["policies"][0]["largest_error"]
        assert errors.keys() == {"onnx", "saved_model"}


@pytest.mark.parametrize("env", ["toys:Guess", "rllib_toys:Pair"])
def test_replay_priorities_survive_a_resume(trainer, tmp_path, env):
    spec = spec_for("DQN", {"replay_buffer_config": {"capacity": 50}}, env=env)
    first = trainer(spec, tmp_path).train(3)
    second = trainer(spec, tmp_path, restore=first.save(tmp_path / "checkpoint"))
    assert len(first.priorities()) == (2 if "Pair" in env else 1)
    for own in first.priorities().values():
        assert len({value for _, values in own["episodes"].values() for value in values}) > 10
    assert second.priorities() == first.priorities()


def test_a_replay_log_names_no_policy_mapping(trainer, tmp_path, monkeypatch):
    import rllib_toys

    monkeypatch.setattr(rllib_toys, "mapping", lambda agent, _: f"of {agent}", raising=False)
    spec = spec_for("DQN", {"policy_mapping_fn": "rllib_toys:mapping"}, env="rllib_toys:Pair")
    first = trainer(spec, tmp_path).train(2)
    second = trainer(spec, tmp_path, restore=first.save(tmp_path / "checkpoint"))
    assert second.replayed() == first.replayed() != []
    assert second.train(1).losses


def test_a_learners_thread_is_never_saved_in_the_middle_of_an_update(trainer, tmp_path):
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    trained = trainer(spec_for("APPO"), tmp_path).train(1)
    learner, saved = trained.algorithm.learner_group._learner, []
    updating, go_on = threading.Event(), threading.Event()

    def hold(*_):
        updating.set()
        go_on.wait(60)

    episodes = trained.algorithm.env_runner.sample(num_timesteps=48)
    with register_optimizer_step_pre_hook(hold):
        learner._submitted_updates = 0  # So that this one call does not wait for its result.
        feeding = {"episodes": episodes, "timesteps": {}}
        update = trained.algorithm.learner_group.update
        threading.Thread(target=update, kwargs=feeding, daemon=True).start()
        assert updating.wait(60)
        saving = threading.Thread(target=lambda: saved.append(trained.state()))
        saving.start()
        saving.join(0.5)
        assert not saved
        go_on.set()
        wait_for(lambda: saved)
    np.testing.assert_equal(saved[0]["weights"], trained.state()["weights"])


def test_every_algorithm_learns_from_the_samples_of_a_secondary(trainer, cluster, tmp_path):
    from spotrl_trainer.rollout.crashes import Crashes
    from spotrl_trainer.rollout.pool import Pool
    from spotrl_trainer.rollout.pool_sampler import PoolSampler
    from spotrl_trainer.rollout.ray_cluster import RayCluster

    cluster.start()
    pool = Pool(RayCluster("json"))  # Runners take seconds to start, so it is reused.
    samplers = []

    def on_the_pool(plan):
        pool.start_workers(plan, epoch=1)
        samplers.append(PoolSampler(pool, plan, Crashes()))
        return samplers[-1]

    for algorithm, engine in [*product(ALGORITHMS, ["rllib"]), ("PPO", "auto"), ("SAC", "auto")]:
        actions = "discrete" if algorithm == "DQN" else "continuous"
        spec = spec_for(algorithm, engine=engine, actions=actions)
        trained = trainer(spec, tmp_path, sampler=on_the_pool)

        nodes, untrained = set(), trained.state()["weights"]

        def learns_from_both(trained=trained, nodes=nodes):
            losses = trained.engine.iterate(trained)["losses"]
            nodes.update(samplers[-1].end_iteration().steps_by_node)
            return len(nodes) == 2 and losses

        wait_for(learns_from_both)
        assert nodes == {"primary", "secondary"}
        with pytest.raises(AssertionError):
            np.testing.assert_equal(trained.state()["weights"], untrained)


def test_a_warm_start_takes_weights_and_refuses_other_networks(trainer, tmp_path):
    spec = spec_for("PPO", {"observation_filter": "MeanStdFilter"})
    first = trainer(spec, tmp_path).train(1)
    saved = first.save(tmp_path / "checkpoint")
    second = trainer(spec, tmp_path).warm_start(saved)
    for part in ("weights", "acting", "filters"):
        np.testing.assert_equal(second.state()[part], first.state()[part])
    assert second.algorithm.iteration == 0
    with pytest.raises(UserError, match="the networks differ at default_policy/"):
        trainer(spec_for("PPO", spec.config, actions="multi"), tmp_path).warm_start(saved)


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


def test_callbacks_and_info_reach_the_results(trainer, tmp_path):
    spec = spec_for("PPO", {"callbacks": "rllib_toys:Counting"}, reward=2)
    trained = trainer(
        spec.model_copy(update={"record": spec.record.model_copy(update={"info": ["cost"]})}),
        tmp_path,
    )
    assert trained.train(1).algorithm.train()["env_runners"]["counted"] == 8
    assert trained.engine.evaluate(3, trained) == [{"episode_return": 12, "cost": -2}] * 3


def test_the_contract_carries_rllibs_setting_names():
    from spotrl_trainer.engines.rllib.names import by_algorithm

    assert rllib.known() == by_algorithm()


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
    sized = {"train_batch_size_per_learner": 4000, **config}
    setup = on_rllib(spec_for(algorithm, sized, env="CartPole-v1"))
    setup.vectorise(chosen_before, cores=1)
    assert (setup.config.num_envs_per_env_runner, setup.config.total_train_batch_size) == (
        envs,
        4000,
    )
    assert bool(setup.notes) == (envs == 16)


def test_a_policy_that_never_acts_is_checked_on_random_observations(trainer, tmp_path):
    spec = spec_for("PPO", env="rllib_toys:Latecomers", engine="rllib")
    card = trainer(spec, tmp_path).train(1).export(tmp_path)
    assert all(policy["steps_compared"] >= 30 for policy in card["policies"])
    assert card["notes"] == ["absent never acted, so it was checked on random observations"]
