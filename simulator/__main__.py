"""`python -m simulator FIRST [COUNT]` tries seeds. With one seed, it also prints what happened."""

import sys

from simulator.promises import BrokenPromise
from simulator.storm import Storm
from simulator.world import World


def main(first: int, count: int = 1) -> int:
    failed = 0
    for seed in range(first, first + count):
        world = World(seed, MaxConcurrentRuns=2)
        try:
            with world:
                Storm(world).blow()
        except (AssertionError, BrokenPromise) as error:
            failed += 1
            print(f"seed {seed}, at {world.clock.now():%H:%M:%S}: {error}", flush=True)
        for record in world.promises.records.values() if count == 1 else []:
            print(*(f"{e.at:%H:%M:%S} {record.name} {e.text}" for e in record.events), sep="\n")
    print(f"{count - failed} passed, {failed} failed")
    return min(failed, 1)


sys.exit(main(*map(int, sys.argv[1:])))
