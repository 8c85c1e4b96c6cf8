"""The gradient of `DDPG.loss`."""

from typing import Self

import torch
from torch import Tensor

from spotrl_trainer.engines.arrays.algorithms.base import Batch
from spotrl_trainer.engines.arrays.algorithms.ddpg import DDPG
from spotrl_trainer.engines.arrays.fast.dense import Dense


class FastDDPG(DDPG):
    def prepare(self) -> Self:
        super().prepare()
        self._actor, self._target_actor = Dense(self.actor), Dense(self.target_actor)
        self._critics = [Dense(critic) for critic in self.critics]
        self._target_critics = [Dense(critic) for critic in self.target_critics]
        return self

    def predict(self, obs: Tensor) -> Tensor:
        return self._actor(obs).tanh_()

    def fast_backward(self, batch: Batch) -> Batch:
        obs, next_obs = batch["obs"], batch["next_obs"]
        if self.updates_actor:
            self._actor_backward(obs)
        next_actions = self.smoothed(self._target_actor(next_obs).tanh_())
        next_inputs = torch.cat([next_obs, next_actions], 1)
        next_q = torch.cat([critic(next_inputs) for critic in self._target_critics], 1).amin(1)
        target = self.td_target(batch, next_q)[:, None]

        inputs, td_errors = torch.cat([obs, batch["actions"]], 1), []
        weights = batch["weights"][:, None] * (2 / len(obs))
        for critic in self._critics:
            td_errors.append(critic(inputs) - target)
            critic.backward(td_errors[-1] * weights)
        return {"td_error": torch.cat(td_errors, 1).abs().mean(1)}

    def _actor_backward(self, obs: Tensor) -> None:
        """Through the first critic, whose own gradient is left alone."""
        unsquashed = self._actor(obs)
        actions = unsquashed.tanh()
        q = self._critics[0](torch.cat([obs, actions], 1))
        input_grad = self._critics[0].backward(torch.full_like(q, -1 / len(obs)), 0, to_inputs=True)
        grad = input_grad[:, obs.shape[1] :] * (1 - actions.square())
        penalty = 2 * self.settings.action_penalty / unsquashed.numel()
        self._actor.backward(grad.add_(unsquashed, alpha=penalty))
