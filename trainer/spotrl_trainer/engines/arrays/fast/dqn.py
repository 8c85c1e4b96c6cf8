"""The gradient of `DQN.loss`."""

from typing import Self

import torch

from spotrl_trainer.engines.arrays.algorithms.base import Batch
from spotrl_trainer.engines.arrays.algorithms.dqn import DQN, Heads, q_of
from spotrl_trainer.engines.arrays.fast.dense import MultiHead


class FastDQN(DQN):
    def prepare(self) -> Self:
        super().prepare()
        self._online, self._target = (
            MultiHead([network.encoder], *([head] for head in network.heads))
            for network in (self.q_network, self.target_network)
        )
        return self

    def acting_heads(self) -> Heads:
        return self._online

    def fast_backward(self, batch: Batch) -> Batch:
        settings, obs, next_obs = self.settings, batch["obs"], batch["next_obs"]
        actions, size = batch["actions"], len(obs)
        next_q = self.q_values(self._target, next_obs)
        q = self.q_values(self._online, torch.cat([obs, next_obs]) if settings.double_q else obs)
        best = (q[size:] if settings.double_q else next_q).argmax(1, keepdim=True)
        target = torch.addcmul(batch["rewards"], batch["discounts"], q_of(next_q, best))
        td_error = q_of(q, actions) - target

        grad = td_error.clamp(-1, 1) if settings.td_error_loss_fn == "huber" else 2 * td_error
        grad = grad.mul_(batch["weights"]).div_(size)[:, None]
        q_grad = q.new_zeros(size, q.shape[1]).scatter_(1, actions, grad)
        if settings.dueling:
            self._online.backward(q_grad.sub_(grad, alpha=1 / q.shape[1]), grad)
        else:
            self._online.backward(q_grad)
        return {"td_error": td_error}
