"""A storm in which every upload is a search."""

from collections.abc import Callable
from random import Random
from typing import Any

from simulator.promises.check import require
from simulator.scripted import Script
from simulator.storm import Storm
from simulator.world import World
from spotrl_contract.protocol.node_files import DIVERGED, Termination
from spotrl_contract.protocol.record import Record


def by_learning_rate(script: Script, record: Record) -> None:
    """A higher `lr` scores more, by a seed's luck, until it diverges."""
    lr, luck = record.spec.config.get("lr", 0), Random(record.spec.seed).random()  # type: ignore[arg-type]
    script.score = lambda iteration: round(100 * lr + luck + iteration, 3)
    if lr > 0.9:
        script.ending = Termination(outcome="user_error", reason=f"a bug: {DIVERGED}")


class SearchStorm(Storm):
    places = 3

    def __init__(self, world: World) -> None:
        super().__init__(world)
        world.machines.script.adapt = by_learning_rate

    def _kinds_of_strike(self) -> list[Callable[[], None]]:
        return [*super()._kinds_of_strike(), *[self._stop_and_resume] * 2]

    def _spec(self) -> dict[str, Any]:
        random = self._random
        search = {
            "space": {"config.lr": {"uniform": [0.001, 1]}},
            "parallel": random.randint(1, 3),
            "early_stopping": random.random() < 0.8,
            "finalists": random.randint(0, 2),
            "seeds": 1,
        }
        extent: Any = random.choice([{"budget": random.uniform(4, 6)}, {"trials": 4}])
        # Rungs that fall between two iterations are overshot.
        stop = {"iterations": random.choice([1, 3, 7, 10])}
        return super()._spec() | {"search": search | extent, "stop": stop, "deadline": None}

    def _stop_and_resume(self) -> None:
        world, random = self._world, self._random
        if searches := [record for record in world.records.values() if record.search]:
            name, search = (record := random.choice(searches)).name, record.spec.search
            assert search
            more = {"budget": search.budget + 3} if search.budget else {"trials": 6}
            asked = random.choice([{}, {"search": more}]) | {"id": str(random.random())}
            self._strikes.steered.add(name)
            world.request("stop", name, id=asked["id"])
            world.clock.after(
                random.uniform(0, 300), lambda: world.request("resume", name, **asked)
            )

    def _check_outcome(self, record: Record) -> None:
        if record.search and not self._strikes.steered.intersection(record.trial_runs):
            diverged = any(DIVERGED in (trial.failure or "") for trial in record.search.trials)
            if not (diverged and record.state == "failed"):
                super()._check_outcome(record)
            scored = any(trial.scores and not trial.failure for trial in record.search.trials)
            require(not (scored and "every trial has" in (record.reason or "")), "15: gave up")
