"""`python -m benchmarks.untuned [TASK...]` trains from an environment and a stop rule alone.

docs/performance.md gives the method. Each run is printed as a line of JSON, and then the scores.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.stats import trim_mean

import spotrl

_EPISODES = 20
# The steps, and the return of the PPO that RL Baselines3 Zoo (DLR-RM) tuned for each task.
TASKS = {
    "CartPole-v1": (100_000, 500),
    "Pendulum-v1": (100_000, -172),
    "MountainCarContinuous-v0": (100_000, 88.3),
    "MountainCar-v0": (1_000_000, -110.4),
    "LunarLander-v3": (1_000_000, 242),
    "Hopper-v5": (1_000_000, 2410),
    "HalfCheetah-v5": (1_000_000, 5819),
    "Swimmer-v5": (1_000_000, 282),
    # The recipe was not tuned on these.
    "Acrobot-v1": (1_000_000, -73.5),
    "LunarLanderContinuous-v3": (1_000_000, 271),
    "Walker2d-v5": (1_000_000, 3479),
    "Ant-v5": (1_000_000, 1327),
}


def in_other_units(task: str, unit: float) -> gym.Env[Any, Any]:
    """Observations are offset and scaled by it, and actions and rewards by its inverse."""
    env = gym.make(task)
    space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float64)
    env = gym.wrappers.TransformObservation(env, lambda obs: (obs + np.float64(10)) * unit, space)
    if isinstance(env.action_space, gym.spaces.Box):
        env = gym.wrappers.RescaleAction(env, np.float32(0), np.float32(1 / unit))
    return gym.wrappers.TransformReward(env, lambda reward: float(reward) / unit)


def ours(task: str, seed: int, unit: float) -> tuple[float, list[str]]:
    """The exported model's return, and each diagnosis that the run was ever given."""
    spec: dict[str, Any] = {"env": task, "seed": seed, "stop": {"env_steps": TASKS[task][0]}}
    spec |= {"record": {"videos": False}, "export": {"episodes": _EPISODES}}
    if unit != 1:
        spec |= {"env": "untuned:in_other_units", "env_config": {"task": task, "unit": unit}}
        spec["source"] = str(Path(__file__).parent)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "spec.json")).write_text(json.dumps(spec))
        program = str(Path(sys.executable).with_name("spotrl"))
        command = [program, "run", str(path), "--out", f"{folder}/out"]
        subprocess.check_output(command, env=os.environ | {"SPOTRL_HOME": folder})
        card = json.loads(Path(folder, "out/model/card.json").read_text())
        with spotrl.connect(home=folder) as client:
            run = client.run("spec")
            assert isinstance(run, spotrl.Run)
            warned = [event.text for event in run.events() if event.kind == "warning"]
        return float(card["episode_return"] * unit), warned


def peer(task: str, seed: int, unit: float) -> tuple[float, list[str]]:
    """Stable-Baselines3's PPO with its defaults, in a process of its own."""
    script = f"""if True:
        import sys; sys.modules["tensorflow"] = None
        import gymnasium as gym, torch
        from stable_baselines3 import PPO
        from stable_baselines3.common.evaluation import evaluate_policy
        torch.set_num_threads(1)
        torch.distributions.Distribution.set_default_validate_args(False)  # It only takes time.
        model = PPO("MlpPolicy", "{task}", seed={seed}).learn({TASKS[task][0]})
        print(evaluate_policy(model, gym.make("{task}"), {_EPISODES}, warn=False)[0])"""
    return float(subprocess.check_output([sys.executable, "-c", script]).split()[-1]), []


def random_play(task: str) -> float:
    env, total = gym.make(task), 0.0
    env.action_space.seed(0)
    for episode in range(_EPISODES):
        env.reset(seed=episode)
        is_over = False
        while not is_over:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total, is_over = total + float(reward), terminated or truncated
    return total / _EPISODES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="TASK")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--unit", type=float, default=1)
    parser.add_argument("--parallel", type=int, default=os.cpu_count())
    parser.add_argument("--peer", action="store_true")
    given = parser.parse_args()
    floors = {task: random_play(task) for task in given.tasks}

    def scored(run: tuple[int, str]) -> tuple[str, float]:
        (seed, task), started = run, time.monotonic()
        found, warned = (peer if given.peer else ours)(task, seed, given.unit)
        score = (found - floors[task]) / (TASKS[task][1] - floors[task])
        line = {"task": task, "seed": seed, "return": round(found, 1), "score": round(score, 3)}
        line |= {"diagnoses": warned}
        print(json.dumps(line | {"seconds": round(time.monotonic() - started)}), flush=True)
        return task, score

    with ThreadPoolExecutor(given.parallel) as pool:
        scores = list(pool.map(scored, product(given.seeds, given.tasks)))
    means = {task: fmean(score for own, score in scores if own == task) for task in given.tasks}
    overall = trim_mean([score for _, score in scores], 0.25)
    print(json.dumps({"interquartile_mean": overall, "worst": min(means.values()), **means}))


if __name__ == "__main__":
    main()
