"""`python -m benchmarks.engine [PART...]` times whole runs beside Stable-Baselines3 and SBX.

It needs `pip install -e '.[peers]'`. docs/performance.md describes each part. Each result is
printed as a line of JSON.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium as gym

import spotrl
from benchmarks.contenders import ours, wait_for
from benchmarks.engine_tasks import CARTPOLE, PENDULUM, TASKS
from spotrl_contract.storage.metrics import Line
from spotrl_trainer.engines import choice
from spotrl_trainer.engines.arrays.setup import ArraySetup

Results = Iterator[dict[str, Any]]

_ROUNDS = int(os.environ.get("ROUNDS", "3"))
_HERE = str(Path(__file__).parent)
# The peers do none of these. Checkpoints stay on, at their default.
_TRAINING_ONLY = {
    "source": _HERE, "export": {"episodes": 1}, "record": {"videos": False},
    "primary": {"ray": {"num_cpus": os.cpu_count()}},  # A local host would take only a quarter.
}  # fmt: skip


def _run(spec: dict[str, Any]) -> tuple[list[Line], float]:
    """Its metrics, and the seconds from the command's start until it has written the model."""
    with tempfile.TemporaryDirectory() as folder:
        path, started = Path(folder, "spec.json"), time.monotonic()
        path.write_text(json.dumps(spec))
        program = str(Path(sys.executable).with_name("spotrl"))
        command = [program, "run", str(path), "--out", f"{folder}/out"]
        variables = os.environ | {"SPOTRL_HOME": folder}
        subprocess.run(command, env=variables, check=True, stdout=subprocess.DEVNULL)
        lines = Path(folder, "out/metrics.jsonl").read_text().splitlines()
        return list(map(json.loads, lines)), time.monotonic() - started


def _steps_per_s(lines: list[Line], warm_up: int) -> float:
    first, *_, last = (line for line in lines if line["env_steps"] >= warm_up)
    return float((last["env_steps"] - first["env_steps"]) / (last["time"] - first["time"]))


def _parameters(spec: dict[str, Any]) -> int:
    sys.path.append(_HERE)
    algorithm = ArraySetup(choice.describe(spotrl.validate(spec)), gpus=0).recipe.build("cpu")
    return sum(optimizer.flat.values.numel() for optimizer in algorithm.optimizers.values())


def _peer(library: str, task: str, threads: int) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.engine_peer", library, task, str(threads)]
    started = time.monotonic()
    found = json.loads(subprocess.check_output(command).splitlines()[-1])
    return {**found, "threads": threads, "whole_s": time.monotonic() - started}


def _ours(name: str) -> dict[str, Any]:
    task = TASKS[name]
    spec = task.spec | _TRAINING_ONLY | {"stop": {"env_steps": task.steps}}
    lines, whole_s = _run(spec)
    speed = _steps_per_s(lines, task.warm_up)
    found = {"steps_per_s": speed, "parameters": _parameters(spec), "whole_s": whole_s}
    return found | {"return": lines[-1]["episode_return"] or 0}


def race(name: str) -> Results:
    """In turn, since a shared machine's speed drifts. The first round finds each peer's threads."""
    cores, libraries = os.cpu_count() or 1, TASKS[name].libraries
    counts = set(TASKS[name].threads or (1, cores))
    threads = {
        library: {cores} if library == "sbx" else counts for library in libraries
    }  # JAX chooses.
    runs = defaultdict(list)
    for _ in range(_ROUNDS):
        runs["spotrl"].append(_ours(name))
        for library in libraries:
            tried = (_peer(library, name, count) for count in threads[library])
            runs[library].append(best := max(tried, key=lambda run: run["steps_per_s"]))
            threads[library] = {best["threads"]}
    for contender, own in runs.items():
        pairs = zip(runs["spotrl"], own, strict=True)
        ratios = [round(we["steps_per_s"] / they["steps_per_s"], 2) for we, they in pairs]
        medians = {key: median(run[key] for run in own) for key in own[0]}
        yield {"of": contender, **medians, "ratio": median(ratios), "ratios": ratios}


