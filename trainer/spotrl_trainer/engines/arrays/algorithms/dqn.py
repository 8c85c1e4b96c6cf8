"""DQN (Mnih et al., 2015), with double Q-learning and a duelling head."""

import copy
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from spotrl_contract.spec.settings.algorithms import DQNSettings
from spotrl_trainer.engines.arrays import networks
from spotrl_trainer.engines.arrays.algorithms.base import Algorithm, Batch
from spotrl_trainer.engines.arrays.buffers.rollout import preprocess_obs
from spotrl_trainer.engines.arrays.optim import Adam, FlatParameters, scheduled
from spotrl_trainer.engines.weights import Weights
from spotrl_trainer.envs.spaces.encoding import Encoding

Heads = Callable[[Tensor], list[Tensor]]

_MARGIN = 0.1  # Normalised returns have a deviation of about 1.


class QNetwork(nn.Module):
    """Its heads give Q-values or, if it is duelling, advantages and the state's value."""

    def __init__(self, settings: DQNSettings, encoding: Encoding) -> None:
        super().__init__()
        self.encoder = networks.encoder(encoding.observations, settings.network)
        actions = int(encoding.actions.space.n)
        self.heads = nn.ModuleList(
            networks.head(self.encoder.features, outputs, settings.network)
            for outputs in ([actions, 1] if settings.dueling else [actions])
        )

    def forward(self, obs: Tensor) -> list[Tensor]:
        features = self.encoder(obs)
        return [head(features) for head in self.heads]


class DQN(Algorithm[DQNSettings]):
    acting_networks = ("q_network",)

    def __init__(self, settings: DQNSettings, encoding: Encoding, like: Weights | None) -> None:
        super().__init__(settings, encoding, like)
        self.q_network = QNetwork(settings, encoding)
        self.target_network = copy.deepcopy(self.q_network).requires_grad_(False)
        self.scalars = {"target_updated_at": 0}

    def prepare(self) -> Self:
        adam = Adam(self.q_network.parameters(), self.settings.lr, self.settings.grad_clip)
        self.optimizers, self.runner_weights = {"all": adam}, adam.flat
        self.target_pairs = [(FlatParameters(self.target_network.parameters()), adam.flat)]
        return self

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        obs, next_obs = preprocess_obs(batch["obs"]), preprocess_obs(batch["next_obs"])
        with torch.no_grad():
            next_q = self.q_values(self.target_network, next_obs)
            ranking = self.q_values(self.q_network, next_obs) if self.settings.double_q else next_q
            next_value = q_of(next_q, ranking.argmax(1, keepdim=True))
            target = batch["rewards"] + batch["discounts"] * next_value
        td_error = q_of(self.q_values(self.q_network, obs), batch["actions"]) - target
        is_huber = self.settings.td_error_loss_fn == "huber"
        loss = (batch["weights"] * (huber(td_error) if is_huber else td_error.square())).mean()
        return loss, {"td_error": td_error, "qf_loss": loss}

    def imitation_loss(self, obs: Tensor, actions: Tensor) -> Tensor:
        """The large-margin loss of DQfD (Hester et al., 2018)."""
        q = self.q_values(self.q_network, obs)
        margins = torch.full_like(q, _MARGIN).scatter(1, actions, 0)
        return ((q + margins).amax(1) - q_of(q, actions)).mean()

    def step(self, steps: float) -> None:
        super().step(steps)
        if steps - self.scalars["target_updated_at"] >= self.settings.target_network_update_freq:
            self.polyak_update(self.settings.tau)
            self.scalars["target_updated_at"] = steps

    def explore(self, obs: Tensor, steps: int) -> Batch:
        q = self.q_values(self.acting_heads(), obs)
        noise = self.held_noise(torch.rand(len(obs), 1 + q.shape[1]), steps)
        random = self.masked(obs, noise[:, 1:], -1).argmax(1, keepdim=True)
        explores = noise[:, :1] < scheduled(self.settings.epsilon, steps)
        return {"actions": torch.where(explores, random, q.argmax(1, keepdim=True))}

    def predict(self, obs: Tensor) -> Tensor:
        return self.q_values(self.acting_heads(), obs).argmax(1, keepdim=True)

    def acting_heads(self) -> Heads:
        return self.q_network

    def q_values(self, heads: Heads, obs: Tensor) -> Tensor:
        q, *state_value = heads(obs)
        if state_value:
            q = q + (state_value[0] - q.mean(1, keepdim=True))
        return self.masked(obs, q, -torch.inf)


def q_of(q: Tensor, actions: Tensor) -> Tensor:
    """A state in which every action is masked is worth nothing."""
    return q.gather(1, actions).nan_to_num(nan=torch.nan, neginf=0)[:, 0]


def huber(errors: Tensor) -> Tensor:
    return nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
