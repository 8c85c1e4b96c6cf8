"""`python -m simulator FIRST [COUNT]` tries seeds. With one seed, it also prints what happened."""

import typer

from simulator.promises import BrokenPromise
from simulator.searching import SearchStorm
from simulator.storm import Storm, stormy_world


def main(first: int, count: int = typer.Argument(1), search: bool = False) -> None:
    failed, kind = 0, SearchStorm if search else Storm
    for seed in range(first, first + count):
        world = stormy_world(seed, kind.places)
        try:
            with world:
                kind(world).blow()
        except (AssertionError, BrokenPromise) as error:
            failed += 1
            print(f"seed {seed}, at {world.clock.now():%H:%M:%S}: {error}", flush=True)
        if count == 1:
            for record in world.records.values():
                for event in record.events:
                    print(f"{event.at:%H:%M:%S} {record.name} {event.text}")
    print(f"{count - failed} passed, {failed} failed")
    raise typer.Exit(min(failed, 1))


typer.run(main)