def runners(algorithm: str) -> Results:
    """An environment that sleeps 100 ms a step, with the algorithm's defaults."""
    speeds = {}
    for count in (1, 8):
        config = {"num_env_runners": count, "num_cpus_per_env_runner": 0.1}
        spec: dict[str, Any] = {"env": "engine_tasks:slow_pendulum", "source": _HERE}
        # Two cores, since a learner that never waits keeps one to itself.
        with ours(config, algorithm=algorithm, primary={"ray": {"num_cpus": 2}}, **spec) as we:
            wait_for(we.lines, 3600)
            wait_for(lambda: we.lines()[-1]["env_steps"] > 5000, 3600)
            speeds[count] = _steps_per_s(we.lines(), warm_up=4000)
    yield {"steps_per_s": speeds, "ratio": speeds[8] / speeds[1]}


def head() -> Results:
    """All of the head's processor time, with so small an update that it hardly counts."""
    batch = {"train_batch_size_per_learner": 32_768, "minibatch_size": 32_768, "num_epochs": 1}
    config = batch | {"num_envs_per_env_runner": 32, "model_config": {"fcnet_hiddens": [2]}}
    with ours(config) as we:
        wait_for(we.lines)
        # Its runners are forks of it, and come later.
        process = next(p for p in we.processes("primary") if "spotrl_trainer.head" in p.cmdline())
        marks = []
        for iterations in (10, 60):
            wait_for(lambda: len(we.lines()) >= iterations)  # noqa: B023
            marks.append((time.time(), sum(process.cpu_times()[:2])))
        lines = we.lines()[9:]
    (began, used_before), (ended, used) = marks
    head_s = (used - used_before) / (ended - began) / _steps_per_s(lines, 0)
    sampled_s = sum(line["runner_s"] for line in lines) / (32_768 * len(lines))
    yield {"head_us": head_s * 1e6, "runner_us": sampled_s * 1e6, "env_us": _cartpole_s() * 1e6}


def returns(spec: dict[str, Any], steps: int) -> Results:
    """Five seeds on each engine, each of which plays 20 episodes after the same steps."""
    spec = spec | {"stop": {"env_steps": steps}, "checkpoint": {"every": "1h"}}
    for engine, seed in itertools.product(("auto", "rllib"), range(1, 6)):
        with ours(**spec, engine=engine, seed=seed, evaluation={"episodes": 20}) as we:
            last = we.run.wait(lambda status: status.training_ending).checkpoint("latest")
        yield {"engine": engine, "seed": seed, "return": last and last.score}


def teams() -> Results:
    """The same chosen settings and steps on each engine."""
    spec = {"env": "mpe2.simple_spread_v4:parallel_env", "seed": 1, "stop": {"env_steps": 30_000}}
    for engine in ("auto", "rllib"):
        lines, _ = _run(spec | _TRAINING_ONLY | {"engine": engine})
        speed = _steps_per_s(lines, 2000)
        yield {"engine": engine, "steps_per_s": speed, "return": lines[-1]["episode_return"]}


def _cartpole_s(steps: int = 100_000) -> float:
    env, started = gym.make("CartPole-v1"), time.monotonic()
    env.reset()
    for step in range(steps):
        if any(env.step(step % 2)[2:4]):
            env.reset()
    return (time.monotonic() - started) / steps


PARTS: dict[str, Callable[[], Results]] = {
    **{name: partial(race, name) for name in TASKS},
    "runners-ppo": partial(runners, "PPO"),
    "runners-sac": partial(runners, "SAC"),
    "head": head,
    "teams": teams,
    "returns-ppo": partial(returns, CARTPOLE, 40_000),
    "returns-sac": partial(returns, PENDULUM, 3_600),
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - PARTS.keys():
        sys.exit(f"there is no part {unknown.pop()}; there are {', '.join(PARTS)}")
    for part in sys.argv[1:] or PARTS:
        for result in PARTS[part]():
            print(json.dumps({"part": part} | result), flush=True)
