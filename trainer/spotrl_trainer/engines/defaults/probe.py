"""Plays an environment at random for a moment, to learn what its spaces do not say."""

import math
import random
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
from gymnasium import spaces

from spotrl_trainer.envs import making, seeding
from spotrl_trainer.envs.one_agent import AsOneAgent
from spotrl_trainer.envs.spaces import masks
from spotrl_trainer.envs.spaces.leaves import MASK, Space
from spotrl_trainer.rollout import vectorising

_EPISODES, _ORDERS = 5, 3
_LEAST_STEPS, _MOST_STEPS = 5, 10_000
_LONGEST_S = 0.5
_LEAST_SHUFFLED, _MOST_SHUFFLED, _SHUFFLING_S = 20, 1000, 1.0  # For each order of the actions.


@dataclass(frozen=True)
class Probe:
    spaces: dict[Any, tuple[Space, Space]]  # By agent.
    step_s: float = 0
    episode_steps: int | None = None  # Their limit, if episodes have one.
    usual_steps: float | None = None  # Of the episodes that ended.
    is_sparse: bool = False  # Whether random play meets no reward that depends on the state.
    own_share: float | None = None  # Of the rewards' variance: what the actions cause, if known.
    cost: vectorising.Cost | None = None  # Unless copies would disturb each other.
    vector_size: int | None = None  # Of a vector environment that is asked for one.


def probe_env(make_env: Callable[[], Any], is_simulator: bool) -> Probe:
    with seeding.repeatable(0), closing(make_env()) as env:
        by_agent = making.agent_spaces(env)
        is_single, size = None in by_agent, env.vector.count if env.vector else None
        step_s, episodes = _play(env if is_single else AsOneAgent(env))
        is_sparse, own_share = _shuffle(env, step_s) if is_single else (False, None)
        limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
    lengths = [steps for steps, _ in episodes]
    is_fixed = len(lengths) > 1 and len(set(lengths)) == 1
    cut = [steps for steps, truncated in episodes if truncated or is_fixed]
    measure = vectorising.measure_simulator if is_simulator else vectorising.measure
    usual = sum(lengths) / len(lengths) if lengths else None
    limit = max(cut, default=limit)
    step_s /= size or 1
    return Probe(by_agent, step_s, limit, usual, is_sparse, own_share, measure(make_env), size)


def _play(env: Any) -> tuple[float, list[tuple[int, bool]]]:
    """A step's seconds; and each ended episode's length, and whether it was truncated."""
    episodes, times, length = list[tuple[int, bool]](), list[float](), 0
    resets: list[float] = []
    with suppress(Exception):  # A fault will come again in training, which reports it.
        env.action_space.seed(0)
        obs, info = env.reset(seed=0)
        until = time.monotonic() + _LONGEST_S
        while len(times) < _LEAST_STEPS or (
            time.monotonic() < until and len(episodes) < _EPISODES and len(times) < _MOST_STEPS
        ):
            action, started = _allowed_action(env, obs, info), time.perf_counter()
            obs, _, terminated, truncated, info = env.step(action)
            times.append(time.perf_counter() - started)
            length += 1
            if terminated or truncated:
                episodes.append((length, truncated))
                started, (obs, info), length = time.perf_counter(), env.reset(), 0
                resets.append(time.perf_counter() - started)
    # Medians, since a step may have compiled something or waited for the processor.
    resetting_s = median(resets) * len(resets) / len(times) if resets else 0
    return median(times or [0]) + resetting_s, episodes


def _shuffle(env: Any, step_s: float) -> tuple[bool, float | None]:
    """Plays one episode's actions in other orders. Returns `is_sparse` and `own_share`.

    If the order never changes the return, neither do the states that it leads to. What every order
    earns at the same step is not the policy's doing, such as a price.
    """
    steps = min(int(_SHUFFLING_S / max(step_s, 1e-9)), _MOST_SHUFFLED)
    with suppress(Exception):
        if steps < _LEAST_SHUFFLED or _mask(env, *env.reset(seed=0)) is not None:
            return False, None
        actions = [env.action_space.sample() for _ in range(steps)]
        first = _rewards(env, actions)
        played, order = actions[: len(first)], random.Random(0)
        others = [_rewards(env, order.sample(played, len(played))) for _ in range(_ORDERS)]
        if len(first) < _LEAST_SHUFFLED or any(len(other) != len(first) for other in others):
            return False, None
        rewards = np.array([first, *others])  # [orders, steps]
        is_sparse = np.allclose(rewards.sum(1), sum(first), atol=0)
        own_share = rewards.var(0, ddof=1).mean() / (rewards.var() or math.inf)
        return bool(is_sparse), None if is_sparse else float(own_share)
    return False, None


def _rewards(env: Any, actions: list[Any]) -> list[float]:
    """Until the episode or the actions end."""
    env.reset(seed=0)
    rewards = []
    for action in actions:
        _, reward, terminated, truncated, _ = env.step(action)
        rewards.append(reward)
        if terminated or truncated:
            break
    return rewards


def _mask(env: Any, obs: Any, info: dict[Any, Any]) -> Any:
    return obs[MASK] if isinstance(obs, dict) and MASK in obs else masks.of(env, info)


def _allowed_action(env: Any, obs: Any, info: dict[Any, Any]) -> Any:
    space, mask = env.action_space, _mask(env, obs, info)
    if isinstance(space, spaces.Discrete) and mask is not None and masks.size(mask) == space.n:
        return space.sample(masks.flat(mask))
    return space.sample()
