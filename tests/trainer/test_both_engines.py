"""What must hold whichever engine trains."""

from dataclasses import is_dataclass

import numpy as np
import pytest
import torch
import tree
from ray.rllib.core.learner.learner import Learner
from support.in_process import copied
from support.small_specs import spec_for

from spotrl_contract.spec.schema.model import ALGORITHMS
from spotrl_contract.spec.schema.sections import Evaluation
from spotrl_trainer.errors import MisfitError

pytestmark = pytest.mark.slow

FALLING = [[0, 0.01], [2000, 0.001]]
ON_POLICY = {"lr": FALLING, "entropy_coeff": [[0, 0.5], [2000, 0]]}
ACTOR_CRITIC = {"actor_lr": FALLING, "critic_lr": FALLING}
SCHEDULED = {
    "PPO": ON_POLICY | {"kl_target": 1e-6},
    "APPO": ON_POLICY | {"use_kl_loss": True, "target_network_update_freq": 0.5, "tau": 0.5},
    "IMPALA": ON_POLICY,
    "DQN": {"lr": FALLING, "epsilon": [[0, 1], [200, 0]], "target_network_update_freq": 45},
    "SAC": ACTOR_CRITIC
    | {"model_config": {"fcnet_hiddens": [8], "fusionnet_hiddens": [8]}}
    | {"alpha_lr": FALLING, "target_network_update_freq": 7},
    "DDPG": ACTOR_CRITIC,
    "TD3": ACTOR_CRITIC | {"policy_delay": 4},
}
STREAMING = ("APPO", "IMPALA")


class Repeating:
    """Gives the fragments that another engine has been given."""

    def __init__(self, fragments):
        self.fragments, self.policies = iter(fragments), []

    def sample(self, policy, *_, **__):
        plain = {k: vars(v) if is_dataclass(v) else v for k, v in policy.items()}
        self.policies.append(copied(plain))
        return [copied(next(self.fragments))]


def go_on(trained, fragments):
    """An iteration on these fragments and a fixed seed. Returns the policies that it sent out."""
    given = Repeating(fragments)
    trained.sampler.sample = given.sample
    torch.manual_seed(0)
    np.random.seed(0)
    if trained.algorithm is None:
        vars(getattr(trained.engine.loop, "buffer", given))["_random"] = np.random.default_rng(0)
    elif (buffer := trained.algorithm.local_replay_buffer) is not None:
        buffer.rng = np.random.default_rng(0)
    trained.train(1)
    return given.policies


def update_directly(trained, fragments):
    """A learner's own thread takes its batches in no fixed order, so it is passed by."""
    algorithm = trained.algorithm
    counts = {
        "num_env_steps_sampled_lifetime": ("env_runners",),
        "num_env_steps_trained_lifetime": ("learners", "__all_modules__"),
    }
    steps = {name: algorithm.metrics.peek((*at, name), default=0) for name, at in counts.items()}
    for fragment in fragments[:3]:
        chunks = copied(fragment.data.chunks)
        Learner.update(algorithm.learner_group._learner, episodes=chunks, timesteps=steps)
    return []


@pytest.mark.parametrize(
    ("algorithm", "engine"),
    [(a, e) for a in ALGORITHMS for e in ("auto", "rllib") if (a in STREAMING) <= (e == "rllib")],
)
def test_a_resume_changes_nothing_in_the_next_updates(trainer, tmp_path, algorithm, engine):
    config = SCHEDULED[algorithm] | {
        "observation_filter": "MeanStdFilter",
        "normalize_rewards": True,
    }
    actions = "discrete" if algorithm == "DQN" else "continuous"
    spec = spec_for(algorithm, config, engine=engine, actions=actions)
    first = trainer(spec, tmp_path).train(2)
    saved = first.save(tmp_path / "checkpoint")
    before, other = first.state(), trainer(spec, tmp_path, restore=saved)
    fragments = other.train(1).sampler.fragments
    second = trainer(spec, tmp_path, restore=saved)
    proceed = update_directly if algorithm in STREAMING else go_on
    found = [(proceed(engine, fragments), engine.state()) for engine in (first, second)]
    assert_close(*((sent, state["weights"], state["adapted"]) for sent, state in found))
    with pytest.raises(AssertionError):
        assert_close(first.state()["weights"], before["weights"])


