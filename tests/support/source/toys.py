"""Small environments for tests."""

import copy
import ctypes
import sys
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
        if sys.argv[0].endswith("survey.py"):  # Orders are for training.
            return False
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


class Echo(gym.Env):
    """Over any spaces, which `SPACES` holds by name. It raises for an action outside its own."""

    SPACES = {
        "vector": spaces.Box(-1, 1, (3,)),
        "offset": spaces.Discrete(3, start=-1),
        "switches": spaces.MultiBinary((2, 2)),
        "whole": spaces.Box(-2, 3, (1,), np.int32),
        "matrix": spaces.Box(0.1, 0.7, (2, 2), np.float64),
        "half open": spaces.Box(0.5, np.inf, (2,)),
        "amounts": spaces.Dict(turn=spaces.Box(-3, 3, ()), gear=spaces.Box(1, 500, (2,), np.int16)),
        "choices": spaces.Tuple(
            [spaces.Discrete(2, start=5), spaces.MultiDiscrete([[2, 3]], start=[[1, -4]])]
        ),
        "mixed": spaces.Dict(size=spaces.Box(0, 2, (1,)), kind=spaces.Discrete(3, start=1)),
        "nested": spaces.Dict(
            {
                "arm": spaces.Dict(
                    angle=spaces.Box(-1, 1, (2, 1), np.float64), on=spaces.MultiBinary((2, 2))
                ),
                "board": spaces.MultiDiscrete(np.full((2, 3), 3), start=np.full((2, 3), -1)),
                "action": spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,), bool)]),
                "Last Seen": spaces.Discrete(4, start=2),
            }
        ),
        "pair": spaces.Tuple([spaces.Discrete(4), spaces.Box(-1, 1, (2,))]),
        "frames": spaces.Box(0, 255, (4, 20, 33), np.uint8),
        "camera": spaces.Dict(
            eye=spaces.Box(0, 255, (17, 24), np.uint8), arm=spaces.Box(-1, 1, (2,))
        ),
        "text": spaces.Dict(goal=spaces.Tuple([spaces.Text(5)])),
        "list": spaces.Sequence(spaces.Discrete(2)),
    }

    def __init__(self, observations="vector", actions="offset", infos=({},), length=6):
        self.observation_space = copy.deepcopy(self.SPACES[observations])
        self.action_space, self.infos, self.length = self.SPACES[actions], infos, length

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        info = self.infos[self.steps % len(self.infos)]
        return self.observation_space.sample(), 3.0, self.steps == self.length, False, info


class Forbidding(gym.Env):
    """One move in four is illegal. It says which by `how`, and pays nothing for it."""

    observation_space = action_space = spaces.Discrete(4)

    def __init__(self, how):
        self.how = how
        if how == "method":
            self.action_masks = self.allowed

    def allowed(self):
        return np.arange(4) != self.steps % 4

    def info(self):
        return {"action_mask": self.allowed()} if self.how == "info" else {}

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, self.info()

    def step(self, action):
        reward = float(self.allowed()[action])
        self.steps += 1
        return self.steps % 4, reward, self.steps == 12, False, self.info()


class Levels(Echo):
    """Pays its level."""

    level = 0

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.level, *rest


class Delayed(gym.Env):
    """Shows a target, takes an answer, and a step later pays up to 1 for how near it was."""

    observation_space = spaces.Box(-2, 2, (2,))

    def __init__(self, discrete=False):
        self.discrete = discrete
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target, self.earned = self.np_random.choice([-0.6, 0.6]), None
        return np.float32([self.target, 0]), {}

    def step(self, action):
        if self.earned is not None:
            return np.zeros(2, np.float32), self.earned, True, False, {}
        answer = 1.2 * action - 0.6 if self.discrete else action[0]
        self.earned = 1 - abs(answer - self.target)
        return np.float32([0, 1 + self.earned]).clip(-2, 2), 0.0, False, False, {}


class InUnits(Delayed):
    """Its observations, actions and rewards have this unit, and the first two an offset."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, discrete=False, unit=1.0):
        super().__init__(discrete)
        self.unit = unit
        if not discrete:
            self.action_space = spaces.Box(np.float32([2 * unit]), np.float32([4 * unit]))

    def reset(self, **options):
        return (np.float64(super().reset(**options)[0]) + 1000) * self.unit, {}

    def step(self, action):
        obs, reward, *rest = super().step(action if self.discrete else action / self.unit - 3)
        return (np.float64(obs) + 1000) * self.unit, reward * self.unit, *rest
