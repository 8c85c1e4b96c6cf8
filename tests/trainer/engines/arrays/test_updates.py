"""Given the same weights and batches, the array engine and RLlib make the same updates."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
import tree
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from support.in_process import on_rllib, set_up
from support.small_specs import spec_for

from spotrl_trainer.engines.weights import from_rllib

pytestmark = pytest.mark.slow

SIZE = 16
POLICY = "default_policy"
BOX, MASKED = {"actions": "continuous"}, {"observations": "masked"}
TINY_CNN = {"conv_filters": [[4, 8, 8]]}


def layers(**more):
    return {"model_config": {"fcnet_hiddens": [8, 8], **more}}


class Pair:
    def __init__(self, algorithm, config, env):
        torch.manual_seed(0)
        spec = spec_for(algorithm, config, **env)
        recipe, self.config = set_up(spec).recipe, on_rllib(spec).config
        self.encoding = recipe.encoding
        spaces = {POLICY: (self.encoding.observations.space, self.encoding.actions.space)}
        self.theirs = self.config.build_learner(spaces=spaces)
        self.first = from_rllib(copy.deepcopy(self.theirs.module[POLICY].get_state()))
        self.ours = recipe.build("cpu", like=self.first)
        self.ours.set_weights(self.first)

    def observations(self, count):
        drawn = torch.randn(count, *self.encoding.observations.space.shape)
        if self.encoding.observations.mask_size:
            drawn[:, -3:] = torch.tensor([[1.0, 0, 1], [0, 1, 1]]).repeat(count // 2, 1)
        return drawn

    def update(self, ours, theirs, steps):
        """Holds the losses and the weights against each other. Returns both sides' reports."""
        batch = MultiAgentBatch(
            {POLICY: SampleBatch({k: v.clone() for k, v in theirs.items()})}, SIZE
        )
        torch.manual_seed(steps)
        reported = self.theirs.update(batch, timesteps={"num_env_steps_sampled_lifetime": steps})
        reported = {name: value.peek() for name, value in reported[POLICY].items()}
        torch.manual_seed(steps)
        with torch.no_grad():
            found = self.ours.update(ours, steps, report=True)
        if self.ours.on_policy:
            self.ours.adapt_kl_coeff(found["mean_kl_loss"])
        self.ours.schedule(steps)
        expected = {name: float(value) for name, value in reported.items() if name.endswith("loss")}
        losses = {name: float(value) for name, value in found.items() if name.endswith("loss")}
        for ours, theirs in (("entropy", "entropy"), ("explained_variance", "vf_explained_var")):
            if theirs in reported:
                assert found[ours] == pytest.approx(reported[theirs], abs=1e-3)
        assert losses == pytest.approx(expected, rel=1e-3, abs=1e-5)
        weights = self.ours.get_weights()
        expected = from_rllib(self.theirs.module[POLICY].get_state())
        tree.map_structure(
            partial(np.testing.assert_allclose, atol=2e-5, rtol=0), weights, expected
        )
        return found, reported

    def assert_all_have_moved(self):
        assert not any(
            tree.flatten(tree.map_structure(np.array_equal, self.ours.get_weights(), self.first))
        )


