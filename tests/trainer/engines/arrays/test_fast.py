"""The gradients that are derived by hand equal autograd's, of each algorithm's own loss."""

import math
from unittest import mock

import pytest
import torch
from support.in_process import set_up
from support.small_specs import spec_for

from spotrl_trainer.engines.arrays.fast import dense

SIZE = 32
BOX, MASKED = {"actions": "continuous"}, {"observations": "masked"}
BONUS = {"entropy_coeff": 0.1}


def layers(**more):
    return {"model_config": {"fcnet_hiddens": [8, 16], **more}}


def batch_for(algorithm, encoding):
    obs, next_obs = torch.randn(2, SIZE, *encoding.observations.space.shape)
    if encoding.observations.mask_size:
        obs[:, -3:] = next_obs[:, -3:] = torch.tensor([[1.0, 0, 1], [0, 1, 1]]).repeat(SIZE // 2, 1)
    batch = algorithm.explore(obs, 0) | {"obs": obs, "next_obs": next_obs}
    batch |= {name: 2 * torch.randn(SIZE) for name in ("advantages", "returns", "rewards")}
    batch |= {name: torch.rand(SIZE) for name in ("discounts", "weights")}
    if algorithm.on_policy:  # As if from an older policy, so that some ratios are clipped.
        batch["dist_inputs"] += 0.3 * torch.randn_like(batch["dist_inputs"])
        batch["log_prob"] = algorithm.distribution(batch["dist_inputs"]).log_prob(batch["actions"])
    return batch


def noise_like(tensor):
    """The same for a row, whether or not it is drawn together with the next observations'."""
    noise = torch.randn(SIZE, tensor.shape[1], generator=torch.Generator().manual_seed(0))
    return noise.repeat(len(tensor) // SIZE, 1)


@pytest.mark.parametrize(
    ("name", "config", "env"),
    [
        ("PPO", layers() | BONUS | {"clip_param": 0.1, "vf_clip_param": 1.5}, {}),
        ("PPO", layers(vf_share_layers=True, head_fcnet_hiddens=[4]) | BONUS, MASKED),
        ("PPO", layers(fcnet_activation="relu") | {"use_kl_loss": False}, {"actions": "multi"}),
        ("PPO", layers(log_std_clip_param=0.1) | BONUS, BOX),
        (
            "PPO",
            layers(free_log_std=True)
            | {"action_penalty": 2, "use_kl_loss": False, "vf_loss_coeff": 0.3},
            BOX,
        ),
        ("DQN", layers(), MASKED),
        ("DQN", layers() | {"dueling": False, "double_q": False, "td_error_loss_fn": "mse"}, {}),
        ("SAC", layers(fcnet_activation="relu") | {"initial_alpha": 0.5}, BOX),
        ("SAC", layers(head_fcnet_hiddens=[4]) | {"twin_q": False, "target_entropy": -0.5}, BOX),
        ("DDPG", {"reward_scale": 0.5, "clip_critic_targets": [-1, 1]}, BOX),
        ("TD3", {}, BOX),
    ],
)
@pytest.mark.parametrize(
    "onednn_from", [0, math.inf] if torch.backends.mkldnn.is_available() else [math.inf]
)
@torch.no_grad()
def test_the_fast_path_gives_the_gradient_of_the_loss(name, config, env, onednn_from, monkeypatch):
    monkeypatch.setattr(dense, "_ONEDNN_FROM", onednn_from)
    torch.manual_seed(0)
    recipe = set_up(spec_for(name, config, **env)).recipe
    fast, plain = recipe.build("cpu"), recipe.networks().prepare()
    assert type(fast) is not type(plain)
    for parameter in fast.parameters():  # Or targets would equal their networks.
        parameter.add_(0.1 * torch.randn_like(parameter))
    if config.get("action_penalty"):
        fast.policy_head.mean[-1].bias.add_(torch.tensor([1, -1]))
    plain.load_state_dict(fast.state_dict())
    batch = batch_for(plain, recipe.encoding)
    with mock.patch.object(torch, "randn_like", noise_like):
        found, expected = fast.fast_backward(batch), plain.backward(batch)
    for key, optimizer in plain.optimizers.items():
        assert optimizer.flat.grad.any()
        torch.testing.assert_close(fast.optimizers[key].flat.grad, optimizer.flat.grad)
    torch.testing.assert_close(found.get("td_error"), expected.get("td_error"))
    torch.testing.assert_close(fast.predict(batch["obs"]), plain.predict(batch["obs"]))
