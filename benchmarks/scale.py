"""`python -m benchmarks.scale [PART...]` loads the coordinator in the simulator, and prices it.

SageMaker's rate limits apply throughout. The last line printed is JSON.
"""

import json
import sys
from collections import Counter
from collections.abc import Callable
from statistics import fmean
from typing import Any

from simulator.searching import by_learning_rate
from simulator.world import World
from spotrl_contract.protocol import keys

_RATES = {"CreateTrainingJob": 1.0, "StopTrainingJob": 1.0, "DescribeTrainingJob": 5.0}
_SAMPLES_AN_HOUR = 3
_AT_ONCE = 100  # The stack's MaxConcurrentRuns.

# List prices in us-east-1, in dollars.
_S3 = {
    "put_object": 5e-6,
    "copy": 5e-6,
    "list_objects_v2": 5e-6,
    "get_object": 4e-7,
    "head_object": 4e-7,
}
_INVOCATION, _GB_SECOND, _MEMORY_GB, _ALARMS_A_MONTH = 2e-7, 1.33334e-5, 0.5, 0.30
_COMPUTING_S = 0.05  # Assumed for each invocation, since the simulator counts only its waiting.


def _world(**parameters: Any) -> World:
    world = World(MaxInstancesPerRun=256, MaxConcurrentRuns=_AT_ONCE, **parameters)
    world.sagemaker.conditions.calls_per_s = _RATES
    return world


def _dollars(world: World, calls: Counter[tuple[str, str]], caller: str) -> float:
    total = sum(count * _S3.get(name, 0) for (who, name), count in calls.items() if who == caller)
    if invoked := calls[caller, "invoke"]:
        seconds = invoked * (fmean(world.invocations_s[-100:]) + _COMPUTING_S)
        total += invoked * _INVOCATION + seconds * _MEMORY_GB * _GB_SECOND
    return total


def _calls_in(world: World, seconds: float) -> Counter[tuple[str, str]]:
    before = world.calls.copy()
    world.run_for(seconds)
    return world.calls - before


def _record_sizes(world: World) -> set[int]:
    """It fills as the world runs."""
    sizes = set()

    def weigh(operation: str, request: dict[str, Any]) -> None:
        if operation == "put_object" and request["Key"].endswith("/status.json"):
            sizes.add(len(request["Body"]))

    world.after_call = weigh
    return sizes


def crowd(runs: int, secondaries: int, minutes: int) -> dict[str, Any]:
    """All are submitted at once. Each trains for so many minutes, with a checkpoint in five."""
    with _world() as world:
        world.tick_gap_s = lambda: 50
        sizes = _record_sizes(world)
        for number in range(runs):
            world.submit(
                f"run{number}",
                stop={"time": f"{minutes}m"},
                checkpoint={"every": "15 iterations"},
                secondary={"count": secondaries},
            )
        world.finish(within_s=7 * 86400)
    records, jobs = world.records.values(), world.sagemaker.jobs.values()
    created = Counter(job["Environment"]["SPOTRL_RUN"] for job in jobs)
    first_job_at = {job["Environment"]["SPOTRL_RUN"]: job["CreationTime"] for job in reversed(jobs)}
    held_s = [(r.state_since - (r.admitted_at or r.created_at)).total_seconds() for r in records]
    calls = sum(count for (who, _), count in world.calls.items() if who == "coordinator")
    return {
        "succeeded": sum(record.state == "succeeded" for record in records),
        "errors": len(world.errors),
        "timeouts": world.calls["coordinator", "timeout"],
        "hours": round(world.clock.seconds / 3600, 1),
        "longest_invocation_s": round(max(world.invocations_s), 1),
        "longest_wait_for_primary_s": round(
            max(
                (first_job_at[r.name] - (r.admitted_at or r.created_at)).total_seconds()
                for r in records
            )
        ),
        "longest_run_s": round(max(held_s)),
        "fewest_secondaries": min(created.values()) - 2,
        "calls_per_run_hour": round(calls / (sum(held_s) / 3600)),
        "largest_status_kb": round(max(sizes) / 1024),
    }


def search() -> dict[str, Any]:
    """1,000 trials of eight keys, 20 at once. A whole training takes 30 minutes."""
    space: dict[str, Any] = {f"env_config.key{number}": {"uniform": [0, 1]} for number in range(7)}
    space["config.lr"] = {"uniform": [0.01, 1]}
    with _world() as world:
        world.tick_gap_s = lambda: 50
        world.machines.script.adapt = by_learning_rate
        sizes = _record_sizes(world)
        world.submit(
            stop={"time": "30m"},
            checkpoint={"every": "15 iterations"},
            search={"space": space, "trials": 1000, "parallel": 20},
        )
        world.finish(within_s=7 * 86400)
    return {
        "state": world.record().state,
        "errors": len(world.errors),
        "timeouts": world.calls["coordinator", "timeout"],
        "hours": round(world.clock.seconds / 3600, 1),
        "longest_invocation_s": round(max(world.invocations_s), 1),
        "largest_status_kb": round(max(sizes) / 1024),
        "coordinator_dollars": round(_dollars(world, world.calls, "coordinator"), 2),
    }


def steady() -> dict[str, Any]:
    """Ten secondaries and a checkpoint every 10 s: when new, a day old, and after 5,000 runs."""
    found: dict[str, Any] = {}
    with _world() as world:
        world.machines.script.iteration_s = 10
        world.submit(stop={"time": "200h"}, secondary={"count": 10})
        world.run_for(900)
        script = world.head().work.script

        def measure(name: str) -> None:
            world.tick_gap_s, script.iteration_s = lambda: 1, 10
            world.run_for(120)
            saved = world.record().checkpoints_committed
            calls = _calls_in(world, 3600 / _SAMPLES_AN_HOUR)
            calls = Counter({key: count * _SAMPLES_AN_HOUR for key, count in calls.items()})
            # Leaves heartbeats and polls. A scripted checkpoint is two files.
            calls["node", "put_object"] -= (
                2 * _SAMPLES_AN_HOUR * (world.record().checkpoints_committed - saved)
            )
            found[name] = {
                "calls_per_run_hour": sum(
                    n for (who, _), n in calls.items() if who == "coordinator"
                ),
                "coordinator_cents": round(100 * _dollars(world, calls, "coordinator"), 2),
                "nodes_cents": round(100 * _dollars(world, calls, "node"), 2),
                "status_kb": round(len(world.s3.items[keys.RunKeys("run").status].body) / 1024),
            }

        measure("new")
        world.tick_gap_s, script.iteration_s = lambda: 55, 600
        world.run_for(86400)
        measure("a_day_old")
        for number in range(5000):
            world.s3.write(keys.RunKeys(f"old{number}").spec, b"{}")
        measure("among_5000_old_runs")
    return found


def idle() -> dict[str, Any]:
    with _world() as world:
        world.submit()
        world.finish()
        day = _dollars(world, _calls_in(world, 86400), "coordinator")
    return {"dollars_a_month": round(30 * day + _ALARMS_A_MONTH, 2)}


PARTS: dict[str, Callable[[], dict[str, Any]]] = {
    "idle": idle,
    "steady": steady,
    "one": lambda: crowd(1, 10, 30),
    "wide": lambda: crowd(1, 200, 30),
    "hundred": lambda: crowd(100, 10, 30),
    "thousand": lambda: crowd(1000, 10, 30),
    "search": search,
}

if __name__ == "__main__":
    results = {}
    for part in sys.argv[1:] or PARTS:
        results[part] = PARTS[part]()
        print(part, results[part], flush=True)
    print(json.dumps(results))
