"""DDPG (Lillicrap et al., 2016), and TD3 (Fujimoto et al., 2018), which only changes settings."""

import copy
import math
from typing import Any, Self

import torch
from torch import Tensor, nn

from spotrl_contract.spec.settings.algorithms import DDPGSettings
from spotrl_trainer.engines.arrays import networks
from spotrl_trainer.engines.arrays.algorithms.base import INSIDE, Algorithm, Batch, regression_loss
from spotrl_trainer.engines.arrays.algorithms.sac import q_values
from spotrl_trainer.engines.arrays.optim import Adam, FlatParameters
from spotrl_trainer.engines.weights import Weights
from spotrl_trainer.envs.spaces.encoding import Encoding


class DDPG(Algorithm[DDPGSettings]):
    acting_networks = ("actor",)

    def __init__(self, settings: DDPGSettings, encoding: Encoding, like: Weights | None) -> None:
        super().__init__(settings, encoding, like)
        obs_size, action_size = encoding.observations.size, encoding.actions.space.shape[0]
        self.actor = relu_mlp([obs_size, *settings.actor_hiddens], action_size)
        self.critics = nn.ModuleList(
            relu_mlp([obs_size + action_size, *settings.critic_hiddens], 1)
            for _ in range(2 if settings.twin_q else 1)
        )
        self.target_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.scalars = {"updates": 0}

    def prepare(self) -> Self:
        settings = self.settings
        actor = Adam(self.actor.parameters(), settings.actor_lr, settings.grad_clip)
        critic = Adam(self.critics.parameters(), settings.critic_lr, settings.grad_clip)
        self.optimizers, self.runner_weights = {"actor": actor, "critic": critic}, actor.flat
        self.target_pairs = [
            (FlatParameters(self.target_actor.parameters()), actor.flat),
            (FlatParameters(self.target_critics.parameters()), critic.flat),
        ]
        return self

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        obs, next_obs = batch["obs"], batch["next_obs"]
        with torch.no_grad():
            next_actions = self.smoothed(self.target_actor(next_obs).tanh())
            next_q = q_values(self.target_critics, next_obs, next_actions).amin(0)
            target = self.td_target(batch, next_q)
        td_errors = q_values(self.critics, obs, batch["actions"]) - target  # [critics, rows]
        critic_loss = (batch["weights"] * td_errors.square()).mean(1).sum()

        unsquashed = self.actor(obs)
        q = q_values(self.critics[:1], obs, unsquashed.tanh(), frozen=True)
        actor_loss = self.settings.action_penalty * unsquashed.square().mean() - q.mean()

        loss = critic_loss + actor_loss if self.updates_actor else critic_loss
        return loss, {
            "td_error": td_errors.abs().mean(0),
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
        }

    def imitation_loss(self, obs: Tensor, actions: Tensor) -> Tensor:
        return regression_loss(self.actor(obs).tanh(), actions * INSIDE)

    def smoothed(self, actions: Tensor) -> Tensor:
        """TD3's target policy smoothing."""
        noise, bound = torch.randn_like(actions), self.settings.target_noise_clip
        return (
            noise.mul_(self.settings.target_noise).clamp_(-bound, bound).add_(actions).clamp_(-1, 1)
        )

    def td_target(self, batch: Batch, next_q: Tensor) -> Tensor:
        target = (batch["discounts"] * next_q).add_(
            batch["rewards"], alpha=self.settings.reward_scale
        )
        bounds = self.settings.clip_critic_targets
        return target.clamp_(*bounds) if bounds else target

    @property
    def updates_actor(self) -> bool:
        return self.scalars["updates"] % self.settings.policy_delay == 0

    def step(self, steps: float) -> None:
        self.optimizers["critic"].step()
        if self.updates_actor:
            self.optimizers["actor"].step()
            self.polyak_update(self.settings.tau)
        self.scalars["updates"] += 1

    def explore(self, obs: Tensor, steps: int) -> Batch:
        actions = self.predict(obs)
        noise = self.held_noise(torch.randn_like(actions), steps)
        if steps < self.settings.num_steps_sampled_before_learning_starts:
            return {"actions": (noise / math.sqrt(2)).erf()}  # Uniform, from -1 to 1.
        actions.add_(noise, alpha=self.settings.exploration_noise)
        return {"actions": actions.clamp_(-1, 1)}

    def predict(self, obs: Tensor) -> Any:
        return self.actor(obs).tanh()


def relu_mlp(sizes: list[int], outputs: int) -> nn.Sequential:
    return nn.Sequential(*networks.mlp(sizes, "relu"), nn.Linear(sizes[-1], outputs))
