"""Sell 320 seats over 20 days. Late buyers will pay more, and an unsold seat earns nothing."""

from typing import Any

import gymnasium as gym
import numpy as np

SEATS, DAYS, VISITORS_A_DAY = 320, 20, 20


class Tickets(gym.Env[Any, Any]):
    observation_space = gym.spaces.Box(0, 1, (2,))  # The share of days gone, and of seats left.
    action_space = gym.spaces.Box(20, 300, (1,))  # Today's price.

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self.day, self.seats = 0, SEATS
        return self.observe(), {}

    def observe(self) -> Any:
        return np.array([self.day / DAYS, self.seats / SEATS], np.float32)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, int]]:
        price = float(action[0])
        typical_budget = 60 + 160 * self.day / (DAYS - 1)
        visitors = self.np_random.poisson(VISITORS_A_DAY)
        budgets = self.np_random.normal(typical_budget, 0.25 * typical_budget, visitors)
        sold = min(int((budgets >= price).sum()), self.seats)
        self.day, self.seats = self.day + 1, self.seats - sold
        ended = self.day == DAYS or self.seats == 0
        return self.observe(), price * sold, ended, False, {"unsold": self.seats}
