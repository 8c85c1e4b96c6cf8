"""PPO (Schulman et al., 2017), with both the clipped surrogate and the adaptive KL penalty."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from spotrl_contract.spec.settings.algorithms import PPOSettings
from spotrl_trainer.engines.arrays import networks, value_normalization
from spotrl_trainer.engines.arrays.algorithms.base import Algorithm, Batch, regression_loss
from spotrl_trainer.engines.arrays.buffers.rollout import Array, Rollout, as_inputs, rows
from spotrl_trainer.engines.arrays.distributions import Categorical, DiagGaussian
from spotrl_trainer.engines.arrays.optim import Adam, scheduled
from spotrl_trainer.engines.inference import Inference
from spotrl_trainer.engines.weights import Weights
from spotrl_trainer.envs.spaces.encoding import Encoding

MASKED_LOGIT = -1e9  # Finite, because entropy and KL would be NaN with infinite logits.
_SMOOTHING = 0.1
_VALUES_AT_ONCE = 2**22  # Of observations, in one pass of the critic.


class PPO(Algorithm[PPOSettings]):
    on_policy = True
    acting_networks: ClassVar[tuple[str, ...]] = "encoder", "policy_head"

    def __init__(self, settings: PPOSettings, encoding: Encoding, like: Weights | None) -> None:
        super().__init__(settings, encoding, like)
        network, space = settings.network, encoding.actions.space
        self.choices = _choices(space)
        self.encoder = networks.encoder(encoding.observations, network)
        self.value_encoder = (
            None if network.vf_share_layers else networks.encoder(encoding.observations, network)
        )

        features = self.add_memory(self.encoder.features)

        def head(outputs: int) -> nn.Sequential:
            layer_norm = network.head_fcnet_use_layernorm
            return networks.head(features, outputs, network, layer_norm)

        self.policy_head: nn.Sequential | networks.FreeLogStd
        if network.free_log_std:
            self.policy_head = networks.FreeLogStd(head(space.shape[0]), space.shape[0])
            self.policy_head.log_std.data.fill_(settings.log_std_init)
        else:
            self.policy_head = head(sum(self.choices) or 2 * space.shape[0])
        self.value_head = head(1)
        for own in (self.policy_head, self.value_head):
            for parameter in list(own.parameters())[-2:]:
                parameter.data.mul_(settings.policy_init_gain)
        is_scaled = settings.normalize_actions and not self.choices and space.is_bounded()
        self.action_penalty = settings.action_penalty if is_scaled else 0
        self.scalars = {"kl_coeff": settings.kl_coeff}
        self.entropy_coeff = scheduled(settings.entropy_coeff, 0)
        self.lambda_ = settings.lambda_

    def add_memory(self, features: int) -> int:
        """Returns the size of what the heads are given."""
        return features

    def prepare(self) -> Self:
        adam = Adam(self.parameters(), self.settings.lr, self.settings.grad_clip)
        self.optimizers = {"all": adam}
        self.runner_weights = adam.flat  # The critic too: runners compute the advantages.
        return self

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        settings, obs, advantages = self.settings, as_inputs(batch["obs"]), batch["advantages"]
        features, value_features = self.features(obs, batch)
        policy = self.distribution(self.dist_inputs(obs, self.policy_head(features)))
        values = self.value_head(value_features)[:, 0]

        ratio = (policy.log_prob(batch["actions"]) - batch["log_prob"]).exp()
        clipped = ratio.clamp(1 - settings.clip_param, 1 + settings.clip_param)
        policy_loss = -torch.minimum(advantages * ratio, advantages * clipped).mean()
        value_errors = values - batch["returns"]
        value_loss = value_errors.square().clamp(max=settings.vf_clip_param).mean()
        kl = self.distribution(batch["dist_inputs"]).kl(policy).mean() * settings.use_kl_loss
        entropy = policy.entropy().mean()

        loss = (
            policy_loss
            + settings.vf_loss_coeff * value_loss
            + self.scalars["kl_coeff"] * kl
            - self.entropy_coeff * entropy
        )
        if self.action_penalty:  # Beyond a bound all noise is clipped away, and exploration ends.
            loss += self.action_penalty * (policy.mean.abs() - 1).relu().square().sum(1).mean()
        explained = 1 - value_errors.var() / (batch["returns"].var() + 1e-6)
        return loss, {
            "policy_loss": policy_loss,
            "vf_loss": value_loss,
            "mean_kl_loss": kl,
            "entropy": entropy,
            "explained_variance": explained.clamp(min=-1),
        }

    def features(self, obs: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """For the policy's head, and for the value's."""
        features = self.encoder(obs)
        return features, features if self.value_encoder is None else self.value_encoder(obs)

    def minibatches(self, batch: Batch) -> Iterator[Batch]:
        """Of all epochs."""
        for indices in self.shuffled(len(batch["obs"]), self.settings.minibatch_size):
            on_device = indices.to(batch["obs"].device)
            yield {name: values.index_select(0, on_device) for name, values in batch.items()}

    def shuffled(self, count: int, at_once: int | None) -> Sequence[Tensor]:
        epochs, at_once = self.settings.num_epochs, min(at_once or count, count)
        order = torch.cat([torch.randperm(count) for _ in range(epochs + 1)])
        return torch.split(order[: math.ceil(epochs * count / at_once) * at_once], at_once)

    def imitation_loss(self, obs: Tensor, actions: Tensor) -> Tensor:
        policy = self.distribution(self.dist_inputs(obs, self.policy_head(self.encoder(obs))))
        if not self.choices:
            return regression_loss(policy.mean, actions)
        # Label smoothing leaves the policy something to explore with.
        uniform = policy.mean_log_prob(MASKED_LOGIT / 2)
        return -torch.mean(policy.log_prob(actions) + _SMOOTHING * uniform)

    @contextmanager
    def learning_from(self, batch: Batch) -> Iterator[None]:
        """Around a batch's epochs."""
        last_layer: Any = self.value_head[-1]
        with ExitStack() as stack:
            if self.settings.normalize_values:
                value_normalization.center(last_layer, batch)
                stack.enter_context(value_normalization.standardized(last_layer, batch))
            advantages = batch["advantages"]
            deviation = advantages.std(correction=0).clamp(min=1e-4)
            batch["advantages"] = (advantages - advantages.mean()) / deviation
            yield

    def update(self, batch: Batch, steps: float, report: bool) -> Batch:
        """A batch's last update reports, and its KL adapts the penalty."""
        stats = super().update(batch, steps, report)
        if report and stats["mean_kl_loss"] > 2 * self.settings.kl_target:
            self.scalars["kl_coeff"] *= 1.5
        elif report and stats["mean_kl_loss"] < 0.5 * self.settings.kl_target:
            self.scalars["kl_coeff"] *= 0.5
        return stats

    def step(self, steps: float) -> None:
        """While noise is held it also keeps its size, or an action's cost would soon end it."""
        is_searching = steps < self.settings.held_noise_steps
        if is_searching and isinstance(self.policy_head, networks.FreeLogStd):
            assert self.policy_head.log_std.grad is not None
            self.policy_head.log_std.grad.zero_()
        super().step(steps)

    def schedule(self, steps: int, share_done: float = 0) -> None:
        super().schedule(steps, share_done)
        first, last = self.settings.lambda_, self.settings.final_lambda
        self.lambda_ = first if last is None else first + (last - first) * share_done
        self.entropy_coeff = scheduled(self.settings.entropy_coeff, steps)

    def explore(self, obs: Tensor, steps: int) -> Batch:
        return self.sampled(self.dist_inputs(obs, self.actor(obs)), steps)

    def sampled(self, dist_inputs: Tensor, steps: int) -> Batch:
        policy = self.distribution(dist_inputs)
        actions = policy.sample(self.held(policy.noise(), steps))
        return {"actions": actions, "dist_inputs": dist_inputs}

    def predict(self, obs: Tensor) -> Any:
        return self.distribution(self.dist_inputs(obs, self.actor(obs))).mode()

    def infer(self, obs: Tensor, *states: Tensor) -> Inference:
        return Inference(dist_inputs=self.masked(obs, self.actor(obs), MASKED_LOGIT))

    def postprocess(self, rollout: Rollout) -> dict[str, Array]:
        assert rollout.dist_inputs is not None
        obs, actions, dist_inputs = map(rows, (rollout.obs, rollout.actions, rollout.dist_inputs))
        values, final_values = self.values_of(rollout)
        gamma, lambda_ = self.settings.gamma, self.lambda_
        if self.settings.normalize_values:
            rollout, final_values = value_normalization.without_fixed_ends(
                rollout, values, final_values
            )
        advantages = gae(rollout, values, final_values, gamma, lambda_)
        policy = self.distribution(torch.from_numpy(dist_inputs))
        columns = {
            "obs": obs,
            "actions": actions,
            "dist_inputs": dist_inputs,
            "log_prob": policy.log_prob(torch.from_numpy(actions)).numpy(),
            "advantages": rows(advantages),
            "returns": rows(advantages + values),
        }
        if self.settings.normalize_values:  # The advantages that a value of -1 alone would give.
            unpaid = replace(rollout, rewards=np.zeros_like(values))
            constant = np.full_like(values, -1), np.full_like(final_values, -1)
            columns["offset_weights"] = rows(gae(unpaid, *constant, gamma, lambda_))
        kept = slice(None) if rollout.skipped is None else ~rows(rollout.skipped)
        return {name: column[kept] for name, column in columns.items()}

    def values_of(self, rollout: Rollout) -> tuple[Array, Array]:
        """Of its steps, and of its final observations."""
        values = self._values(rows(rollout.obs)).reshape(rollout.rewards.shape)
        return values, self._values(rollout.final_obs)

    def actor(self, obs: Tensor) -> Any:
        return self.policy_head(self.encoder(obs))

    def critic(self, obs: Tensor) -> Any:
        encoder = self.encoder if self.value_encoder is None else self.value_encoder
        return self.value_head(encoder(obs))

    def dist_inputs(self, obs: Tensor, head_output: Tensor) -> Tensor:
        if self.choices:
            return self.masked(obs, head_output, MASKED_LOGIT)
        (mean, log_std), bound = head_output.chunk(2, 1), self.settings.network.log_std_clip_param
        return torch.cat([mean, log_std.clamp(-bound, bound)], 1)

    def distribution(self, dist_inputs: Tensor) -> Any:
        return Categorical(dist_inputs, self.choices) if self.choices else DiagGaussian(dist_inputs)

    def _values(self, obs: Array) -> Array:
        parts = torch.from_numpy(obs).split(max(_VALUES_AT_ONCE // obs[0].size, 1))
        return torch.cat([self.critic(as_inputs(part)) for part in parts])[:, 0].numpy()


def _choices(space: Any) -> list[int]:
    """How many there are for each discrete part of an action. A continuous one has none."""
    if isinstance(space, spaces.Box):
        return []
    return [int(space.n)] if isinstance(space, spaces.Discrete) else list(map(int, space.nvec))


def gae(
    rollout: Rollout, values: Array, final_values: Array, gamma: float, lambda_: float
) -> Array:
    """Bootstraps on truncation and at the rollout's end, but not on termination."""
    last, next_values = rollout.last, np.roll(values, -1, 1)
    next_values[last] = final_values
    bootstrap = np.float32(gamma) * next_values * ~rollout.terminated
    advantages: Array = rollout.rewards + bootstrap - values
    decay = np.float32(gamma * lambda_) * ~last
    for time in reversed(range(advantages.shape[1] - 1)):
        advantages[:, time] += decay[:, time] * advantages[:, time + 1]
    return advantages
