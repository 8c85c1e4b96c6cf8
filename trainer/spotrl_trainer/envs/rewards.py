"""`clip_rewards` and `normalize_rewards`: what is learnt from. Reported returns stay raw."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import numpy as np

from spotrl_trainer.envs.observation_filter import CLIP, Moments

KEY = "returns"  # In a policy and in a checkpoint: the moments of the discounted sums.

Stream = TypeVar("Stream", bound=Hashable)


class Rewards:
    """One worker's. As in Stable-Baselines3, the scale is the deviation of a discounted sum."""

    def __init__(self, config: Any) -> None:
        self._clip = config.clip_rewards
        self._gamma = config.gamma if config.normalize_rewards else None
        self._sums: dict[Any, float] = {}  # Of the episodes under way.

    @property
    def change(self) -> bool:
        return bool(self._clip) or self._gamma is not None

    def changed(
        self, streams: Mapping[Stream, tuple[Any, Any]], known: Moments
    ) -> tuple[dict[Stream, Any], Moments]:
        """From each stream's rewards and ends of episodes. The moments are those of these alone."""
        clipped = {key: self._clipped(rewards) for key, (rewards, _) in streams.items()}
        sums = np.array([s for k in streams for s in self._summed(k, clipped[k], streams[k][1])])
        if not sums.size:
            return clipped, Moments()
        new = Moments(sums.size, sums.mean(), np.square(sums - sums.mean()).sum())
        scale = np.float32((known + new).deviation)
        return {key: (each / scale).clip(-CLIP, CLIP) for key, each in clipped.items()}, new

    def _clipped(self, rewards: Any) -> Any:
        rewards = np.asarray(rewards, np.float32)
        if self._clip is True:
            return np.sign(rewards)
        return rewards.clip(-self._clip, self._clip) if self._clip else rewards

    def _summed(self, key: Hashable, rewards: Any, ends: Any) -> list[float]:
        if self._gamma is None:
            return []
        total, sums = self._sums.pop(key, 0.0), []
        for reward, ended in zip(rewards.tolist(), list(ends), strict=True):
            sums.append(total := total * self._gamma + reward)
            total *= not ended
        if total:
            self._sums[key] = total
        return sums
