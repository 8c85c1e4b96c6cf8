"""A shop orders bread each evening. A loaf keeps for two days, and an episode is four weeks."""

import os

import gymnasium as gym
import numpy as np

PRICE, COST, DAYS = 4.0, 2.5, 28
SPLITS = {"train": (0, 0.6), "val": (0.6, 0.8), "test": (0.8, 1)}


class Shop(gym.Env):
    # Loaves left, the last week's mean demand, and tomorrow's weekday and chance of rain.
    observation_space = gym.spaces.Box(0, np.inf, (4,), np.float32)
    action_space = gym.spaces.Box(0, 300, (1,), np.float32)  # Loaves to order.

    def __init__(self, split="train"):
        path = os.environ["SM_CHANNEL_DATA"] + "/sales.csv"
        days = np.genfromtxt(path, delimiter=",", names=True)
        first, last = (int(share * len(days)) for share in SPLITS[split])
        self.weekday, self.rain, self.demand = (days[name][first:last] for name in days.dtype.names)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(7, len(self.demand) - DAYS))
        self.end, self.left, self.info = self.day + DAYS, 0, {"wasted": 0, "missed": 0}
        return self.observe(), {}

    def step(self, action):
        fresh, demand = round(float(action[0])), self.demand[self.day]
        sold = min(demand, self.left + fresh)
        wasted = max(self.left - demand, 0)  # Yesterday's loaves are sold first.
        self.left += fresh - sold - wasted
        self.info["wasted"] += wasted
        self.info["missed"] += demand - sold
        self.day += 1
        profit = PRICE * sold - COST * fresh
        return self.observe(), profit, False, self.day == self.end, dict(self.info)

    def observe(self):
        week = self.demand[self.day - 7 : self.day].mean()
        return np.float32([self.left, week, self.weekday[self.day], self.rain[self.day]])


def rule(observation):
    """What the shop does today: it tops up to last week's mean, and more for the weekend."""
    left, week, weekday, _ = observation
    return [np.clip(week * (1.5 if weekday >= 5 else 1.1) - left, 0, 300)]
