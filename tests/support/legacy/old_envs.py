"""Environments as people wrote them for gym and NumPy 1."""

import gym
import numpy as np
from gym import spaces
from gym.utils import seeding
from scipy import stats


class Hotel(gym.Env):
    """Adds its action to a price, and puts the sum beside scalars. It has no `seed()`."""

    def __init__(self, env_config):
        self.nights = env_config.get("nights", 5)
        self.action_space = spaces.Box(-10, 10, shape=(1,))
        self.observation_space = spaces.Box(0, np.Inf, shape=(3,), dtype=np.float)

    def reset(self):
        self.price, self.night = 100.0, 0
        return np.array([self.price, 0, 0])

    def step(self, action):
        self.price = self.price + action
        self.night += 1
        booked = stats.norm.sf(self.price, 110, 20)
        print("night", self.night, "moved by", action[0])
        state = np.array([self.price, self.night, booked])
        return state, np.array([self.price * booked]), self.night == self.nights, {}


class Corridor(gym.Env):
    """No config, lists for observations, the old random methods, and never done by itself."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(-99, 99, shape=(2,))

    def __init__(self):
        self.seed()

    def seed(self, seed=None):
        self.np_random, seed = seeding.np_random(seed)
        return [seed]

    def reset(self):
        self.place = self.np_random.randint(0, 50)
        return [self.place, self.np_random.rand()]

    def step(self, action):
        self.place += 2 * int(action) - 1
        return [np.array([self.place]), np.float_(0)], int(action), np.bool8(False), None

    def render(self, mode="human"):
        assert mode == "rgb_array"
        return np.full((30, 50, 3), self.place + 100, np.uint8)


class Shared(Corridor):
    """All its instances are in one place."""

    where = [0]
    place = property(lambda self: self.where[0], lambda self, to: self.where.__setitem__(0, to))


class Careful(Hotel):
    """Checks and clips its action first, and needs a number only at the end of a long episode."""

    def step(self, action):
        assert self.action_space.contains(action)
        action = np.clip(action, self.action_space.low, self.action_space.high)
        self.night += 1
        return np.array([10 + action if self.night == 200 else 0, 0, 0]), 0, self.night == 200, {}


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class Newer(gym.Env):
    """gym's last API, with keywords, a Dict, and an action that must stay an array."""

    action_space = spaces.Box(-1, 1, shape=(1,))
    observation_space = spaces.Dict(at=spaces.Box(-9, 9, (1,), np.float64), lane=spaces.Discrete(2))

    def __init__(self, length=3):
        self.length = length

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return {"at": self.np_random.uniform(), "lane": 0}, {}

    def step(self, action):
        self.steps += 1
        push = np.clip(action, -1, 1)[0]
        return {"at": [push], "lane": 1}, push, False, self.steps == self.length, {}


gym.register("Corridor-v0", entry_point=Corridor, max_episode_steps=4)
