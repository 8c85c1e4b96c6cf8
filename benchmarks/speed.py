"""`python -m benchmarks.speed [PART...]` runs spotrl, RLlib and Tune in turn, on this machine.

docs/performance.md describes each part. The last line printed is JSON.
"""

import argparse
import itertools
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import psutil

from benchmarks import contenders
from benchmarks.contenders import Ours, Peer, peer, signal_all, wait_for
from benchmarks.engine_tasks import CARTPOLE

Results = Iterator[tuple[str, str, float]]  # The measure, the contender, and the value.

_CONFIG = CARTPOLE["config"]
_UNSET = {name: value for name, value in _CONFIG.items() if name != "num_envs_per_env_runner"}
_WARM_UP, _ITERATIONS = 3, 25

# The peers are RLlib, so on its engine the difference is spotrl's coordination alone.
ours = partial(contenders.ours, engine="rllib")


def _speed(contender: Ours | Peer) -> float:
    wait_for(lambda: len(contender.lines()) > _WARM_UP + _ITERATIONS)
    first, *_, last = contender.lines()[_WARM_UP : _WARM_UP + _ITERATIONS + 1]
    return float((last["env_steps"] - first["env_steps"]) / (last["time"] - first["time"]))


def calm() -> Results:
    """One machine with no faults; and then, for spotrl, its loss."""
    with ours(_CONFIG) as we:
        yield "steps_per_s", "spotrl", _speed(we)
        killed_at = time.time()
        we.replace("primary")
        wait_for(lambda: we.lines()[-1]["epoch"] == 2)
        kept, resumed = next(p for p in itertools.pairwise(we.lines()) if p[1]["epoch"] == 2)
        yield "start_s", "spotrl", resumed["time"] - we.started_at()
        yield "lost_s", "spotrl", killed_at - kept["time"]
    for name, runners in (("rllib", 1), ("rllib_in_one_process", 0)):
        with peer(_CONFIG | {"num_env_runners": runners}) as they:
            yield "steps_per_s", name, _speed(they)
            yield "start_s", name, they.lines()[0]["time"] - they.started_at()


def defaults() -> Results:
    """The number of environments is left to each. Both then play their policy."""
    steps, batch = 24_000, _CONFIG["train_batch_size_per_learner"]
    with ours(
        _UNSET,
        stop={"env_steps": steps},
        export={"checkpoint": "latest", "episodes": 10, "trial": False},
    ) as we:
        model = we.run.wait().model
        assert model
        yield "sampled_per_s", "spotrl", batch / median(line["sampling_s"] for line in we.lines())
        yield "final_return", "spotrl", model.episode_return or 0
    with peer(_UNSET, steps=steps) as they:
        wait_for((they.folder / "return").exists)
        yield "sampled_per_s", "rllib", batch / median(line["sampling_s"] for line in they.lines())
        yield "final_return", "rllib", float((they.folder / "return").read_text())


def _stall_s(contender: Ours | Peer) -> float:
    """The longest time without new steps after the secondary freezes, less a usual iteration."""

    def times() -> list[float]:
        return list(
            {line["env_steps"]: line["time"] for line in reversed(contender.lines())}.values()
        )[::-1]

    def gaps() -> list[float]:
        return [later - earlier for earlier, later in itertools.pairwise(times())]

    wait_for(lambda: len(times()) > 8)
    if isinstance(contender, Ours):
        wait_for(lambda: len(contender.lines()[-1]["steps_by_node"]) == 2)
    usual_s, frozen = median(gaps()), contender.processes("secondary")
    signal_all(frozen, psutil.Process.suspend)
    frozen_at = time.time()
    wait_for(lambda: sum(at > frozen_at for at in times()) > 4)
    signal_all(frozen, psutil.Process.kill)
    return max(gap for gap, at in zip(gaps(), times()[1:], strict=True) if at > frozen_at) - usual_s


def silence() -> Results:
    with ours(_CONFIG, secondary=True) as we:
        yield "stall_s", "spotrl", _stall_s(we)
    for name, tuned in (("rllib", True), ("rllib_defaults", False)):
        with peer(_CONFIG, secondary=True, tuned=tuned) as they:
            yield "stall_s", name, _stall_s(they)


def _steps_under_fire(contender: Ours | Peer) -> float:
    """In the five minutes from the first iteration. Steps that were lost do not count."""
    wait_for(contender.lines)
    start = contender.lines()[0]["time"]
    faults = [*((at, "secondary") for at in range(40, 300, 40)), (140, "primary"), (300, "")]
    for at_s, role in sorted(faults):
        while time.time() < start + at_s and not _has_given_up(contender):
            time.sleep(0.5)
        if role and not _has_given_up(contender):
            contender.replace(role)
    if isinstance(contender, Ours):
        time.sleep(5)  # For the last lines to be uploaded.
    return float(
        [line for line in contender.lines() if line["time"] <= start + 300][-1]["env_steps"]
    )


def _has_given_up(contender: Ours | Peer) -> bool:
    return isinstance(contender, Peer) and contender.driver.poll() is not None


def _recovery_s(contender: Ours | Peer) -> float:
    """The longest time between two iterations, which is across the loss of the head."""
    return float(max(b["time"] - a["time"] for a, b in itertools.pairwise(contender.lines())))


def faults() -> Results:
    """spotrl has its usual engine here."""
    with contenders.ours(_CONFIG, secondary=True) as we:
        yield "steps_in_5_min", "spotrl", _steps_under_fire(we)
        yield "recovery_s", "spotrl", _recovery_s(we)
    with peer(_CONFIG, secondary=True, tune=True, tuned=True) as they:
        yield "steps_in_5_min", "tune", _steps_under_fire(they)
        yield "recovery_s", "tune", _recovery_s(they)


def faults_with_defaults() -> Results:
    with peer(_CONFIG, secondary=True, tune=True) as they:
        yield "steps_in_5_min", "tune_defaults", _steps_under_fire(they)


def memory() -> Results:
    """Short iterations, since it is for each one that something could be kept."""
    small = {"train_batch_size_per_learner": 256, "num_epochs": 1}
    with ours(_CONFIG | small) as we:
        for name, iterations in (("after_100_iterations", 100), ("after_1000_iterations", 1000)):
            while len(we.lines()) < iterations:
                time.sleep(1)
            own_bytes = sum(process.memory_full_info().uss for process in we.processes("primary"))
            yield "head_mb", name, own_bytes / 2**20


PARTS: dict[str, Callable[[], Results]] = {
    part.__name__: part for part in (calm, defaults, silence, faults, faults_with_defaults, memory)
}


def main(parts: list[str], repeats: int) -> dict[str, Any]:
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for part, _ in itertools.product(parts, range(repeats)):
        for measure, contender, value in PARTS[part]():
            values[measure][contender].append(value)
            print(f"  {measure} {contender} {value:,.1f}", flush=True)
    summary: dict[str, Any] = defaultdict(dict)
    for measure, by_contender in values.items():
        first = median(next(iter(by_contender.values())))
        for name, samples in by_contender.items():
            middle, ratio = median(samples), first / median(samples)
            summary[measure][name] = {
                "median": middle,
                "least": min(samples),
                "most": max(samples),
                "ratio": ratio,
            }
            spread = f"{min(samples):,.1f} to {max(samples):,.1f}"
            print(f"{measure:16}{name:24}{middle:12,.1f}  ({spread})  first/this {ratio:.2f}")
    return summary


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}")
    print(json.dumps(main(arguments.parts or list(PARTS), arguments.repeats)))
