"""One seed's random trial: a storm of faults, then calm, in which every run must end well."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from simulator.machines import Machine
from simulator.world import Faults, World
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import Termination
from spotrl_local.sagemaker import Conditions

_STORM_S = 1500
_TYPES = ["ml.c5.xlarge", "ml.c6i.xlarge"]
_MOST_LIKELY = {
    "event_lost": 1, "event_repeated": 0.5, "event_late": 0.3,
    "call_slow": 0.02, "call_failed": 0.05, "reply_lost": 0.05, "crash": 0.02,
}  # fmt: skip


class Storm:
    def __init__(self, world: World) -> None:
        self._world, self._random = world, world.random
        self._withheld: set[tuple[str, bool]] = set()
        self._steered: set[str] = set()
        self._runs = [f"run{n}" for n in range(self._random.choice([1, 1, 2, 3]))]

    def blow(self) -> None:
        world, random = self._world, self._random
        world.faults = Faults()
        for name, most in _MOST_LIKELY.items():
            setattr(world.faults, name, random.choice([0, random.uniform(0, most), most]))
        world.sagemaker.conditions = self._conditions()
        world.machines.addresses = random.choice([1, 250])
        world.machines.linger = random.random() < 0.2
        for run in self._runs:
            world.submit(run, **self._spec())
        strikes: list[Callable[[], None]] = [
            *[self._interrupt] * 4, self._zombify, self._trouble, self._withhold, self._black_out,
            self._corrupt, self._steer, self._restart_one_host,
        ]  # fmt: skip
        for _ in range(random.randrange(25)):
            world.clock.after(random.uniform(0, _STORM_S), random.choice(strikes))
        world.run_for(_STORM_S)
        self._calm()

    def _calm(self) -> None:
        world = self._world
        world.faults = Faults()
        self._withheld.clear()
        world.finish()
        world.run_for(240)  # For stalled invocations to do their worst.
        world.finish()
        assert not world.errors, f"a handler raised {world.errors[0]!r}"
        assert sorted(world.promises.records) == self._runs, "an upload started no run, or two"
        for run in set(self._runs) - self._steered:
            record = world.record(run)
            assert record.state == "succeeded", f"{run} {record.state}: {record.reason}"

    def _conditions(self) -> Conditions:
        """Whatever AWS does not document is taken both ways."""
        random = self._random
        either_way: dict[str, Any] = {
            each.name: random.random() < 0.5 for each in fields(Conditions) if each.type is bool
        }
        limits = {"CreateTrainingJob": 1.0, "StopTrainingJob": 1.0, "DescribeTrainingJob": 5.0}
        return Conditions(
            has_capacity=lambda *market: market not in self._withheld,
            quotas=random.choice([{}, {}, {(_TYPES[1], True): 0}, {(_TYPES[1], True): 1}]),
            calls_per_s=random.choice([{}, limits]),
            starting_s=random.uniform(0, 90),
            downloading_s=random.uniform(0, 30),
            capacity_error_after_s=random.choice([None, 100]),
            **either_way,
        )

    def _spec(self) -> dict[str, Any]:
        random = self._random

        def group() -> dict[str, Any]:
            return {
                "instance_type": random.choice([_TYPES[:1], _TYPES, _TYPES[::-1]]),
                "count": random.choice([1, 1, 2]),
                "spot": random.random() < 0.85,
                "on_demand_fallback": random.random() < 0.5,
                "capacity_wait": "4m",
            }

        deadline = {
            "within": random.uniform(300, 3000),
            "reserve": "2m",
            "overlap": random.random() < 0.5,
        }
        return {
            "stop": {"iterations": random.randrange(2, 40)},
            "checkpoint": {
                "every": f"{random.randint(1, 5)} iterations",
                "keep": random.randint(1, 3),
            },
            "limits": {"retries": 20, "stall": "5m"},
            "deadline": random.choice([None, None, deadline]),
            "primary": group(),
            "secondary": [group() | {"min_count": random.choice([0, 0, 1])}] * random.randint(0, 1),
        }

    def _victim(self) -> Machine | None:
        machines = [
            m for each in self._world.machines.of_job.values() for m in each if not m.ending
        ]
        return self._random.choice(machines) if machines else None

    def _interrupt(self) -> None:
        if victim := self._victim():
            self._world.sagemaker.interrupt(victim.host.job, self._random.choice([0, 0, 7, 120]))

    def _restart_one_host(self) -> None:
        if victim := self._victim():
            self._world.machines.restart_alone(self._world.sagemaker.jobs[victim.host.job], victim)

    def _zombify(self) -> None:
        """SageMaker restarts the job, but the old process lives on, and comes back."""
        if victim := self._victim():
            victim.zombie = victim.troubled = True
            self._for_a_while(victim, "frozen")
            self._world.sagemaker.interrupt(victim.host.job)

    def _trouble(self) -> None:
        if victim := self._victim():
            victim.troubled, script = True, victim.work.script
            match self._random.randrange(5):
                case 0:
                    script.hung = True
                case 1:
                    script.ending = Termination(outcome="system_error", reason="a segfault")
                case 2:
                    victim.frozen = True  # For good: only a Stop call ends its bill.
                case kind:
                    self._for_a_while(victim, "frozen" if kind == 3 else "cut_off")

    def _black_out(self) -> None:
        self._for_a_while(self._world.faults, self._random.choice(["coordinator_down", "s3_down"]))

    def _for_a_while(self, target: object, switch: str) -> None:
        setattr(target, switch, True)
        self._world.clock.after(
            self._random.uniform(10, 600), lambda: setattr(target, switch, False)
        )

    def _withhold(self) -> None:
        self._withheld ^= {(name, True) for name in _TYPES if self._random.random() < 0.7}

    def _corrupt(self) -> None:
        world, run = self._world, self._random.choice(self._runs)
        record = world.promises.records.get(run)
        if record and record.latest and len(record.checkpoints) > 1:
            key = keys.RunKeys(run).checkpoint(record.latest) + keys.TRAINING_STATE
            world.s3.write(key, bytes(len(world.s3.items[key].body)))
            self._steered.add(run)  # It may be the only one left when the export comes.

    def _steer(self) -> None:
        run = self._random.choice(self._runs)
        self._steered.add(run)
        self._world.request(self._random.choice(keys.REQUEST_KINDS), run)


def trial(seed: int) -> World:
    with World(seed, MaxConcurrentRuns=2) as world:
        Storm(world).blow()
    return world
