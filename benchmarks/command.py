"""What it costs to run a script under spotrl: `python -m benchmarks.command speed|memory`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import spotrl
from spotrl_trainer.command.reports import Reports

_EXAMPLE = Path(__file__).parents[1] / "examples/sb3-sac.yaml"
_STEPS = 4000
_ROUNDS = 5
# The local cloud stands in for S3 and Lambda, and has the second core.
_ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def _rate(points: list[tuple[int, float]]) -> float:
    """By the times in the script's own events, from its first to its last."""
    return (points[-1][0] - points[0][0]) / (points[-1][1] - points[0][1])


def _alone(folder: Path) -> float:
    reports = Reports(folder / "unused", [folder])
    script = [sys.executable, str(_EXAMPLE.with_name("sb3") / "train.py"), f"--steps={_STEPS}"]
    subprocess.run(
        script, cwd=folder, env=os.environ | _ONE_THREAD, check=True, capture_output=True
    )
    return _rate(sorted((point.env_steps or 0, point.time) for point in reports.board(final=True)))


def _under_spotrl(folder: Path) -> float:
    with spotrl.connect(home=folder) as client:
        run = client.submit(_EXAMPLE, {"hyperparameters.steps": _STEPS, "environment": _ONE_THREAD})
        assert isinstance(run, spotrl.Run)
        assert run.wait().checkpoints_committed > 2
        return _rate([(line["env_steps"], line["time"]) for line in run.metrics()])


def speed() -> None:
    ratios = []
    for number in range(_ROUNDS):
        rates = {}
        for way in (_alone, _under_spotrl)[:: 1 if number % 2 else -1]:
            with tempfile.TemporaryDirectory() as folder:
                rates[way] = way(Path(folder))
        ratios.append(rates[_under_spotrl] / rates[_alone])
        print(f"alone {rates[_alone]:.1f}, under spotrl {rates[_under_spotrl]:.1f} steps a second")
    print(f"ratio: median {statistics.median(ratios):.3f}, {min(ratios):.3f} to {max(ratios):.3f}")


def memory() -> None:
    """The peak of the process that copies, uploads and restores, through a kill."""
    for megabytes in (100, 2000):
        saving = f"head -c {megabytes}M /dev/urandom > $SPOTRL_CHECKPOINT_DIR/big; sleep 600"
        loading = "cksum $SPOTRL_CHECKPOINT_DIR/big > $SM_MODEL_DIR/sum"
        command = f"if [ $SPOTRL_EPOCH = 1 ]; then {saving}; else {loading}; fi"
        with tempfile.TemporaryDirectory() as home, spotrl.connect(home=home) as client:
            run = client.submit({"command": command})
            assert isinstance(run, spotrl.Run)
            run.interrupt("primary", after_checkpoints=1)
            peak_bytes, started = 0, time.monotonic()
            for _ in run.watch():
                peak_bytes = max(peak_bytes, _task_bytes())
            assert run.status().state == "succeeded"
        print(f"{megabytes} MB: {peak_bytes / 2**20:.0f} MB, in {time.monotonic() - started:.0f} s")


def _task_bytes() -> int:
    everyone = psutil.process_iter(["cmdline", "memory_info"])
    tasks = (p.info for p in everyone if "spotrl_trainer.command.head" in (p.info["cmdline"] or ()))
    return max((task["memory_info"].rss for task in tasks if task["memory_info"]), default=0)


if __name__ == "__main__":
    {"speed": speed, "memory": memory}[sys.argv[1]]()
