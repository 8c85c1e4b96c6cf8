"""Simulators as programs of their own: `python -m benchmarks.simulators speed|racer`."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import psutil

import spotrl

_HERE = Path(__file__).parent
_RACER = _HERE.parent / "examples/racer"


def _steps_per_s(engine: str, envs: int) -> float:
    """By how long the learner waited, after the first iteration."""
    spec = {
        "algorithm": "PPO",
        "engine": engine,
        "env": "slow_simulator:Client",
        "source": str(_HERE),
        "simulator": "python slow_simulator.py {port}",
        "config": {"num_envs_per_env_runner": envs, "train_batch_size_per_learner": 128 * envs},
        "primary": {"ray": {"num_cpus": 1}},
        "export": {"trial": False},
        "stop": {"time": "1h"},
    }
    with tempfile.TemporaryDirectory() as home, spotrl.connect(home=home) as client:
        run = client.submit(spec)
        assert isinstance(run, spotrl.Run)
        run.wait(lambda _: len(run.metrics()) >= 4)
        return fmean(128 * envs / line["sampling_s"] for line in run.metrics()[1:])


def speed() -> None:
    for engine in ("auto", "rllib"):
        one, eight = (_steps_per_s(engine, envs) for envs in (1, 8))
        print(f"engine {engine}: {one:.1f} steps a second, {eight:.1f} with 8: {eight / one:.1f}x")


def racer() -> None:
    """The example, losing a simulator, a secondary and the head."""
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as home, spotrl.connect(home=home) as client:
        run = client.submit(_RACER.with_suffix(".yaml"))
        assert isinstance(run, spotrl.Run)
        run.interrupt("secondary", after_checkpoints=2)
        run.interrupt("primary", after_checkpoints=4)
        run.wait(lambda status: status.latest)
        own = psutil.Process().children(recursive=True)
        next(process for process in own if process.cmdline()[1:2] == ["server.py"]).kill()
        status, took_s = run.wait(), time.monotonic() - started
        print(*(event.text for event in run.events() if event.kind != "phase"), sep="\n")
        print(f"{status.state} in {took_s:.0f} s, with {status.progress.env_crashes} crashes")
        print("the last training episodes:", run.metrics()[-1]["info"])
        folder = run.fetch(f"{home}/out")
        print("videos:", [path.name for path in (folder / "videos").iterdir()])
        returns = spotrl.evaluate(folder / "model", 20, [_RACER])
    print(
        f"the model's returns: {fmean(returns):.1f}, from {min(returns):.1f} to {max(returns):.1f}"
    )


if __name__ == "__main__":
    {"speed": speed, "racer": racer}[sys.argv[1]]()
