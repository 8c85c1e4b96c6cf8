"""What every promise is made of."""

from collections.abc import Iterable
from datetime import datetime
from typing import Protocol

from simulator.clock import Clock
from simulator.machines import Machines
from simulator.s3 import S3, Item
from spotrl_contract.protocol.record import Event, Record
from spotrl_local.sagemaker import SageMaker
from spotrl_local.template import Function

Lapse = tuple[str, float]  # What is wrong now, and for how many calm seconds it may stay so.

SOON_S = 150  # Two sweeps, and a little.
RETRY_S = 240 + SOON_S  # The longest that a failed call waits to be made again.
SILENT_S = 6 * 60  # The longest that a silent node goes unnoticed.


class BrokenPromise(BaseException):
    """Not an Exception, so that the code under test cannot catch it."""


def require(holds: object, promise: str) -> None:
    if not holds:
        raise BrokenPromise(promise)


def order_taken(before: Record, record: Record) -> bool:
    return bool(before.trial and record.trial and record.trial.order > before.trial.order)


class Facts(Protocol):
    """What is really so in the simulated world, and what has been done to it."""

    clock: Clock
    s3: S3
    sagemaker: SageMaker
    machines: Machines
    records: dict[str, Record]
    most_runs: int
    notifications: list[str]
    spotless: bool
    corrupted: set[tuple[str, str]]
    reclaimed: list[str]
    stopped_outside: set[str]

    @property
    def invocation(self) -> tuple[Function, float]: ...
    def is_billing(self, job: str) -> bool: ...
    def instance_s(self, record: Record) -> float: ...


class Check:
    """Holds what spotrl writes and does against what is really so in the simulated world."""

    def __init__(self, world: Facts) -> None:
        self.world = world
        self.machines = world.machines

    def is_about(self, record: Record) -> bool:
        return not record.search

    @property
    def prompt_s(self) -> float:
        """For what an event brings about. After a fault it may be left to the sweep."""
        return 15 if self.world.spotless else SOON_S

    def since_s(self, at: datetime) -> float:
        return (self.world.clock.now() - at).total_seconds()

    def object_changed(self, key: str, item: Item | None) -> None: ...

    def record_changed(self, before: Record, record: Record, events: list[Event]) -> None: ...

    def sagemaker_called(self, operation: str, name: str, record: Record) -> None: ...

    def lapses(self, record: Record) -> Iterable[Lapse]:
        """Asked while AWS has no faults, of each run."""
        return ()

    def finished(self, record: Record) -> None:
        """Asked once every run is over."""
