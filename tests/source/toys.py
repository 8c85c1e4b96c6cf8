"""Small environments for tests."""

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
