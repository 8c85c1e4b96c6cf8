"""The tasks of `benchmarks.engine`: a spec for spotrl, and the same settings for its peers."""

import time
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np


class Pictures(gym.Env[Any, Any]):
    """Costs next to nothing, so that the network is what is timed."""

    observation_space = gym.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._frames = self.np_random.integers(256, size=(8, 84, 84, 4), dtype=np.uint8)
        self._steps = 0
        return self._frames[0], {}

    def step(self, action: Any) -> Any:
        self._steps += 1
        return self._frames[self._steps % 8], float(action == 0), False, self._steps == 200, {}


def slow_pendulum() -> gym.Env[Any, Any]:
    def after_a_while(reward: Any) -> Any:
        time.sleep(0.1)
        return reward

    return gym.wrappers.TransformReward(gym.make("Pendulum-v1"), after_a_while)


@dataclass(frozen=True)
class Task:
    spec: dict[str, Any]
    peers: dict[str, Any]  # The arguments of their algorithm's class.
    warm_up: int  # Steps before the clock starts: until all is started, and JAX has compiled.
    steps: int
    libraries: tuple[str, ...] = ("stable_baselines3",)
    threads: tuple[int, ...] = ()  # Stable-Baselines3's best, if a shorter task has shown it.


_BOTH = "stable_baselines3", "sbx"
_UNIFORM = {"type": "EpisodeReplayBuffer", "capacity": 100_000}
_SOON = {"num_steps_sampled_before_learning_starts": 1000, "replay_buffer_config": _UNIFORM}
_SHORT = {"min_sample_timesteps_per_iteration": 200}
# Updating in bursts is what the peers are fastest at, and spotrl's runners send steps likewise.
_BURSTS = {"train_freq": 25, "gradient_steps": 25, "learning_starts": 1000, "buffer_size": 100_000}
_MUJOCO: dict[str, Any] = {"n_steps": 256, "batch_size": 256, "n_epochs": 10}
_NATURE = [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"], [512, 7, 1, "valid"]]


def _layers(width: int) -> dict[str, Any]:
    return {"policy_kwargs": {"net_arch": [width, width]}}


TASKS = {
    "ppo-cartpole": Task(
        {"extends": "cartpole"},
        {"n_steps": 128, "batch_size": 256, "n_epochs": 8},
        61_440,
        163_840,
        _BOTH,
    ),
    "ppo-halfcheetah": Task(
        {"extends": "mujoco-ppo", "env": "HalfCheetah-v5"},
        _MUJOCO,
        49_152,
        122_880,
        _BOTH,
    ),
    "hopper": Task(  # To a trained policy, and so the one by which whole commands are compared.
        {"extends": "mujoco-ppo"},
        _MUJOCO | {"learning_rate": lambda left: 1e-4 + 9e-4 * left},
        4096,
        1_000_000,
        _BOTH,
        threads=(1,),
    ),
    "sac-pendulum": Task(
        {"extends": "pendulum-sac"}, _BURSTS | _layers(128) | {"batch_size": 128}, 1200, 3200, _BOTH
    ),
    "sac-halfcheetah": Task(
        {"extends": "mujoco-sac", "config": _SOON | _SHORT},
        _BURSTS | _layers(256) | {"batch_size": 256},
        1200,
        2200,
        _BOTH,
    ),
    "dqn-cartpole": Task(
        {
            "extends": "cartpole-dqn",
            "config": _SOON | {"n_step": 1, "dueling": False, "double_q": False},
        },
        _BURSTS | _layers(128) | {"batch_size": 64, "train_freq": 16, "gradient_steps": 32},
        2016,
        60_480,
    ),
    "td3-pendulum": Task(
        {"extends": "pendulum-td3"}, _BURSTS | _layers(256) | {"batch_size": 128}, 1200, 3200
    ),
    "ppo-images": Task(
        {
            "algorithm": "PPO",
            "env": "engine_tasks:Pictures",
            "config": {
                "num_envs_per_env_runner": 8,
                "train_batch_size_per_learner": 1024,
                "minibatch_size": 256,
                "num_epochs": 4,
                "model_config": {"conv_filters": _NATURE, "vf_share_layers": True},
            },
        },
        {"n_steps": 128, "batch_size": 256, "n_epochs": 4},
        1024,
        5120,
    ),
}