@pytest.mark.parametrize(
    ("config", "env"),
    [
        (layers() | {"entropy_coeff": [[0, 0.1], [300, 0]], "lr": [[0, 0.01], [300, 0.002]]}, {}),
        (layers(vf_share_layers=True) | {"grad_clip": 0.1, "entropy_coeff": 0.1}, MASKED),
        (layers(fcnet_activation="relu") | {"entropy_coeff": 0.1}, {"actions": "multi"}),
        (layers(log_std_clip_param=0.2) | {"entropy_coeff": 0.1, "kl_target": 1e-4}, BOX),
        (layers(free_log_std=True) | {"use_kl_loss": False, "vf_loss_coeff": 0.3}, BOX),
        (layers(fcnet_activation="swish", head_fcnet_hiddens=[4], vf_share_layers=True), BOX),
        (layers(**TINY_CNN), {"observations": "image"}),
    ],
    ids=["schedules", "masked", "multi", "gaussian", "free deviation", "autograd", "images"],
)
def test_ppo(config, env):
    usual = {"lr": 0.01, "clip_param": 0.2, "vf_clip_param": 1.5}
    pair = Pair("PPO", usual | config, env)
    for steps in (100, 200, 300):
        observations = pair.observations(SIZE)
        with torch.no_grad():
            explored = pair.ours.explore(observations, 0)
            outputs = explored["dist_inputs"] + 0.3 * torch.randn_like(explored["dist_inputs"])
        old = pair.theirs.module[POLICY].get_exploration_action_dist_cls().from_logits(outputs)
        actions = explored["actions"].reshape(SIZE, *pair.encoding.actions.space.shape)
        advantages, targets, log_prob = torch.randn(SIZE), torch.randn(SIZE), old.logp(actions)
        ours = explored | {"obs": observations, "dist_inputs": outputs, "log_prob": log_prob}
        theirs = {"obs": observations, "actions": actions, "action_dist_inputs": outputs}
        pair.update(
            ours | {"advantages": advantages, "returns": targets},
            theirs | {"action_logp": log_prob, "advantages": advantages, "value_targets": targets},
            steps,
        )
    pair.assert_all_have_moved()


RATES = {"actor_lr": 0.01, "critic_lr": 0.02}
FUSED = layers(fusionnet_hiddens=[8], fcnet_activation="relu") | RATES | {"alpha_lr": 0.05}
SMALL = RATES | {"actor_hiddens": [8, 8], "critic_hiddens": [8, 8]}


@pytest.mark.parametrize(
    ("algorithm", "config", "env"),
    [
        ("DQN", layers() | {"lr": 0.01, "target_network_update_freq": 200, "tau": 0.5}, {}),
        ("DQN", layers() | {"lr": 0.01, "target_network_update_freq": 0, "grad_clip": 0.1}, MASKED),
        (
            "DQN",
            layers(**TINY_CNN) | {"lr": 0.001, "target_network_update_freq": 200},
            {"observations": "image"},
        ),
        (
            "DQN",
            layers()
            | {
                "lr": 0.01,
                "target_network_update_freq": 0,
                "dueling": False,
                "double_q": False,
                "td_error_loss_fn": "mse",
            },
            {},
        ),
        ("SAC", FUSED | {"tau": 0.3, "initial_alpha": 0.5}, BOX),
        ("SAC", FUSED | {"twin_q": False, "target_entropy": -0.5, "grad_clip": 0.1}, BOX),
        ("DDPG", SMALL | {"reward_scale": 0.5, "clip_critic_targets": [-1, 1]}, BOX),
        ("TD3", SMALL | {"tau": 0.3, "grad_clip": 0.1}, BOX),
    ],
)
def test_the_algorithms_that_replay(algorithm, config, env):
    pair = Pair(algorithm, config, env)
    for steps in (100, 200, 300):
        observations = pair.observations(2 * SIZE)
        with torch.no_grad():
            actions = pair.ours.explore(observations[:SIZE], 0)["actions"]
        lengths, terminated = torch.randint(1, 4, (SIZE,)), torch.rand(SIZE) < 0.3
        both = {"rewards": 2 * torch.randn(SIZE), "weights": torch.rand(SIZE)}
        ours = {"obs": observations[:SIZE], "next_obs": observations[SIZE:], "actions": actions}
        theirs = {"obs": observations[:SIZE], "new_obs": observations[SIZE:], "n_step": lengths}
        theirs["actions"] = actions.reshape(SIZE, *pair.encoding.actions.space.shape)
        found, reported = pair.update(
            ours | both | {"discounts": pair.config.gamma**lengths * ~terminated},
            theirs | both | {"terminateds": terminated},
            steps,
        )
        if algorithm in ("DQN", "SAC"):
            errors = np.ravel(reported["td_error"])
            np.testing.assert_allclose(found["td_error"].abs(), errors, atol=1e-4)
    pair.assert_all_have_moved()
