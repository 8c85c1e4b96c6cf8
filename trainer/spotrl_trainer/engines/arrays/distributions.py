"""PPO's distributions of actions. Each is made from a network's outputs, a row for each step.

`slopes` are at those outputs, of `weights * log_chance + kl * divergence - bonus * entropy`.
"""

import math
from typing import Self

import torch
from torch import Tensor

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Categorical:
    """Actions are [rows, choices], with a column for each of a MultiDiscrete's parts."""

    def __init__(self, outputs: Tensor, sizes: list[int]) -> None:
        parts = outputs.split(sizes, 1) if len(sizes) > 1 else [outputs]
        self.logs = [logits.log_softmax(1) for logits in parts]

    def sample(self) -> Tensor:
        """The Gumbel trick, which is quicker than `multinomial` for a few rows."""
        noisy = (logs - torch.empty_like(logs).exponential_().log_() for logs in self.logs)
        return torch.stack([each.argmax(1) for each in noisy], 1)

    def mode(self) -> Tensor:
        return torch.stack([logs.argmax(1) for logs in self.logs], 1)

    def log_chance(self, actions: Tensor) -> Tensor:
        parts = [logs.gather(1, actions[:, n : n + 1]) for n, logs in enumerate(self.logs)]
        return _joined(parts).sum(1)

    def entropy(self) -> Tensor:
        return -_joined([logs.exp() * logs for logs in self.logs]).sum(1)

    def divergence_from(self, old: Self) -> Tensor:
        pairs = zip(old.logs, self.logs, strict=True)
        return _joined([was.exp() * (was - now) for was, now in pairs]).sum(1)

    def slopes(
        self, actions: Tensor, weights: Tensor, old: Self, kl: float, bonus: float
    ) -> Tensor:
        parts, weights = [], weights[:, None]
        for n, logs in enumerate(self.logs):
            chances, factor = logs.exp(), kl - weights
            if bonus:
                factor = factor + bonus * (logs - (chances * logs).sum(1, keepdim=True))
            slopes = (chances * factor).scatter_add_(1, actions[:, n : n + 1], weights)
            parts.append(slopes.sub_(old.logs[n].exp(), alpha=kl) if kl else slopes)
        return _joined(parts)


class Gaussian:
    """The outputs are the means, and then the logarithms of the deviations."""

    def __init__(self, outputs: Tensor) -> None:
        self.mean, self.log_deviation = outputs.chunk(2, 1)
        self.deviation = self.log_deviation.exp()

    def sample(self) -> Tensor:
        return torch.addcmul(self.mean, self.deviation, torch.randn_like(self.mean))

    def mode(self) -> Tensor:
        return self.mean

    def log_chance(self, actions: Tensor) -> Tensor:
        scores = (actions - self.mean) / self.deviation
        parts = torch.addcmul(self.log_deviation, scores, scores, value=0.5)
        return -parts.sum(1) - _LOG_ROOT_TWO_PI * scores.shape[1]

    def entropy(self) -> Tensor:
        return (self.log_deviation + 0.5 + _LOG_ROOT_TWO_PI).sum(1)

    def divergence_from(self, old: Self) -> Tensor:
        spread = self._spread(old, (self.mean - old.mean) / self.deviation)
        return (self.log_deviation - old.log_deviation + (spread - 1) / 2).sum(1)

    def slopes(
        self, actions: Tensor, weights: Tensor, old: Self, kl: float, bonus: float
    ) -> Tensor:
        scores, weights = (actions - self.mean) / self.deviation, weights[:, None]
        of_mean = weights * scores
        of_log_deviation = of_mean * scores - (weights + (bonus - kl))
        if kl:
            shift = (self.mean - old.mean) / self.deviation
            of_mean.add_(shift, alpha=kl)
            of_log_deviation.sub_(self._spread(old, shift), alpha=kl)
        return torch.cat([of_mean / self.deviation, of_log_deviation], 1)

    def _spread(self, old: Self, shift: Tensor) -> Tensor:
        return (old.deviation / self.deviation).square_().addcmul_(shift, shift)


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]
