"""SAC (Haarnoja et al., 2018), with twin critics and a learnt temperature.

RLlib's critic has some ten times the paper's parameters. Here the critic is the paper's, unless
the spec or stored weights have RLlib's.
"""

import copy
import math
from typing import Any, Self

import torch
from torch import Tensor, nn

from spotrl_contract.spec.settings.algorithms import SACNetwork, SACSettings
from spotrl_trainer.engines.arrays import networks
from spotrl_trainer.engines.arrays.algorithms.base import INSIDE, Algorithm, Batch, regression_loss
from spotrl_trainer.engines.arrays.algorithms.dqn import huber
from spotrl_trainer.engines.arrays.distributions import LOG_SQRT_2PI
from spotrl_trainer.engines.arrays.optim import Adam, FlatParameters
from spotrl_trainer.engines.weights import Weights, has_fused_critics
from spotrl_trainer.envs.spaces import versions
from spotrl_trainer.envs.spaces.encoding import Encoding

LOG_STD_BOUNDS = -5, 2
_ADAM_EPS = 1e-7


class SAC(Algorithm[SACSettings]):
    acting_networks = ("actor",)

    def __init__(self, settings: SACSettings, encoding: Encoding, like: Weights | None) -> None:
        super().__init__(settings, encoding, like)
        network, observations = settings.network, encoding.observations
        self.action_size = size = encoding.actions.space.shape[0]
        encoder = networks.encoder(observations, network)
        self.actor = nn.Sequential(encoder, networks.head(encoder.features, 2 * size, network))
        asks_for_fused = any(name.startswith("fusionnet_") for name in network.model_fields_set)
        is_fused = has_fused_critics(like) if like else asks_for_fused
        self.critics = nn.ModuleList(
            networks.FusedCritic(observations.size, size, network)
            if is_fused
            else _critic(observations.size + size, network, observations.version)
            for _ in range(2 if settings.twin_q else 1)
        )
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_alpha = nn.Parameter(torch.tensor([math.log(settings.initial_alpha)]))
        wanted = settings.target_entropy
        self.target_entropy = wanted if isinstance(wanted, int | float) else -size
        self.scalars = {"target_updated_at": 0}

    def prepare(self) -> Self:
        settings = self.settings

        def adam(parameters: Any, lr: Any) -> Adam:
            return Adam(parameters, lr, settings.grad_clip, _ADAM_EPS)

        critics = [adam(critic.parameters(), settings.critic_lr) for critic in self.critics]
        self.optimizers = {
            "actor": adam(self.actor.parameters(), settings.actor_lr),
            "alpha": adam([self.log_alpha], settings.alpha_lr),
            **{f"critic{n}": optimizer for n, optimizer in enumerate(critics)},
        }
        self.runner_weights = self.optimizers["actor"].flat
        self.target_pairs = [
            (FlatParameters(target.parameters()), optimizer.flat)
            for target, optimizer in zip(self.target_critics, critics, strict=True)
        ]
        return self

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        obs, next_obs, alpha = batch["obs"], batch["next_obs"], self.log_alpha.detach().exp()
        actions, log_prob = self.sample(obs)

        with torch.no_grad():
            next_actions, next_log_prob = self.sample(next_obs)
            next_q = q_values(self.target_critics, next_obs, next_actions).amin(0)
            target = batch["rewards"] + batch["discounts"] * (next_q - alpha * next_log_prob)
        td_errors = q_values(self.critics, obs, batch["actions"]) - target  # [critics, rows]
        critic_losses = (batch["weights"] * huber(td_errors)).mean(1)

        q = q_values(self.critics, obs, actions, frozen=True).min(0).values
        actor_loss = (alpha * log_prob - q).mean()
        alpha_loss = -(self.log_alpha * (log_prob.detach() + self.target_entropy)).mean()

        return critic_losses.sum() + actor_loss + alpha_loss, {
            "td_error": td_errors.abs().mean(0),
            **dict(zip(("qf_loss", "qf_twin_loss"), critic_losses, strict=False)),
            "policy_loss": actor_loss,
            "alpha_loss": alpha_loss,
            "entropy": -log_prob.mean(),
        }

    def imitation_loss(self, obs: Tensor, actions: Tensor) -> Tensor:
        return regression_loss(self.actor(obs)[:, : self.action_size].tanh(), actions * INSIDE)

    def sample(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Reparameterised actions from a Gaussian squashed by tanh, and their log-probabilities."""
        mean, log_std = self.actor(obs).chunk(2, 1)
        log_std, noise = log_std.clamp(*LOG_STD_BOUNDS), torch.randn_like(mean)
        gaussian = mean + log_std.exp() * noise
        log_prob = -(0.5 * noise.square() + log_std + LOG_SQRT_2PI)
        # log(1 - tanh²), in a form that cannot overflow.
        log_det = 2 * (math.log(2) - gaussian - nn.functional.softplus(-2 * gaussian))
        return gaussian.tanh(), (log_prob - log_det).sum(1)

    def step(self, steps: float) -> None:
        super().step(steps)
        if steps - self.scalars["target_updated_at"] >= self.settings.target_network_update_freq:
            self.scalars["target_updated_at"] = steps
            self.polyak_update(self.settings.tau)

    def explore(self, obs: Tensor, steps: int) -> Batch:
        mean, log_std = self.actor_output(obs).chunk(2, 1)
        std = log_std.clamp(*LOG_STD_BOUNDS).exp_()
        noise = self.held_noise(torch.randn_like(mean), steps)
        return {"actions": torch.addcmul(mean, std, noise).tanh_()}

    def predict(self, obs: Tensor) -> Any:
        return self.actor_output(obs)[:, : self.action_size].tanh()

    def actor_output(self, obs: Tensor) -> Any:
        return self.actor(obs)

    def get_scalars(self) -> dict[str, float]:
        return self.scalars | {"log_alpha": self.log_alpha.item()}

    def set_scalars(self, scalars: dict[str, float]) -> None:
        self.scalars["target_updated_at"] = scalars["target_updated_at"]
        self.log_alpha.data.fill_(scalars["log_alpha"])


def q_values(critics: nn.ModuleList, obs: Tensor, actions: Tensor, frozen: bool = False) -> Tensor:
    """[critics, rows]. If `frozen`, gradients reach the actions but not the critics."""
    inputs, outputs = torch.cat([obs, actions], 1), []
    for critic in critics:
        weights = {name: w.detach() if frozen else w for name, w in critic.named_parameters()}
        outputs.append(torch.func.functional_call(critic, weights, inputs)[:, 0])
    return torch.stack(outputs)


def _critic(inputs: int, network: SACNetwork, version: int) -> nn.Module:
    """Its layers are made as the actor's are."""
    if version <= versions.SECOND:
        hiddens, activation = network.fcnet_hiddens, network.fcnet_activation
        network = SACNetwork.model_construct(fcnet_hiddens=hiddens, fcnet_activation=activation)
    encoder = networks.MLPEncoder(inputs, network)
    return nn.Sequential(encoder, networks.head(encoder.features, 1, network))
