"""One seed's random test: a storm of faults, then calm, in which every run must end well."""

import math
from collections.abc import Callable, Iterable
from dataclasses import fields
from random import Random
from typing import Any

from simulator.promises import IN_STORMS
from simulator.promises.check import BrokenPromise, require
from simulator.strikes import Strikes
from simulator.world import Faults, World
from spotrl_contract.protocol.record import Record
from spotrl_local.sagemaker import Conditions

_TYPES = ["ml.c5.xlarge", "ml.c6i.xlarge"]
_MOST_LIKELY = {
    "event_lost": 1, "event_repeated": 0.5, "event_late": 0.3,
    "call_slow": 0.02, "call_failed": 0.05, "reply_lost": 0.05, "crash": 0.02,
}  # fmt: skip
_SPARES_AWS = 0.4  # The share of storms that strike only machines, in which more can be promised.
_SHORT_RUN_HOURS = 0.85
_LATE_FILES_ONE_IN = 5


def stormy_world(seed: int, places: int = 2) -> World:
    """It begins shortly before midnight, so that runs pass the checkpoints' milestones."""
    random = Random(-seed)
    hours = random.choice([240] * 9 + [_SHORT_RUN_HOURS])
    offset_s = -random.randrange(1, 5400)
    return World(
        seed, promises=IN_STORMS, offset_s=offset_s, MaxConcurrentRuns=places, MaxRunHours=hours
    )


class Storm:
    places = 2  # The stack's MaxConcurrentRuns.

    def __init__(self, world: World) -> None:
        self._world = world
        self._random = world.random
        self._strikes = Strikes(world, _TYPES, self._upload)
        self._length_s = self._random.choice([1500] * 5 + [3300])
        self._uploads: dict[str, int] = {}  # By file name: the seed of the last one.

    def blow(self) -> None:
        self._inject_faults()
        self._world.run_for(self._length_s)
        self._converge()

    def _inject_faults(self) -> None:
        world, random = self._world, self._random
        strikes = self._kinds_of_strike()
        if random.random() >= _SPARES_AWS:
            strikes += self._strikes.on_aws
            for name, most in _MOST_LIKELY.items():
                setattr(world.faults, name, random.choice([0, 0, random.uniform(0, most), most]))
            world.spotless = False
        world.sagemaker.conditions = self._conditions()
        world.machines.addresses = random.choice([1, 250])
        world.machines.linger = random.random() < 0.2
        world.machines.script.replays = random.random() < 0.3
        world.machines.script.notes = ("by the way",)
        period = random.uniform(0.3, 3)  # Scores fall as well as rise, and some are equal.
        world.machines.script.score = lambda n: round(5 * math.sin(n / period) + n / 10)
        for number in range(random.choice([1, 1, 2, 3])):
            self._upload(f"run{number}")
        for _ in range(random.randrange(25)):
            world.clock.after(self._length_s * random.random() ** 2, random.choice(strikes))
        if world.seed % _LATE_FILES_ONE_IN == 1:
            for share in (0.1, 0.2, 0.4):
                world.clock.after(share * self._length_s, self._strikes.write_for_a_dead_boot)

    def _kinds_of_strike(self) -> list[Callable[[], None]]:
        return self._strikes.on_machines_and_runs

    def _converge(self) -> None:
        world = self._world
        world.faults = Faults()
        self._strikes.stop()
        world.finish()
        world.run_for(510)  # For stalled invocations, and strikes that bide their time.
        world.finish()
        require(not world.errors, f"a handler raised {world.errors[:1]}")
        world.promises.finished()
        records = world.records.values()
        started = [record.spec.seed for record in records]
        require(len(started) == len(set(started)), "12: an upload started two runs")
        for name, seed in self._uploads.items():
            require(seed in world.promises.seeds, f"12: the upload {name} started no run")
        for record in records:
            self._check_outcome(record)

    def _check_outcome(self, record: Record) -> None:
        tight = record.spec.tags or record.max_run_hours == _SHORT_RUN_HOURS
        if record.name not in self._strikes.steered and not tight:
            require(record.state == "succeeded", f"{record.name} {record.state}: {record.reason}")

    def _conditions(self) -> Conditions:
        """Whatever AWS does not document is taken both ways."""
        random = self._random
        either_way: dict[str, Any] = {
            field.name: random.random() < 0.5 for field in fields(Conditions) if field.type is bool
        }
        limits = {"CreateTrainingJob": 1.0, "StopTrainingJob": 1.0, "DescribeTrainingJob": 5.0}
        return Conditions(
            has_capacity=lambda *market: market not in self._strikes.withheld,
            quotas=random.choice([{}, {}, {(_TYPES[1], True): 0}, {(_TYPES[1], True): 1}]),
            calls_per_s={} if self._world.spotless else random.choice([{}, limits]),
            starting_s=random.uniform(0, 90),
            downloading_s=random.uniform(0, 30),
            capacity_error_after_s=random.choice([None, 100]),
            **either_way,
        )

    def _upload(self, name: str) -> None:
        self._uploads[name] = self._random.randrange(2**31)
        self._world.submit(name, seed=self._uploads[name], **self._spec())

    def _spec(self) -> dict[str, Any]:
        random = self._random

        def group() -> dict[str, Any]:
            return {
                "instance_type": random.choice([_TYPES[:1], _TYPES, _TYPES[::-1]]),
                "count": random.choice([1, 1, 2]),
                "spot": random.random() < 0.85,
                "on_demand_fallback": random.random() < 0.5,
                "capacity_wait": random.choice(["2m", "4m"]),
            }

        deadline = {
            "within": random.uniform(300, 3000),
            "reserve": "2m",
            "overlap": random.random() < 0.5,
        }
        limit: Any = random.choice(
            [{}] * 6 + [{"retries": 0}, {"retries": 1}, {"wait": "6m"}, {"instance_hours": 0.2}]
        )
        spec: dict[str, Any] = {
            "stop": {"iterations": random.randrange(2, self._length_s // 35)},
            "checkpoint": {
                "every": f"{random.randint(1, 5)} iterations",
                "keep": random.randint(1, 3),
            },
            "export": {"checkpoint": random.choice(["best", "best", "latest"])},
            "limits": {"retries": 20, "stall": "5m"} | limit,
            "tags": {"limits": "tight"} if limit else {},
            "deadline": random.choice([None, None, deadline]),
            "primary": group(),
            "secondary": [group() | {"min_count": random.choice([0, 0, 1])}] * random.randint(0, 1),
        }
        if spec["secondary"] and random.random() < 0.35:
            spec["primary"] |= {"runners": 0, "count": 1}
        return spec


def blow(seed: int, kind: type[Storm] = Storm) -> World:
    with stormy_world(seed, kind.places) as world:
        kind(world).blow()
    return world


def first_broken_promise(seeds: Iterable[int], kind: type[Storm] = Storm) -> str | None:
    for seed in seeds:
        try:
            blow(seed, kind)
        except (BrokenPromise, AssertionError) as broken:
            return f"{broken} (seed {seed})"
    return None
