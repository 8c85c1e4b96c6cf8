"""PPO's action distributions. Each is made from the policy head's output, a row for each step."""

import math
from typing import Self

import torch
from torch import Tensor

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Categorical:
    """Actions are [rows, parts], with a column for each part of a MultiDiscrete."""

    def __init__(self, logits: Tensor, sizes: list[int]) -> None:
        parts = logits.split(sizes, 1) if len(sizes) > 1 else [logits]
        self.log_probs = [part.log_softmax(1) for part in parts]
        self._sizes = sizes

    def noise(self) -> Tensor:
        return -torch.empty_like(joined(self.log_probs)).exponential_().log_()

    def sample(self, noise: Tensor) -> Tensor:
        """By the Gumbel-max trick."""
        parts = zip(self.log_probs, noise.split(self._sizes, 1), strict=True)
        return torch.stack([(part + gumbel).argmax(1) for part, gumbel in parts], 1)

    def mode(self) -> Tensor:
        return torch.stack([part.argmax(1) for part in self.log_probs], 1)

    def log_prob(self, actions: Tensor) -> Tensor:
        parts = [part.gather(1, actions[:, n : n + 1]) for n, part in enumerate(self.log_probs)]
        return joined(parts).sum(1)

    def mean_log_prob(self, above: float) -> Tensor:
        """Over the actions whose log-probability is `above` this, to leave out masked ones."""
        log_probs = joined(self.log_probs)
        return torch.where(allowed := log_probs > above, log_probs, 0).sum(1) / allowed.sum(1)

    def entropy(self) -> Tensor:
        return -joined([part.exp() * part for part in self.log_probs]).sum(1)

    def kl(self, other: Self) -> Tensor:
        pairs = zip(self.log_probs, other.log_probs, strict=True)
        return joined([p.exp() * (p - q) for p, q in pairs]).sum(1)


class DiagGaussian:
    """Its input is the means, and then the logarithms of the standard deviations."""

    def __init__(self, inputs: Tensor) -> None:
        self.mean, self.log_std = inputs.chunk(2, 1)
        self.std = self.log_std.exp()

    def noise(self) -> Tensor:
        return torch.randn_like(self.mean)

    def sample(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.std, noise)

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, actions: Tensor) -> Tensor:
        z = (actions - self.mean) / self.std
        return -torch.addcmul(self.log_std, z, z, value=0.5).sum(1) - LOG_SQRT_2PI * z.shape[1]

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + LOG_SQRT_2PI).sum(1)

    def kl(self, other: Self) -> Tensor:
        spread = (self.std.square() + (self.mean - other.mean).square()) / other.std.square()
        return (other.log_std - self.log_std + (spread - 1) / 2).sum(1)


def joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]
