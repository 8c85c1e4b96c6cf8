"""Behaviour cloning, and an anchor that keeps it from being undone while the critic is untrained.

The anchor is the cloning loss, added to each update with a weight that decays, as in kickstarting
(Schmitt et al., 2018). At first it holds the policy still, which warms the critic up.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spotrl_trainer.engines.arrays.algorithms.base import Algorithm
from spotrl_trainer.engines.arrays.algorithms.ppo import PPO
from spotrl_trainer.engines.arrays.buffers.rollout import Array, Rollout, preprocess_obs
from spotrl_trainer.engines.arrays.optim import Adam

KEY = "anchor"  # In a checkpoint.

# A closer fit saturates the network, which then never gets far beyond the rule.
_UPDATES, _MINIBATCH, _LR = 1200, 256, 1e-3
_SWEEPS, _CRITIC_LR = 30, 5e-3
_LONGEST_S = 60
_FIRST_WEIGHT, _LAST_WEIGHT = 0.3, 0.01


def clone(algorithm: Algorithm[Any], obs: Tensor, actions: Tensor) -> None:
    adam = Adam(algorithm.parameters(), _LR, clip=1)
    for done in _shares_done(_UPDATES):
        rows = torch.randint(len(obs), (_MINIBATCH,))
        adam.flat.grad.zero_()
        algorithm.imitation_loss(obs[rows], actions[rows]).backward()
        adam.schedule(0, 1 - done)
        adam.step()


@torch.no_grad()
def fit_critic(ppo: PPO, rollout: Rollout) -> None:
    """Fitted value iteration. Layers that the policy shares stay as they are."""
    critic = [ppo.value_head] if ppo.value_encoder is None else [ppo.value_encoder, ppo.value_head]
    adam = Adam(nn.ModuleList(critic).parameters(), _CRITIC_LR, clip=None)
    for done in _shares_done(_SWEEPS):
        adam.schedule(0, 1 - done)
        batch = {key: torch.from_numpy(column) for key, column in ppo.postprocess(rollout).items()}
        with ppo.normalized_values(batch), torch.enable_grad():
            for rows in torch.randperm(len(batch["obs"])).split(_MINIBATCH):
                values = ppo.critic(preprocess_obs(batch["obs"][rows]))[:, 0]
                adam.flat.grad.zero_()
                (values - batch["returns"][rows]).square().mean().backward()
                adam.step()


def _shares_done(rounds: int) -> Iterator[float]:
    """A large network gets fewer rounds, in the same time."""
    started = time.monotonic()
    shares = (max(n / rounds, (time.monotonic() - started) / _LONGEST_S) for n in range(rounds))
    return itertools.takewhile(lambda share: share < 1, shares)


@dataclass(frozen=True)
class Anchor:
    obs: Array  # Before the filter, whose statistics move on.
    actions: Array
    until_steps: int

    def backward(
        self, algorithm: Algorithm[Any], preprocess: Callable[[Array], Tensor], steps: float
    ) -> None:
        """Adds to the gradients that are there."""
        rows = np.random.randint(len(self.obs), size=_MINIBATCH)
        weight = _FIRST_WEIGHT * (_LAST_WEIGHT / _FIRST_WEIGHT) ** (steps / self.until_steps)
        obs = preprocess(self.obs[rows])
        actions = torch.from_numpy(self.actions[rows]).to(obs.device)
        with torch.enable_grad():
            (weight * algorithm.imitation_loss(obs, actions)).backward()
