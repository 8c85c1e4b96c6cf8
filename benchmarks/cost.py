"""`python -m benchmarks.cost TRACE...` replays spot traces through the coordinator, simulated.

docs/performance.md gives the rules. The last line printed is JSON.
"""

import argparse
import json
import math
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks import spot_policies
from benchmarks.spot_policies import DEADLINE_S, SPOT_PRICE, WORK_S, Window
from simulator.world import World
from spotrl_local.sagemaker import Conditions

_TYPES = [
    f"ml.{family}.{size}xlarge" for size in ("", 2, 4) for family in ("c5", "c6i", "m5", "m6i")
]
_PEERS = ("greedy", "uniform_progress", "optimum")
_WARNING_S = 20  # Enough to save, so that no work is lost. It is billed.
_FINE_S, _COARSE_S = 2, 100


def replay(pools: list[Window], overlap: bool) -> tuple[float, bool]:
    """The cost in hours on demand, and whether the deadline was missed."""
    tick_s, change_s = pools[0].tick_s, pools[0].change_s
    with World(sweep_s=tick_s) as world:
        clock, sagemaker = world.clock, world.sagemaker

        def has_capacity(instance_type: str, spot: bool) -> bool:
            trace = pools[_TYPES.index(instance_type)].spot if spot else [True]
            return trace[min(int(clock.seconds / tick_s + 1e-6), len(trace) - 1)]

        def reclaim() -> None:
            for name in list(sagemaker.live):
                job = sagemaker.jobs[name]
                market = job["ResourceConfig"]["InstanceType"], job["EnableManagedSpotTraining"]
                if sagemaker.billing(name) and not has_capacity(*market):
                    sagemaker.interrupt(name, _WARNING_S)
            sagemaker.tick()

        sagemaker.conditions = Conditions(has_capacity, downloading_s=change_s)
        script = world.machines.script
        script.iteration_s, script.most_at_once = 1, WORK_S
        world.tick_gap_s = lambda: _tick_gap_s(world, pools[0])
        clock.every(tick_s, reclaim)
        world.submit(
            stop={"iterations": WORK_S},
            checkpoint={"every": f"{4 * 3600} iterations", "keep": 1},
            primary={"instance_type": _TYPES[: len(pools)], "capacity_wait": "1m"},
            deadline={"within": DEADLINE_S, "reserve": change_s + 2 * tick_s, "overlap": overlap},
        )
        records = world.records
        world.run_until(lambda: records and world.record().training_ending, 2 * DEADLINE_S)
        missed = clock.seconds > DEADLINE_S or world.record().progress.iteration < WORK_S
        world.finish()
    assert not world.errors, world.errors
    billed_s = sum(
        job.get("TrainingTimeInSeconds", 0)
        * (SPOT_PRICE if job["EnableManagedSpotTraining"] else 1)
        for job in sagemaker.jobs.values()
        if job["Environment"]["SPOTRL_SLOT"] != "export"
    )
    return billed_s / 3600, missed


def _tick_gap_s(world: World, window: Window) -> float:
    """Machines are stepped finely only around a change, which is what makes this fast enough."""
    # Otherwise often enough for heartbeats, and just after each tick of the trace.
    period_s = window.tick_s / math.ceil(window.tick_s / _COARSE_S)
    gaps, change_s = [period_s - (world.clock.seconds - 1) % period_s], window.change_s
    for name in world.sagemaker.live:
        job = world.sagemaker.jobs[name]
        age_s = (world.clock.now() - job["LastModifiedTime"]).total_seconds()
        gaps += [_FINE_S] if age_s < 30 else []
        gaps += [change_s - age_s] if job["SecondaryStatus"] == "Downloading" else []
    for machine in world.machines.everyone():
        gaps += [
            _FINE_S
            if machine.signalled or machine.work.winding_down
            else WORK_S - machine.work.progress.iteration
        ]
    return max(min(gaps), 1)


def measure(paths: list[Path], every: int) -> dict[str, Any]:
    traces = {path.stem: spot_policies.windows(path)[::every] for path in paths}
    rows, missed = {}, 0
    with ProcessPoolExecutor() as workers:

        def ours(pools: list[list[Window]], overlap: bool) -> float:
            nonlocal missed
            results = list(workers.map(replay, pools, [overlap] * len(pools)))
            missed += sum(late for _, late in results)
            return fmean(cost for cost, _ in results) / _on_demand(pools[0][0])

        for name, windows in traces.items():
            alone = [[window] for window in windows]
            row = {"spotrl": ours(alone, True), "spotrl_without_overlap": ours(alone, False)}
            for peer in _PEERS:
                costs = map(getattr(spot_policies, peer), windows)
                row[peer] = fmean(costs) / _on_demand(windows[0])
            rows[name] = row
            print(name, *(f"{key} {value:.3f}" for key, value in row.items()), sep="  ", flush=True)
        pools = list(map(list, zip(*list(traces.values())[: len(_TYPES)], strict=False)))
        aligned = len({windows[0].tick_s for windows in traces.values()}) == 1
        pooled = round(ours(pools, True), 4) if len(traces) > 1 and aligned else None
    return {
        **{key: round(fmean(row[key] for row in rows.values()), 4) for key in row},
        "missed_deadlines": missed,
        "times_optimum": {
            key: round(fmean(row[key] / row["optimum"] for row in rows.values()), 4) for key in row
        },
        "all_traces_as_pools": pooled,
        "windows": sum(map(len, traces.values())),
    }


def _on_demand(window: Window) -> float:
    return (window.ticks(WORK_S) * window.tick_s + window.change_s) / 3600


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path, metavar="TRACE")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth window")
    arguments = parser.parse_args()
    print(json.dumps(measure(arguments.traces, arguments.every)))
