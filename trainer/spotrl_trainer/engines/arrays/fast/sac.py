"""The gradient of `SAC.loss`."""

import math
from functools import reduce
from typing import Self

import torch
from torch import Tensor, nn

from spotrl_trainer.engines.arrays.algorithms.base import Batch
from spotrl_trainer.engines.arrays.algorithms.sac import LOG_STD_BOUNDS, SAC
from spotrl_trainer.engines.arrays.distributions import LOG_SQRT_2PI
from spotrl_trainer.engines.arrays.fast.dense import Dense


class FastSAC(SAC):
    def prepare(self) -> Self:
        super().prepare()
        self._actor = Dense(self.actor)
        self._critics = [Dense(critic) for critic in self.critics]
        self._targets = [Dense(critic) for critic in self.target_critics]
        self._alpha = self.optimizers["alpha"].flat
        constant = self._alpha.values.new_tensor
        self._target_log_prob = constant([-self.target_entropy])
        self._log_constant = constant(-(LOG_SQRT_2PI + 2 * math.log(2)) * self.action_size)
        return self

    def actor_output(self, obs: Tensor) -> Tensor:
        return self._actor(obs)

    def fast_backward(self, batch: Batch) -> Batch:
        obs, size = torch.cat([batch["obs"], batch["next_obs"]]), len(batch["actions"])
        alpha, inverse_size = self._alpha.values.exp(), 1 / size

        # One pass of the actor, over obs and next_obs: [2 * size, actions].
        mean, raw_log_std = self._actor(obs).chunk(2, 1)
        log_std = raw_log_std.clamp(*LOG_STD_BOUNDS)
        noise = torch.randn_like(mean)
        offsets = log_std.exp().mul_(noise)
        gaussian = mean + offsets
        log_prob, next_log_prob = self._log_prob(gaussian, noise, log_std).chunk(2)
        actions = gaussian.tanh_()
        sampled, next_sampled = torch.cat([obs, actions], 1).chunk(2)

        next_q = reduce(torch.minimum, [critic(next_sampled) for critic in self._targets])
        soft_value = next_q.view(-1).addcmul_(alpha, next_log_prob, value=-1)
        target = torch.addcmul(batch["rewards"], batch["discounts"], soft_value)

        # One pass of each critic, over the actions that were taken and then the actor's own.
        both = torch.cat([sampled, sampled])
        both[:size, -self.action_size :] = batch["actions"]
        q = torch.cat([critic(both) for critic in self._critics], 1)
        taken_q, sampled_q = q.t().chunk(2, 1)  # [critics, size]
        td_errors = taken_q - target
        q_grad = q.new_zeros(len(self._critics), 2 * size)
        taken_grad, sampled_grad = q_grad.chunk(2, 1)
        taken_grad.addcmul_(td_errors.clamp(-1, 1), batch["weights"], value=inverse_size)
        sampled_grad.scatter_(0, sampled_q.min(0, keepdim=True).indices, -inverse_size)
        pairs = zip(self._critics, q_grad.unsqueeze(2).unbind(), strict=True)
        input_grad = reduce(
            torch.add, [critic.backward(grad, size, to_inputs=True) for critic, grad in pairs]
        )

        # Back through tanh and the noise, with the gradient of alpha * log_prob on the way.
        squashed, action_grad = actions[:size], input_grad[:, -self.action_size :]
        inner = (action_grad * squashed).sub_(alpha, alpha=2 * inverse_size)
        mean_grad = torch.addcmul(action_grad, squashed, inner, value=-1)
        log_std_grad = (mean_grad * offsets[:size]).sub_(alpha, alpha=inverse_size)
        log_std_grad.mul_((log_std == raw_log_std)[:size])
        self._actor.backward(torch.cat([mean_grad, log_std_grad], 1))
        torch.sub(self._target_log_prob, log_prob.sum(), alpha=inverse_size, out=self._alpha.grad)
        return {"td_error": td_errors.abs().sum(0).div_(len(td_errors))}

    def _log_prob(self, gaussian: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
        halves = gaussian.sub(nn.functional.softplus(gaussian, beta=-2), alpha=2)
        halves.sub_(log_std, alpha=0.5).addcmul_(noise, noise, value=-0.25)
        return torch.add(self._log_constant, halves.sum(1), alpha=2)
