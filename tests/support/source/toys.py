"""Small environments for tests."""

import copy
import ctypes
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Puppet(gym.Env):
    """Does what a file in `orders` says: throw, segfault or hang once, or from now on pay well."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, orders="/nonexistent", step_s=0.0, broken=False):
        self.orders, self.step_s, self.broken = Path(orders), step_s, broken

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        return self.np_random.normal(100, 5, 2).astype(np.float32)

    def ordered(self, name):
        try:
            (self.orders / name).unlink()
        except FileNotFoundError:
            return False
        return True

    def step(self, action):
        if self.broken or self.ordered("throw"):
            raise ValueError("the puppet's string broke")
        if self.ordered("segfault"):
            ctypes.string_at(0)
        time.sleep(10_000 if self.ordered("hang") else self.step_s)
        self.steps += 1
        reward = 100.0 if (self.orders / "pay").exists() else 0.0
        return self.observe(), reward, self.steps == 5, False, {}


class Guess(gym.Env):
    """Short episodes over whichever spaces a test names. A masked action raises."""

    OBSERVATIONS = {
        "vector": spaces.Box(-50, 150, (3,), np.float64),
        "discrete": spaces.Discrete(5, start=1),
        "image": spaces.Box(0, 255, (42, 42, 3), np.uint8),
        "dict": spaces.Dict(a=spaces.Box(-1, 1, (2, 2)), b=spaces.MultiDiscrete([2, 3])),
        "masked": spaces.Dict(action_mask=spaces.MultiBinary(3), z=spaces.Box(-1, 1, (2,))),
    }
    ACTIONS = {
        "discrete": spaces.Discrete(3),
        "multi": spaces.MultiDiscrete([2, 4]),
        "continuous": spaces.Box(np.float32([-2, 10]), np.float32([2, 30])),
    }

    def __init__(self, observations="vector", actions="discrete", reward=None, step_s=0.0):
        self.observation_space = copy.deepcopy(self.OBSERVATIONS[observations])
        self.action_space, self.reward, self.step_s = self.ACTIONS[actions], reward, step_s

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        seen = self.observation_space.sample()
        self.mask = seen.get("action_mask") if isinstance(seen, dict) else None
        if self.mask is not None:
            self.mask[self.steps % 3] = 1
        return seen

    def step(self, action):
        assert self.action_space.contains(action), action
        assert self.mask is None or self.mask[action], "a masked action was taken"
        time.sleep(self.step_s)
        self.steps += 1
        reward = float(self.reward or np.sum(action) / 10)
        return self.observe(), reward, self.steps == 6, False, {"cost": -reward}
