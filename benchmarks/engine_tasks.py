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


def vector_cartpole(num_envs: int) -> Any:
    return gym.make_vec("CartPole-v1", num_envs, "vector_entry_point")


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
_SOON: dict[str, Any] = {
    "num_steps_sampled_before_learning_starts": 1000,
    "replay_buffer_config": _UNIFORM,
}
_SHORT: dict[str, Any] = {"min_sample_timesteps_per_iteration": 200}
# Updating in bursts is what the peers are fastest at, and spotrl's runners send steps likewise.
_BURSTS = {"train_freq": 25, "gradient_steps": 25, "learning_starts": 1000, "buffer_size": 100_000}
_MUJOCO: dict[str, Any] = {"n_steps": 256, "batch_size": 256, "n_epochs": 10}
_NATURE = [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"], [512, 7, 1, "valid"]]


def _fixed(algorithm: str, env: str, layers: int, **config: Any) -> dict[str, Any]:
    """With nothing left to choose, so that a peer can be given the same."""
    network: dict[str, Any] = {"fcnet_hiddens": [layers] * 2} if algorithm != "TD3" else {}
    network |= config.pop("model_config", {})
    spec = {"algorithm": algorithm, "env": env, "defaults": "rllib"}
    return spec | {"config": config | {"model_config": network}}


_PPO: dict[str, Any] = {"num_envs_per_env_runner": 16, "minibatch_size": 256, "lambda_": 0.95}
_RELU: dict[str, Any] = {
    "model_config": {"fcnet_activation": "relu"},
    "min_time_s_per_iteration": 0,
}
CARTPOLE = _fixed(
    "PPO", "CartPole-v1", 64, **_PPO, train_batch_size_per_learner=2048, num_epochs=8, lr=1e-3,
    vf_loss_coeff=0.01, vf_clip_param=1e4, metrics_num_episodes_for_smoothing=50,
)  # fmt: skip
HOPPER = _fixed(
    "PPO", "Hopper-v5", 64, **_PPO, train_batch_size_per_learner=4096, num_epochs=10,
    lr=[[0, 1e-3], [1_000_000, 1e-4]], clip_param=0.2, use_kl_loss=False, vf_clip_param=1e8,
    observation_filter="MeanStdFilter", normalize_rewards=True, model_config={"free_log_std": True},
)  # fmt: skip
PENDULUM = _fixed(
    "SAC", "Pendulum-v1", 128, **_RELU, **_SOON, **_SHORT, train_batch_size_per_learner=128,
    actor_lr=2e-3, critic_lr=2e-3, alpha_lr=2e-3, gamma=0.98, tau=0.02,
)  # fmt: skip
_CHEETAH = _fixed("SAC", "HalfCheetah-v5", 256, **_RELU, **_SOON, **_SHORT, actor_lr=3e-4)
_DQN = _fixed(
    "DQN", "CartPole-v1", 128, **_RELU, **_SOON, num_envs_per_env_runner=16, training_intensity=8,
    train_batch_size_per_learner=64, dueling=False, double_q=False, td_error_loss_fn="mse", lr=6e-3,
)  # fmt: skip


def _layers(width: int) -> dict[str, Any]:
    return {"policy_kwargs": {"net_arch": [width, width]}}


TASKS = {
    "ppo-cartpole": Task(
        CARTPOLE,
        {"n_steps": 128, "batch_size": 256, "n_epochs": 8},
        61_440,
        163_840,
        _BOTH,
    ),
    "ppo-halfcheetah": Task(
        HOPPER | {"env": "HalfCheetah-v5"},
        _MUJOCO,
        49_152,
        122_880,
        _BOTH,
    ),
    "ppo-walker": Task(HOPPER | {"env": "Walker2d-v5"}, _MUJOCO, 8192, 61_440, threads=(1,)),
    "ppo-ant": Task(HOPPER | {"env": "Ant-v5"}, _MUJOCO, 8192, 49_152, threads=(1,)),
    "ppo-vector": Task(
        _fixed(
            "PPO",
            "engine_tasks:vector_cartpole",
            64,
            num_envs_per_env_runner=1024,
            num_env_runners=1,
            train_batch_size_per_learner=32_768,
            minibatch_size=2048,
            num_epochs=4,
            lambda_=0.95,
            lr=1e-3,
            use_kl_loss=False,
            vf_clip_param=1e4,
        ),
        {"n_steps": 32, "batch_size": 2048, "n_epochs": 4, "learning_rate": 1e-3},
        131_072,
        1_310_720,
    ),
    "ppo-memory": Task(
        _fixed(
            "PPO",
            "CartPole-v1",
            64,
            **_PPO,
            train_batch_size_per_learner=2048,
            num_epochs=8,
            model_config={"use_lstm": True, "lstm_cell_size": 64, "max_seq_len": 128},
        ),
        {"n_steps": 128, "batch_size": 256, "n_epochs": 8}
        | {"policy_kwargs": {"lstm_hidden_size": 64, "net_arch": [64, 64]}},
        4096,
        24_576,
        ("sb3_contrib",),
        threads=(1,),
    ),
    "hopper": Task(  # To a trained policy, and so the one by which whole commands are compared.
        HOPPER,
        _MUJOCO | {"learning_rate": lambda left: 1e-4 + 9e-4 * left},
        4096,
        1_000_000,
        _BOTH,
        threads=(1,),
    ),
    "sac-pendulum": Task(PENDULUM, _BURSTS | _layers(128) | {"batch_size": 128}, 1200, 3200, _BOTH),
    "sac-halfcheetah": Task(
        _CHEETAH,
        _BURSTS | _layers(256) | {"batch_size": 256},
        1200,
        2200,
        _BOTH,
    ),
    "dqn-cartpole": Task(
        _DQN,
        _BURSTS | _layers(128) | {"batch_size": 64, "train_freq": 16, "gradient_steps": 32},
        2016,
        60_480,
    ),
    "td3-pendulum": Task(
        _fixed("TD3", "Pendulum-v1", 256), _BURSTS | _layers(256) | {"batch_size": 128}, 1200, 3200
    ),
    "ppo-images": Task(
        {
            "algorithm": "PPO",
            "defaults": "rllib",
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
