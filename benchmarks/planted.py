"""One easy task, and ways of breaking it that a diagnosis should name."""

from typing import Any

import gymnasium as gym
import numpy as np

# By fault: the kind of finding that names it.
FAULTS = {
    "constant_reward": "reward",
    "unreachable_goal": "reward",
    "constant_observation": "constant",
    "wrong_units": "outside",
    "no_end": "endless",
    "ignored_action": "actions",
    "narrow_actions": "bound",
    "drowned_reward": "critic",
    "safe_trap": "exploration",
    "hidden_target": "gain",
    "other_data": "gap",
}


class Aim(gym.Env[Any, Any]):
    """It is shown a target at each step, and is rewarded for naming it."""

    observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, fault: str = "", split: str = "train", is_choice: bool = False) -> None:
        self._fault, self._split = fault, split
        is_choice |= fault in ("safe_trap", "hidden_target", "constant_observation", "wrong_units")
        self.action_space = gym.spaces.Discrete(5) if is_choice else gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._steps, self._missed = 0, 0.0
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        reward, self._steps = self._reward(action), self._steps + 1
        self._missed -= reward
        truncated = self._steps == 20 and self._fault != "no_end"
        return self._observe(), reward, False, truncated, {"missed": self._missed}

    def _reward(self, action: Any) -> float:
        target, fault = self._target, self._fault
        if isinstance(self.action_space, gym.spaces.Discrete):
            hit = float(action == int((target + 1) * 2.5))
            is_lucky = hit and self.np_random.random() < 0.5
            return (0.0 if action == 2 else 41.0 * is_lucky - 20) if fault == "safe_trap" else hit
        aim = 0 if fault == "ignored_action" else float(action[0])
        miss = abs(aim - (-target if self._split != "train" else target))
        return float(
            {
                "constant_reward": 1,
                "unreachable_goal": miss == 0,
                "narrow_actions": -abs(aim - target - 5),
                "drowned_reward": self.np_random.normal(-miss, 300),
            }.get(fault, -miss)
        )

    def _observe(self) -> Any:
        self._target, other = self.np_random.uniform(-1, 1, 2)
        shown = {
            "constant_observation": [0, 0],
            "hidden_target": [other, -other],
            "wrong_units": [1000 * other, other],
        }
        return np.array(shown.get(self._fault, [self._target, other]), np.float32)
