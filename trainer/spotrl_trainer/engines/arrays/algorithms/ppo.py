"""PPO (Schulman et al., 2017), with both the clipped surrogate and the adaptive KL penalty.

Runners call `explore` at each step, and `postprocess` for a rollout's advantages and returns. The
learner calls `train_on`, which minimises `loss`. Settings have RLlib's names, like `clip_param`.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from spotrl_contract.spec.settings.algorithms import PPOSettings
from spotrl_trainer.engines.arrays import networks, value_normalization
from spotrl_trainer.engines.arrays.algorithms.base import Algorithm, Batch, regression_loss
from spotrl_trainer.engines.arrays.buffers.rollout import Array, Rollout, flattened, preprocess_obs
from spotrl_trainer.engines.arrays.distributions import Categorical, DiagGaussian
from spotrl_trainer.engines.arrays.optim import Adam, scheduled
from spotrl_trainer.engines.inference import Inference
from spotrl_trainer.engines.weights import Weights
from spotrl_trainer.envs.spaces.encoding import Encoding

MASKED_LOGIT = -1e9  # Finite, because entropy and KL would be NaN with infinite logits.
_LABEL_SMOOTHING = 0.1
_MOST_CRITIC_INPUTS = 2**22  # Numbers in one forward pass, which bounds its memory.


class PPO(Algorithm[PPOSettings]):
    on_policy = True
    acting_networks: ClassVar[tuple[str, ...]] = "encoder", "policy_head"

    def __init__(self, settings: PPOSettings, encoding: Encoding, like: Weights | None) -> None:
        super().__init__(settings, encoding, like)
        network, space = settings.network, encoding.actions.space
        self.nvec = _nvec(space)
        self.is_discrete = bool(self.nvec)
        self.encoder = networks.encoder(encoding.observations, network)
        self.value_encoder = (
            None if network.vf_share_layers else networks.encoder(encoding.observations, network)
        )
        features = self.build_memory(self.encoder.features)

        def head(outputs: int) -> nn.Sequential:
            return networks.head(features, outputs, network, network.head_fcnet_use_layernorm)

        self.policy_head: nn.Sequential | networks.FreeLogStd
        if network.free_log_std:
            self.policy_head = networks.FreeLogStd(head(space.shape[0]), space.shape[0])
            self.policy_head.log_std.data.fill_(settings.log_std_init)
        else:
            self.policy_head = head(sum(self.nvec) if self.is_discrete else 2 * space.shape[0])
        self.value_head = head(1)
        for module in (self.policy_head, self.value_head):
            for parameter in list(module.parameters())[-2:]:  # The last layer's weight and bias.
                parameter.data.mul_(settings.policy_init_gain)
        is_scaled = settings.normalize_actions and not self.is_discrete and space.is_bounded()
        self.action_penalty = settings.action_penalty if is_scaled else 0
        self.scalars = {"kl_coeff": settings.kl_coeff}
        self.entropy_coeff = scheduled(settings.entropy_coeff, 0)
        self.gae_lambda = settings.lambda_

    def build_memory(self, features: int) -> int:
        """`RecurrentPPO` adds its LSTMs here. Returns the size of the heads' input."""
        return features

    def prepare(self) -> Self:
        adam = Adam(self.parameters(), self.settings.lr, self.settings.grad_clip)
        self.optimizers = {"all": adam}
        self.runner_weights = adam.flat  # The critic too: runners compute the advantages.
        return self

    def train_on(self, batch: Batch, steps: int, after_update: Callable[[], None]) -> Batch:
        """All epochs of minibatch updates on one batch. Returns the last update's stats.

        Each `update` takes one Adam step on `loss`. `after_update` may raise, to end training.
        """
        with self.normalized_values(batch):
            advantages = batch["advantages"]
            std = advantages.std(correction=0).clamp(min=1e-4)
            batch["advantages"] = (advantages - advantages.mean()) / std

            minibatches = self.minibatch_indices(batch)
            for number, indices in enumerate(minibatches, 1):
                is_last = number == len(minibatches)
                stats = self.update(self.minibatch(batch, indices), steps, report=is_last)
                after_update()
        self.adapt_kl_coeff(stats["mean_kl_loss"])
        return stats

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        """Of a minibatch. Its "log_prob" and "dist_inputs" are the old policy's."""
        settings, obs, advantages = self.settings, preprocess_obs(batch["obs"]), batch["advantages"]
        latent_pi, latent_vf = self.extract_features(obs, batch)
        distribution = self.distribution(self.dist_inputs(obs, self.policy_head(latent_pi)))
        values = self.value_head(latent_vf)[:, 0]

        # The clipped surrogate.
        ratio = (distribution.log_prob(batch["actions"]) - batch["log_prob"]).exp()
        clipped_ratio = ratio.clamp(1 - settings.clip_param, 1 + settings.clip_param)
        policy_loss = -torch.minimum(advantages * ratio, advantages * clipped_ratio).mean()

        # As in RLlib, what is clipped is the squared error, not the change in the value.
        value_errors = values - batch["returns"]
        value_loss = value_errors.square().clamp(max=settings.vf_clip_param).mean()

        kl = values.new_zeros(())
        if settings.use_kl_loss:
            kl = self.distribution(batch["dist_inputs"]).kl(distribution).mean()
        entropy = distribution.entropy().mean()

        loss = (
            policy_loss
            + settings.vf_loss_coeff * value_loss
            + self.scalars["kl_coeff"] * kl
            - self.entropy_coeff * entropy
        )
        if self.action_penalty:  # A mean beyond the bounds has all its noise clipped away.
            excess = (distribution.mean.abs() - 1).relu()
            loss += self.action_penalty * excess.square().sum(1).mean()
        explained_variance = 1 - value_errors.var() / (batch["returns"].var() + 1e-6)
        return loss, {
            "policy_loss": policy_loss,
            "vf_loss": value_loss,
            "mean_kl_loss": kl,
            "entropy": entropy,
            "explained_variance": explained_variance.clamp(min=-1),
        }

    def adapt_kl_coeff(self, kl: Tensor) -> None:
        if kl > 2 * self.settings.kl_target:
            self.scalars["kl_coeff"] *= 1.5
        elif kl < 0.5 * self.settings.kl_target:
            self.scalars["kl_coeff"] *= 0.5

    def minibatch_indices(self, batch: Batch) -> Sequence[Tensor]:
        return shuffled_epochs(
            len(batch["obs"]), self.settings.num_epochs, self.settings.minibatch_size
        )

    def minibatch(self, batch: Batch, indices: Tensor) -> Batch:
        indices = indices.to(batch["obs"].device)
        return {name: column.index_select(0, indices) for name, column in batch.items()}

    def normalized_values(self, batch: Batch) -> AbstractContextManager[None]:
        """With `normalize_values`, a block in which returns and the critic are standardised."""
        if not self.settings.normalize_values:
            return nullcontext()
        last_layer: Any = self.value_head[-1]
        value_normalization.center(last_layer, batch)
        return value_normalization.standardized(last_layer, batch)

    def step(self, steps: float) -> None:
        # While noise is held, log_std is frozen, or a cost on actions would soon end exploration.
        holds_noise = steps < self.settings.held_noise_steps
        if holds_noise and isinstance(self.policy_head, networks.FreeLogStd):
            assert self.policy_head.log_std.grad is not None
            self.policy_head.log_std.grad.zero_()
        super().step(steps)

    def schedule(self, steps: int, share_done: float = 0) -> None:
        super().schedule(steps, share_done)
        first, last = self.settings.lambda_, self.settings.final_lambda
        self.gae_lambda = first if last is None else first + (last - first) * share_done
        self.entropy_coeff = scheduled(self.settings.entropy_coeff, steps)

    def imitation_loss(self, obs: Tensor, actions: Tensor) -> Tensor:
        distribution = self.distribution(self.dist_inputs(obs, self.policy_head(self.encoder(obs))))
        if not self.is_discrete:
            return regression_loss(distribution.mean, actions)
        # Label smoothing leaves the policy something to explore with.
        uniform = distribution.mean_log_prob(above=MASKED_LOGIT / 2)
        return -torch.mean(distribution.log_prob(actions) + _LABEL_SMOOTHING * uniform)

    def explore(self, obs: Tensor, steps: int) -> Batch:
        return self.sample_actions(self.dist_inputs(obs, self.actor(obs)), steps)

    def sample_actions(self, dist_inputs: Tensor, steps: int) -> Batch:
        distribution = self.distribution(dist_inputs)
        actions = distribution.sample(self.held_noise(distribution.noise(), steps))
        return {"actions": actions, "dist_inputs": dist_inputs}

    def predict(self, obs: Tensor) -> Any:
        return self.distribution(self.dist_inputs(obs, self.actor(obs))).mode()

    def infer(self, obs: Tensor, *states: Tensor) -> Inference:
        return Inference(dist_inputs=self.masked(obs, self.actor(obs), MASKED_LOGIT))

    def postprocess(self, rollout: Rollout) -> dict[str, Array]:
        """Computes returns and advantages. The columns are those of `loss`, a row for each step."""
        values, final_values = self.predict_values(rollout)
        gamma, gae_lambda = self.settings.gamma, self.gae_lambda
        if self.settings.normalize_values:
            rollout, final_values = value_normalization.without_fixed_ends(
                rollout, values, final_values
            )
        advantages = gae(rollout, values, final_values, gamma, gae_lambda)
        assert rollout.dist_inputs is not None
        actions, dist_inputs = flattened(rollout.actions), flattened(rollout.dist_inputs)
        distribution = self.distribution(torch.from_numpy(dist_inputs))
        columns = {
            "obs": flattened(rollout.obs),
            "actions": actions,
            "dist_inputs": dist_inputs,
            "log_prob": distribution.log_prob(torch.from_numpy(actions)).numpy(),
            "advantages": flattened(advantages),
            "returns": flattened(advantages + values),
        }
        if self.settings.normalize_values:  # How far each advantage rises if all values fall by 1.
            no_rewards = replace(rollout, rewards=np.zeros_like(values))
            minus_one = np.full_like(values, -1), np.full_like(final_values, -1)
            columns["offset_weights"] = flattened(gae(no_rewards, *minus_one, gamma, gae_lambda))
        kept = rollout.not_skipped
        return {name: column[kept] for name, column in columns.items()}

    def predict_values(self, rollout: Rollout) -> tuple[Array, Array]:
        """Of `rollout.obs`, and of `rollout.final_obs`."""

        def values(obs: Array) -> Array:
            parts = torch.from_numpy(obs).split(max(_MOST_CRITIC_INPUTS // obs[0].size, 1))
            return torch.cat([self.critic(preprocess_obs(part)) for part in parts])[:, 0].numpy()

        of_steps = values(flattened(rollout.obs))
        return of_steps.reshape(rollout.rewards.shape), values(rollout.final_obs)

    def extract_features(self, obs: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """For the policy head, and for the value head."""
        features = self.encoder(obs)
        return features, features if self.value_encoder is None else self.value_encoder(obs)

    def actor(self, obs: Tensor) -> Any:
        return self.policy_head(self.encoder(obs))

    def critic(self, obs: Tensor) -> Any:
        encoder = self.encoder if self.value_encoder is None else self.value_encoder
        return self.value_head(encoder(obs))

    def dist_inputs(self, obs: Tensor, head_output: Tensor) -> Tensor:
        """Masked logits, or a Gaussian's mean and clipped log_std."""
        if self.is_discrete:
            return self.masked(obs, head_output, MASKED_LOGIT)
        (mean, log_std), bound = head_output.chunk(2, 1), self.settings.network.log_std_clip_param
        return torch.cat([mean, log_std.clamp(-bound, bound)], 1)

    def distribution(self, dist_inputs: Tensor) -> Any:
        if self.is_discrete:
            return Categorical(dist_inputs, self.nvec)
        return DiagGaussian(dist_inputs)


def gae(
    rollout: Rollout, values: Array, final_values: Array, gamma: float, lambda_: float
) -> Array:
    """Generalised advantage estimation (Schulman et al., 2016), as [environments, times].

    Bootstraps on truncation and at the rollout's end, but not on termination.
    """
    last, next_values = rollout.last, np.roll(values, -1, 1)
    next_values[last] = final_values
    bootstrap = np.float32(gamma) * next_values * ~rollout.terminated
    advantages: Array = rollout.rewards + bootstrap - values  # So far, the TD errors.
    decay = np.float32(gamma * lambda_) * ~last
    for time in reversed(range(advantages.shape[1] - 1)):
        advantages[:, time] += decay[:, time] * advantages[:, time + 1]
    return advantages


def shuffled_epochs(count: int, epochs: int, size: int | None) -> Sequence[Tensor]:
    """Each minibatch's indices. As in RLlib, all are full: one may span the end of an epoch."""
    size = min(size or count, count)
    order = torch.cat([torch.randperm(count) for _ in range(epochs + 1)])
    return torch.split(order[: math.ceil(epochs * count / size) * size], size)


def _nvec(space: Any) -> list[int]:
    """As `MultiDiscrete.nvec`. It is empty for continuous actions."""
    if isinstance(space, spaces.Box):
        return []
    return [int(space.n)] if isinstance(space, spaces.Discrete) else list(map(int, space.nvec))