@pytest.mark.parametrize("engine", ["auto", "rllib"])
@pytest.mark.parametrize(
    ("algorithm", "changes", "frozen"),
    [
        ("PPO", {"lr": [[0, 0.1], [90, 0.0]], "kl_coeff": 64}, "policy_head"),
        (
            "DQN",
            {"lr": [[0, 0.1], [50, 0.0]], "replay_buffer_config": {"capacity": 500}},
            "q_network",
        ),
        ("SAC", {"actor_lr": [[0, 0.1], [50, 0.0]], "initial_alpha": 64}, "actor"),
        ("TD3", {"actor_lr": [[0, 0.1], [50, 0.0]]}, "actor"),
    ],
)
def test_a_changed_setting_overrules_the_checkpoint(
    trainer, tmp_path, engine, algorithm, changes, frozen
):
    """The new rate is zero by now, so the very first update leaves those weights as they are."""
    options = {"engine": engine, "actions": "discrete" if algorithm == "DQN" else "continuous"}
    first = trainer(spec_for(algorithm, **options), tmp_path).train(2)
    saved, changed = first.save(tmp_path / "checkpoint"), {f"config.{name}" for name in changes}
    second = trainer(spec_for(algorithm, changes, **options), tmp_path, saved, changed=changed)
    untrained = trainer(spec_for(algorithm, changes, **options), tmp_path)
    anew = {"kl_coeff", "log_alpha", "curr_kl_coeffs_per_module", "curr_log_alpha"}
    states = [engine.state() for engine in (first, second, untrained)]
    old, new, fresh = (
        str([v for k, v in state["adapted"].items() if k in anew]) for state in states
    )
    assert new == fresh
    assert (new != old) == (64 in changes.values())
    before, after = (
        engine.state()["weights"]["default_policy"] for engine in (first, second.train(1))
    )
    assert second.losses
    assert_close(before[frozen], after[frozen])


@pytest.mark.parametrize("engine", ["auto", "rllib"])
def test_changes_that_the_checkpoint_cannot_take_are_refused(trainer, tmp_path, engine):
    saved = trainer(spec_for("PPO", engine=engine), tmp_path).train(1).save(tmp_path / "saved")
    wider = spec_for("PPO", {"model_config": {"fcnet_hiddens": [9]}}, engine=engine)
    with pytest.raises(MisfitError, match="the networks differ"):
        trainer(wider, tmp_path, saved, changed={"hyperparameters.width"})
    if engine == "auto":
        whole = spec_for("PPO", {"batch_mode": "complete_episodes"})
        with pytest.raises(MisfitError, match=r"cannot honour config\.batch_mode"):
            trainer(whole, tmp_path, saved, changed={"config.batch_mode"})


def assert_close(ours, theirs):
    """Not to the last bit, since RLlib saves a learning rate in single precision."""
    for (path, one), other in zip(tree.flatten_with_path(ours), tree.flatten(theirs), strict=True):
        if one is not None or other is not None:
            np.testing.assert_allclose(one, other, rtol=1e-6, atol=1e-7, err_msg=str(path))


@pytest.mark.parametrize("engine", ["auto", "rllib"])
@pytest.mark.parametrize(
    ("config", "reward"),
    [
        ({}, 3),
        ({"clip_rewards": True}, 1),
        ({"clip_rewards": 0.25}, 0.25),
        # An episode's discounted sums are 3, 6 and so on to 18.
        ({"normalize_rewards": True, "gamma": 1}, 3 / np.std(np.arange(1, 7) * 3)),
    ],
)
def test_rewards_are_changed_for_learning_and_not_for_reporting(
    trainer, tmp_path, engine, config, reward
):
    trained = trainer(spec_for("DQN", config, "toys:Echo", engine), tmp_path).train(4)
    assert bool(trained.algorithm) == (engine == "rllib")
    assert trained.drawn(6)[1] == pytest.approx([reward] * 6, rel=0.03)
    assert {
        r["episode_return"] for fragment in trained.sampler.fragments for r in fragment.results
    } == {18}


@pytest.mark.parametrize("engine", ["auto", "rllib"])
def test_an_evaluations_seed_decides_its_episodes(trainer, tmp_path, engine):
    def played(**evaluation):
        own = {"seed": 1, "evaluation": Evaluation(**evaluation)}
        made = trainer(
            spec_for("PPO", env="Pendulum-v1", engine=engine).model_copy(update=own), tmp_path
        )
        return made.engine.evaluate(2, made)

    assert played() == played(seed=1_000_000) != played(seed=5)
