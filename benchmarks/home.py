"""`python -m benchmarks.home` times commands in a year's home and in an empty one.

It writes 5 GB under the temporary folder. Each result is printed as a line of JSON.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import psutil

import spotrl
from simulator.world import World
from spotrl_contract.protocol import keys
from spotrl_contract.storage import metrics
from spotrl_local import api

_RUNS = 1000
_BYTES_EACH = 5_000_000
_ROUNDS = 5
_SPEC = Path(__file__).parent.parent / "examples/cartpole.yaml"


def _write(path: Path, body: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(body)


def fill(home: Path) -> None:
    """With copies of one simulated run, which has two secondaries."""
    with World(offset_s=-5 * 365 * 86_400) as world:
        world.submit("sample", secondary={"count": 2})
        world.run_for(5)
        world.finish()
    own, weights = keys.RunKeys("sample"), os.urandom(_BYTES_EACH)
    for name in (f"run-{number}" for number in range(_RUNS)):
        for key in world.s3.keys(own.root):
            body = world.s3.items[key].body.replace(b"sample", name.encode())
            _write(home / "bucket" / key.replace("sample", name), body)
        _write(home / "bucket" / keys.RunKeys(name).output / "weights", weights)
        for job, described in world.sagemaker.jobs.items():
            renamed = described | {"TrainingJobName": f"{name}-{job}"}
            _write(home / "jobs" / f"{name}-{job}.json", api.to_json(renamed))
    began = world.record("sample").created_at.timestamp()
    for name, iterations in (("run-1", 1000), ("run-2", 100_000)):
        for first in range(1, iterations, 200):
            lines = (json.dumps(_line(n, began)) for n in range(first, first + 200))
            _write(home / "bucket" / metrics.chunk_key(name, 1, first), "\n".join(lines).encode())


def _line(n: int, began: float) -> metrics.Line:
    counts = {"epoch": 1, "iteration": n, "env_steps": 2048 * n, "episodes": 9 * n}
    times = {"time": began + n / 7, "training_s": n / 7, "sampling_s": 0.05, "runner_s": 0.1}
    losses = dict.fromkeys(["policy_loss", "vf_loss", "mean_kl_loss", "total_loss"], 1 / (n + 2))
    learner = {"entropy": 1 / (n + 6), "explained_variance": 1 - 1 / (n + 6)}
    nodes = {"primary": 1024, "secondary.0.0": 512, "secondary.0.1": 512}
    groups = {"losses": losses, "learner": learner, "steps_by_node": nodes}
    return counts | times | groups | {"episode_return": n**0.5}


def command(home: Path, *arguments: str | Path) -> dict[str, float]:
    program, started = Path(sys.executable).with_name("spotrl"), time.monotonic()
    variables = os.environ | {"SPOTRL_HOME": str(home)}
    subprocess.run([program, *arguments], env=variables, check=True, stdout=subprocess.DEVNULL)
    return {"seconds": time.monotonic() - started}


def start(home: Path) -> dict[str, float]:
    """Until the primary has booted and been granted its epoch."""
    started = time.monotonic()
    with spotrl.connect(home=home) as client:
        run = client.submit(_SPEC, {"secondary": None})
        assert isinstance(run, spotrl.Run)
        while not run.status().epoch:
            time.sleep(0.05)
        (cloud,) = psutil.Process().children()
        found = {"seconds": time.monotonic() - started, "mb": cloud.memory_info().rss / 1e6}
        run.stop()
        run.wait()
        run.delete()
    return found


def main(full: Path, empty: Path) -> None:
    fill(full)
    parts: dict[str, Callable[[], dict[str, float]]] = {
        "validate": partial(command, full, "validate", _SPEC),
        "list": partial(command, full, "list"),
        "status": partial(command, full, "status", "run-0"),
        "report of 1,000": partial(command, full, "report", "run-1", "--out", full),
        "report of 100,000": partial(command, full, "report", "run-2", "--out", full),
        "start, empty": partial(start, empty),
        "start, full": partial(start, full),
    }
    rounds = [{name: part() for name, part in parts.items()} for _ in range(_ROUNDS)]
    for name, first in rounds[0].items():
        medians = {
            key: round(median(measured[name][key] for measured in rounds), 2) for key in first
        }
        print(json.dumps({"part": name} | medians))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "full"), Path(folder, "empty"))
