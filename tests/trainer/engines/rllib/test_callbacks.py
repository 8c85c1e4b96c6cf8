"""Curricula, callbacks' numbers, and the return of each policy."""

import pytest
from support.in_process import DirectSampler, on_rllib
from support.small_specs import spec_for

import spotrl
from spotrl_contract.spec.schema.model import ALGORITHMS
from spotrl_trainer.errors import UserError

pytestmark = pytest.mark.slow


def last_result(trained):
    return trained.train(1).sampler.fragments[-1].results[-1]


@pytest.mark.parametrize(
    ("callbacks", "env", "measure"),
    [
        ("rllib_toys:Harder", "toys:Levels", "episode_return"),
        (["rllib_toys:Counting", "rllib_toys:Adding"], "toys:Levels", "episode_return"),
        ("rllib_toys:Harder", "rllib_toys:LevelledPair", "policy_return.left"),
    ],
)
def test_a_curriculum_reaches_every_runner_and_survives_a_resume(
    trainer, tmp_path, callbacks, env, measure
):
    spec = spec_for("PPO", {"callbacks": callbacks}, env)
    first = trainer(spec, tmp_path)
    assert [last_result(first)[measure] for _ in range(2)] == [0, 6]
    first.sampler.worker = DirectSampler(first.setup.plan()).worker  # As if it had restarted.
    assert last_result(first)[measure] == 12
    second = trainer(spec, tmp_path, restore=first.save(tmp_path / "checkpoint"))
    assert [last_result(second)[measure] for _ in range(2)] == [18, 24]


def test_a_long_curriculum_stays_small_and_in_order():
    from types import SimpleNamespace

    from spotrl_trainer.engines.rllib import curriculum

    group = SimpleNamespace(foreach_env_runner=lambda func: [])
    idle = SimpleNamespace(num_env_steps_sampled_lifetime=0)
    noted = curriculum.Curriculum(SimpleNamespace(env_runner=idle, env_runner_group=group))
    for level in range(1000):
        group.foreach_env_runner(lambda runner, level=level: runner.update(level=level))
        group.foreach_env_runner(lambda runner: runner.update(count=runner["count"] + 1))
    assert curriculum.repeat(noted.calls, late := {"count": 0}, after=0) == 2000
    assert late == {"level": 999, "count": 1000}
    assert sum(len(call) for calls in noted.calls.values() for call in calls) < 130 * 1024


def test_a_callback_sees_the_reported_return_and_its_own_numbers_are_reported(trainer, tmp_path):
    trained = trainer(spec_for("PPO", {"callbacks": "rllib_toys:Harder"}, "toys:Levels"), tmp_path)
    trained.recent = lambda results: [{"episode_return": 90}, *results]
    assert trained.train(1).measures["custom"] == {"mine/score": 7, "seen": 10}
    assert trained.measures["learner"].keys() == {"entropy", "explained_variance"}


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [*((algorithm, "toys:Guess") for algorithm in ALGORITHMS), ("DQN", "rllib_toys:Pair")],
)
def test_none_of_rllibs_own_numbers_is_taken_for_the_users(trainer, tmp_path, algorithm, env):
    actions = {"actions": "continuous"} if algorithm in ("DDPG", "TD3") else {}
    trained = trainer(spec_for(algorithm, env=env, engine="rllib", **actions), tmp_path)
    assert trained.train(2).measures["custom"] == {}


def test_each_policy_has_a_filter_and_a_return_of_its_own(trainer, tmp_path):
    config = {"observation_filter": "MeanStdFilter", "normalize_rewards": True}
    spec = spec_for("PPO", config, "rllib_toys:Pair", engine="rllib")
    saved = trainer(spec, tmp_path).train(1).save(tmp_path / "checkpoint")
    resumed = trainer(spec, tmp_path, restore=saved)
    result = last_result(resumed)
    both = result["policy_return.left"] + result["policy_return.right"]
    assert result["episode_return"] == pytest.approx(both)
    known = {p: f["known"] for p, f in resumed.state()["filters"]["NormalizeEach"].items()}
    assert (known["left"]["mean"].shape, known["right"]["mean"].shape) == ((3,), (5,))
    assert 96 < known["left"]["count"] <= 96 + 16 + 2  # Each step's, and each episode's first.
    assert known["left"]["mean"] == pytest.approx([50] * 3, abs=25)
    card = resumed.export(tmp_path)
    assert sum(p["episode_return"] for p in card["policies"]) == pytest.approx(
        card["episode_return"]
    )


@pytest.mark.parametrize(
    "change",
    [
        {"stop.policy_return": {"up": 1}},
        {"checkpoint.best_by": "-policy_return.up"},
        {"config.policies_to_train": ["up"]},
    ],
)
def test_a_policy_that_there_is_not_is_named(change):
    spec = spotrl.validate(spec_for("PPO", env="rllib_toys:Pair").model_dump(), change)
    with pytest.raises(UserError, match="there is no policy up; there are left, right"):
        on_rllib(spec)


def test_a_hook_that_is_never_called_is_named():
    spec = spec_for("PPO", {"callbacks": ["rllib_toys:Harder", "rllib_toys:Waiting"]})
    assert on_rllib(spec).notes == [
        "config.callbacks: Waiting.on_evaluate_end is never called here"
    ]
