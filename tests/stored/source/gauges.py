import gymnasium as gym
import numpy as np


class Gauge(gym.Env):
    """Observations and rewards far from 1, so that scaled ones are told from raw ones."""

    observation_space = gym.spaces.Box(0, 2000, (2,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), 100.0 * action, self.steps == 5, False, {}

    def observe(self):
        return self.np_random.uniform(900, 1100, 2)


class Planes(Gauge):
    observation_space = gym.spaces.Box(0, 1, (4, 4, 2), np.uint8)

    def observe(self):
        return self.np_random.integers(0, 2, (4, 4, 2), np.uint8)
