"""Vector environments, and environments of several agents."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Counter(gym.Env):
    """It shows how many steps it has taken, and pays 1 for each. Some episodes are truncated."""

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.length = 0, self.np_random.integers(3, 5)
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        is_over, info = self.steps == self.length, {"steps": self.steps}
        return np.float32([self.steps]), 1.0, is_over and self.steps == 3, self.steps == 4, info


def vector(num_envs, mode="NextStep"):
    if mode == "sb3":
        from stable_baselines3.common.vec_env import DummyVecEnv

        return DummyVecEnv([Counter] * num_envs)
    return gym.vector.SyncVectorEnv([Counter] * num_envs, autoreset_mode=mode)


def three():
    return vector(3)


class Recall(gym.Env):
    """A cue is shown once, and must be named three steps later. Action 2 is always masked."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(3)

    def action_masks(self):
        return [1, 1, 0]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.cue = 0, self.np_random.integers(2)
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.steps += 1
        return (
            np.float32([0]),
            float(self.steps == 4 and action == self.cue),
            self.steps == 4,
            False,
            {},
        )


class Relay:
    """Each agent is paid for repeating what it sees. One leaves early, and one comes late."""

    possible_agents = ["early", "late", "always"]
    PRESENT = {"early": range(2), "late": range(3, 6), "always": range(6)}

    def observation_space(self, agent):
        return spaces.Discrete(2)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.time, self.draws = 0, np.random.default_rng(seed)
        return self.observe(), {}

    def observe(self):
        self.agents = [agent for agent, times in self.PRESENT.items() if self.time in times]
        self.shown = {agent: self.draws.integers(2) for agent in self.agents}
        return dict(self.shown)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        rewards = {agent: float(action == self.shown[agent]) for agent, action in actions.items()}
        self.time += 1
        observations = dict.fromkeys(actions, 0) | self.observe()
        left = {agent: agent not in self.agents for agent in observations}
        return observations, rewards, left, dict.fromkeys(left, False), {}

    def close(self):
        pass


def shared(agent, episode):
    return "shared"


class Static(gym.Env):
    """No two of its frames are alike."""

    observation_space = spaces.Box(0, 255, (32, 32), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 50
        return self._frame(), {}

    def step(self, action):
        self.left -= 1
        return self._frame(), float(action), False, not self.left, {}

    def _frame(self):
        return self.np_random.integers(0, 256, (32, 32), np.uint8)


class Weather(Counter):
    """It draws its rewards from NumPy's global generator."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.random.normal(), *rest


class Strict(gym.Env):
    observation_space = spaces.Dict(x=spaces.Box(0, 1, (1,)), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 3
        return self._seen(), {}

    def step(self, action):
        assert action == self.only
        self.left -= 1
        return self._seen(), 1.0, not self.left, False, {}

    def _seen(self):
        self.only = self.np_random.integers(3)
        return {"x": np.zeros(1, np.float32), "action_mask": np.eye(3, dtype=np.int8)[self.only]}


def strict():
    return gym.vector.SyncVectorEnv([Strict] * 4)


class Duel(ParallelEnv):
    """Of one step, which the higher action wins."""

    possible_agents = ("a", "b")

    def observation_space(self, agent):
        return Counter.observation_space

    def action_space(self, agent):
        return Counter.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return {agent: np.zeros(1, np.float32) for agent in self.agents}, {}

    def step(self, actions):
        obs, self.agents = self.reset()[0], []
        lead = float(actions["a"] - actions["b"])
        infos = {agent: {"score": own} for agent, own in actions.items()}
        flags = dict.fromkeys(obs, True), dict.fromkeys(obs, False)
        return obs, {"a": lead, "b": -lead}, *flags, infos
