"""`clip_rewards` and `normalize_rewards`: what is learnt from. Reported returns stay raw."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import numpy as np

from spotrl_trainer.envs.normalize.observation_filter import CLIP, RunningMeanStd

KEY = "returns"  # In a policy and in a checkpoint: the moments of the discounted sums.

# Sums outside these are scaled whatever the spec says: in float32, networks learn nothing of them.
_LEAST, _MOST = 1e-5, 1e6
Stream = TypeVar("Stream", bound=Hashable)


def scale(moments: RunningMeanStd, config: Any) -> float:
    """What rewards are divided by. As in Stable-Baselines3, the deviation of a discounted sum."""
    deviation = math.sqrt(moments.squares / max(moments.count, 1))
    size = math.hypot(deviation, moments.mean)
    reward_scale = 1 if config.normalize_rewards else getattr(config, "reward_scale", 1)
    if not size or (_LEAST <= size * reward_scale <= _MOST and not config.normalize_rewards):
        return 1
    return float(reward_scale * (deviation if deviation > 1e-6 * size else size))


def scaled(rewards: Any, by: float, config: Any) -> Any:
    found = np.asarray(rewards, np.float64) / by
    return (found.clip(-CLIP, CLIP) if config.normalize_rewards else found).astype(np.float32)


class Rewards:
    """Clips and scales one worker's rewards."""

    def __init__(self, config: Any, replays: bool) -> None:
        """With a replay buffer (`replays`), rewards are scaled later, as they are sampled."""
        self._config = config
        self._replays = replays
        self._sums: dict[Any, Any] = {}  # Of the episodes under way.

    def changed(
        self, streams: Mapping[Stream, tuple[Any, Any]], known: RunningMeanStd
    ) -> tuple[dict[Stream, Any], RunningMeanStd]:
        """From each stream's rewards and ends of episodes, as [times] or [times, environments].

        Returns the rewards to learn from, and the moments of this batch's discounted sums.
        """
        clipped = {key: self._clipped(rewards) for key, (rewards, _) in streams.items()}
        sums = np.concatenate([[], *(self._summed(k, clipped[k], streams[k][1]) for k in streams)])
        if not sums.size:
            return clipped, RunningMeanStd()
        new = RunningMeanStd(sums.size, sums.mean(), np.square(sums - sums.mean()).sum())
        if self._replays:
            return clipped, new
        by = scale(known + new, self._config)
        return {key: scaled(own, by, self._config) for key, own in clipped.items()}, new

    def _clipped(self, rewards: Any) -> Any:
        rewards, bound = np.asarray(rewards, np.float64), self._config.clip_rewards
        if bound is True:
            return np.sign(rewards)
        return rewards.clip(-bound, bound) if bound else rewards

    def _summed(self, key: Hashable, rewards: Any, ends: Any) -> Any:
        total, sums = self._sums.pop(key, 0.0), np.empty(rewards.shape)
        for time, goes_on in enumerate(np.logical_not(ends)):
            sums[time] = total = total * self._config.gamma + rewards[time]
            total *= goes_on
        if np.any(total):
            self._sums[key] = total
        return sums.ravel()
