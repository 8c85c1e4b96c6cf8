"""Environments as people really write them, each of which once trained wrongly in silence."""

import os
import random
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import (
    NormalizeObservation,
    NormalizeReward,
    RecordEpisodeStatistics,
    TransformObservation,
    TransformReward,
)

MOST = np.finfo(np.float32).max


class Quiz(gym.Env):
    """Ten questions, each a sign that `show` turns into an observation. The best return is 10."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, prize=1.0):
        self.prize = float(prize)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.ask(), {}

    def step(self, action):
        assert not np.isnan(action).any()
        self.steps += 1
        reward = self.prize * float((np.ravel(action)[0] > 0) == self.answer)
        return self.ask(), reward, self.steps == 10, False, {}

    def ask(self):
        self.answer = int(self.np_random.integers(2))
        return self.show(self.answer)

    def show(self, answer):
        return np.float32([2 * answer - 1])


class Planes(Quiz):
    """Beside planes of 0 and 1 there may be one with real pixels."""

    def __init__(self, side=4, brightest=1):
        super().__init__()
        high = np.ones((side, side, 3), np.uint8)
        high[..., 2] = brightest
        self.observation_space = spaces.Box(0 * high, high, dtype=np.uint8)

    def show(self, answer):
        planes = np.zeros(self.observation_space.shape, np.uint8)
        planes[1, 1, answer] = 1
        return planes


class Clock(Quiz):
    """A Unix time, in the first or the second half of its minute."""

    def __init__(self, declared="float64", in_a_dict=False):
        super().__init__()
        space, self.in_a_dict = spaces.Box(0, 2e9, (1,), np.dtype(declared).type), in_a_dict
        self.observation_space = (
            spaces.Dict(at=space, dial=Quiz.observation_space) if in_a_dict else space
        )

    def show(self, answer):
        at = np.array([1_700_000_000 + 30 * answer])
        return {"at": at, "dial": np.float32([0.5])} if self.in_a_dict else at


class Unlimited(Quiz):
    def __init__(self, most=MOST, dtype="float32"):
        super().__init__()
        self.action_space = spaces.Box(-most, most, (2,), np.dtype(dtype).type)


class Gauge(Quiz):
    observation_space = spaces.Box(0, 2000, (1,))

    def show(self, answer):
        return np.float32([1000 + answer])


class Running(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean = 0.0

    def observation(self, observation):
        self.mean += 0.01 * (observation - self.mean)
        return observation - self.mean


class Noisy(gym.ObservationWrapper):
    def observation(self, observation):
        return observation + np.random.default_rng().normal(size=1)


class Delayed(gym.ObservationWrapper):
    """It does not forget at a reset, but learns nothing either."""

    last = np.float32([0])

    def observation(self, observation):
        self.last, shown = observation, self.last
        return shown


def as_cleanrl_does(change=lambda observation: np.clip(observation, -10, 10)):
    env = NormalizeObservation(RecordEpisodeStatistics(Gauge()))
    env = NormalizeReward(TransformObservation(env, change, env.observation_space))
    return TransformReward(env, lambda reward: np.clip(reward, -10, 10))


def bent():
    return as_cleanrl_does(np.tanh)


def frozen():
    env = NormalizeObservation(Gauge())
    env.obs_rms.mean, env.update_running_mean = np.float32([1000]), False
    return env


def by_a_closure():
    seen = []

    def centred(observation):
        seen.append(observation)
        return observation - np.mean(seen)

    return TransformObservation(Gauge(), centred, None)


def sb3_vector():
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    return VecNormalize(DummyVecEnv([Unlimited]))


class Lucky(Quiz):
    """Its luck is from the global generators. How long an episode is depends on the actions."""

    def __init__(self):
        super().__init__()
        self.field = random.random()

    def reset(self, *, seed=None, options=None):
        self.luck = random.random() + np.random.rand() + self.field
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, ended, *rest = super().step(action)
        ended |= self.steps >= 3 + action
        return observation, self.luck + np.random.rand() if self.steps <= 3 else 0, ended, *rest


class Faulty(Quiz):
    observation_space = spaces.Dict(prices=spaces.Box(-np.inf, np.inf, (2, 3)))

    def __init__(self, price=0.0, prize=1.0, at=5, sleep_s=0.0):
        super().__init__(prize)
        self.price, self.at, self.sleep_s, self.shown = float(price), at, sleep_s, 0

    def show(self, answer):
        prices, self.shown = np.zeros((2, 3)), self.shown + 1
        if self.shown == self.at:
            prices[1, 2] = self.price
            time.sleep(self.sleep_s)
        return {"prices": prices}


class TwoFaced(Quiz):
    """It shows the wrong sign wherever `FLIP` is set."""

    def show(self, answer):
        return super().show(answer != ("FLIP" in os.environ))


class Last(Quiz):
    """Only the last of an episode's three steps pays."""

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps / 3]), float(self.steps == 3), self.steps == 3, False, {}


class Surveyor(Quiz):
    """Pays for each thing that is as it would be in plain Python, or on SageMaker."""

    def __init__(self, home):
        super().__init__()
        self.home = home

    def step(self, action):
        observation, *_ = super().step(action)
        found = (
            float((Path(os.environ["SM_CHANNEL_DATA"]) / "price").read_text()),
            10 * (str(Path.home()) == self.home),
            100 * (not any(name.startswith("SDL_") for name in os.environ)),
        )
        return observation, sum(found), True, False, {}


def stuck(mark):
    Path(mark).touch()
    threading.Event().wait()
