"""Homes for the local cloud, full of runs that the simulator has made."""

import json

from simulator.scripted import Script
from simulator.searching import by_learning_rate
from simulator.world import World
from spotrl_contract.storage import metrics
from spotrl_local.disk import Disk


def curve(record, scale=1):
    start = next((e for e in record.events if e.kind == "ready"), record.events[0]).at.timestamp()
    for n in range(1, record.progress.iteration + 1):
        counts = {"iteration": n, "env_steps": 1000 * n, "episodes": 10 * n, "training_s": 20 * n}
        yield counts | {
            "time": start + 20 * n,
            "episode_return": scale * n,
            "losses": {"a:b": 1 / n},
        }


def fill(home, specs):
    """`specs` is by name. They run to their ends one after the other."""
    with World(offset_s=-5 * 365 * 86_400) as world:
        for name, spec in specs.items():
            world.machines.script.adapt = by_learning_rate if "search" in spec else Script.adapt
            world.submit(name, **spec)
            world.run_for(5)
            world.finish()
        for scale, record in enumerate(list(world.records.values()), 1):
            lines = "\n".join(map(json.dumps, curve(record, scale)))
            world.s3.write(metrics.chunk_key(record.name, 1, 1), lines.encode())
    home.mkdir(exist_ok=True)
    for key, item in world.s3.items.items():
        (disk := Disk(home / "bucket")).place(key, disk.stage([item.body]))
