"""`python -m benchmarks.engine_peer LIBRARY TASK THREADS` trains once, and prints JSON."""

import importlib
import json
import sys
import time
from functools import partial
from statistics import fmean
from typing import Any

import gymnasium as gym
import torch

import spotrl
from benchmarks.engine_tasks import TASKS, Pictures, vector_cartpole


def _parameters(policy: Any) -> int:
    """Those that are learned, and so without target networks."""
    if isinstance(policy, torch.nn.Module) and not hasattr(policy, "actor_state"):
        return sum(
            parameter.numel()
            for name, parameter in policy.named_parameters()
            if "target" not in name
        )
    leaves = importlib.import_module("jax").tree.leaves
    states = [getattr(policy, f"{name}_state", None) for name in ("actor", "vf", "qf")]
    return sum(leaf.size for state in states if state for leaf in leaves(state.params))


def _vector(count: int) -> Any:
    """The least that Stable-Baselines3 needs around it. It learns from reset steps too."""
    from stable_baselines3.common.vec_env import VecEnv

    env, infos = vector_cartpole(count), [dict[str, Any]() for _ in range(count)]

    def step(_: Any, actions: Any) -> Any:
        obs, rewards, terminated, truncated, _ = env.step(actions)
        return obs, rewards, terminated | truncated, infos

    methods: dict[str, Any] = dict.fromkeys(VecEnv.__abstractmethods__, lambda *_: [None] * count)
    methods |= {"step": step, "reset": lambda _: env.reset()[0]}
    return type("Vector", (VecEnv,), methods)(
        count, env.single_observation_space, env.single_action_space
    )


def main(library: str, name: str, threads: str) -> None:
    sys.modules["tensorflow"] = None  # type: ignore[assignment]  # It is spotrl's, and slows them.
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(int(threads))
    task = TASKS[name]
    spec = spotrl.validate(task.spec | {"stop": {"env_steps": task.steps}})
    images = spec.env == "engine_tasks:Pictures"
    make = Pictures if images else partial(gym.make, spec.env or "")
    count = spec.config.get("num_envs_per_env_runner", 1)
    envs = _vector(count) if name == "ppo-vector" else make_vec_env(make, count)
    if "observation_filter" in spec.config:
        envs = VecNormalize(envs, norm_reward=spec.config.get("normalize_rewards", False))
    kind, policy = spec.algorithm or "", "CnnPolicy" if images else "MlpPolicy"
    if library == "sb3_contrib":
        kind, policy = "RecurrentPPO", "MlpLstmPolicy"
    model = getattr(importlib.import_module(library), kind)(policy, envs, **task.peers)
    model.learn(task.warm_up)
    started, before = time.monotonic(), model.num_timesteps
    model.learn(task.steps - before, reset_num_timesteps=False)
    speed = (model.num_timesteps - before) / (time.monotonic() - started)
    found = {"steps_per_s": speed, "parameters": _parameters(model.policy)}
    print(
        json.dumps(
            found | {"return": fmean([episode["r"] for episode in model.ep_info_buffer] or [0])}
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
