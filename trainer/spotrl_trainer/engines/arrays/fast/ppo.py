"""The gradient of `PPO.loss`."""

from typing import Self

import torch
from torch import Tensor, nn

from spotrl_trainer.engines.arrays.algorithms.base import Batch
from spotrl_trainer.engines.arrays.algorithms.ppo import PPO
from spotrl_trainer.engines.arrays.distributions import Categorical, DiagGaussian, joined
from spotrl_trainer.engines.arrays.fast.dense import MultiHead
from spotrl_trainer.engines.arrays.networks import FreeLogStd


class FastPPO(PPO):
    def prepare(self) -> Self:
        super().prepare()
        policy, value = [self.policy_head], [self.value_head]
        if self.value_encoder is None:
            self._network = MultiHead([self.encoder], policy, value)
        else:
            self._network = MultiHead([], [self.encoder, *policy], [self.value_encoder, *value])
        return self

    def actor(self, obs: Tensor) -> Tensor:
        return self._with_free_log_std(self._network.head(0, obs))

    def critic(self, obs: Tensor) -> Tensor:
        return self._network.head(1, obs)

    def fast_backward(self, batch: Batch) -> Batch:
        settings, obs, actions = self.settings, batch["obs"], batch["actions"]
        size, advantages = len(obs), batch["advantages"]
        head_output, values = self._network(obs)
        head_output = self._with_free_log_std(head_output)
        new = self.distribution(self.dist_inputs(obs, head_output))

        ratio = new.log_prob(actions).sub_(batch["log_prob"]).exp_()
        surrogate = advantages * ratio
        clipped = advantages * ratio.clamp(1 - settings.clip_param, 1 + settings.clip_param)
        log_prob_grad = torch.where(surrogate <= clipped, surrogate, 0).mul_(-1 / size)[:, None]
        kl_coeff = self.scalars["kl_coeff"] / size if settings.use_kl_loss else 0
        old = self.distribution(batch["dist_inputs"]) if kl_coeff else new
        terms = new, old, actions, log_prob_grad, kl_coeff, self.entropy_coeff / size
        if self.is_discrete:  # Masked actions have no probability, and so get zero gradient.
            policy_grad = _categorical_grad(*terms)
        else:
            mean_grad, log_std_grad = _gaussian_grad(*terms)
            if self.action_penalty:
                excess = nn.functional.softshrink(new.mean, 1)
                mean_grad.add_(excess, alpha=2 * self.action_penalty / size)
            policy_grad = self._through_log_std(head_output, mean_grad, log_std_grad)

        errors = values - batch["returns"][:, None]
        value_grad = torch.where(errors.square() <= settings.vf_clip_param, errors, 0)
        self._network.backward(policy_grad, value_grad.mul_(2 * settings.vf_loss_coeff / size))
        return {}

    def _with_free_log_std(self, output: Tensor) -> Tensor:
        if isinstance(head := self.policy_head, FreeLogStd):
            return torch.cat([output, head.log_std.expand_as(output)], 1)
        return output

    def _through_log_std(self, output: Tensor, mean_grad: Tensor, log_std_grad: Tensor) -> Tensor:
        log_std_grad.mul_(output.chunk(2, 1)[1].abs() <= self.settings.network.log_std_clip_param)
        if isinstance(head := self.policy_head, FreeLogStd):
            torch.sum(log_std_grad, 0, out=head.log_std.grad)
            return mean_grad
        return torch.cat([mean_grad, log_std_grad], 1)


def _categorical_grad(
    new: Categorical, old: Categorical, actions: Tensor, weights: Tensor, kl: float, bonus: float
) -> Tensor:
    """At the logits, of `weights * log_prob + kl * KL(old, new) - bonus * entropy`."""
    parts = []
    for n, log_probs in enumerate(new.log_probs):
        probs, factor = log_probs.exp(), kl - weights
        if bonus:
            factor = factor + bonus * (log_probs - (probs * log_probs).sum(1, keepdim=True))
        grad = (probs * factor).scatter_add_(1, actions[:, n : n + 1], weights)
        parts.append(grad.sub_(old.log_probs[n].exp(), alpha=kl) if kl else grad)
    return joined(parts)


def _gaussian_grad(
    new: DiagGaussian,
    old: DiagGaussian,
    actions: Tensor,
    weights: Tensor,
    kl: float,
    bonus: float,
) -> tuple[Tensor, Tensor]:
    """The same, at the mean and at the logarithm of the deviation."""
    z = (actions - new.mean) / new.std
    mean_grad = weights * z
    log_std_grad = mean_grad * z - (weights + (bonus - kl))
    if kl:
        shift = (new.mean - old.mean) / new.std
        mean_grad.add_(shift, alpha=kl)
        log_std_grad.sub_((old.std / new.std).square_().addcmul_(shift, shift), alpha=kl)
    return mean_grad / new.std, log_std_grad
