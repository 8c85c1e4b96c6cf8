"""What a step has seen, in the project's own terms."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Literal

from spotrl_contract.protocol.keys import RequestKind
from spotrl_contract.protocol.node_files import (
    CheckpointManifest,
    Heartbeat,
    IpConfig,
    ModelManifest,
    Ready,
    Termination,
)
from spotrl_contract.protocol.record import Record
from spotrl_contract.protocol.search import Command
from spotrl_contract.spec.schema.model import Spec

EndCause = Literal["exited", "stopped", "time_limit", "no_capacity", "machine_fault", "failed"]


@dataclass(frozen=True)
class JobReport:
    """A successful Describe. A failed one gives no report, and so changes nothing."""

    status: Literal["absent", "waiting", "running", "ended"]
    since: datetime
    cause: EndCause | None = None
    failure: str = ""
    interruptions: int = 0
    interrupted_at: datetime | None = None
    downloaded_at: datetime | None = None  # Now, if it is still fetching its inputs.
    machine_s: float = 0
    billable_s: float | None = None


@dataclass(frozen=True)
class CallResult:
    """What became of a Create or a Stop."""

    outcome: Literal["created", "stopping", "throttled", "unknown", "quota_in_use", "impossible"]
    message: str = ""


@dataclass
class Boot:
    """One boot's folder. Files are read only when they can matter to the decision."""

    job: str
    host: str
    id: str
    written_at: dict[str, datetime] = field(default_factory=dict)
    ip: IpConfig | None = None
    ready: Ready | None = None
    heartbeat: Heartbeat | None = None
    termination: Termination | None = None

    @property
    def seen_at(self) -> datetime:
        return max(self.written_at.values())


@dataclass(frozen=True)
class Upload:
    """A checkpoint's folder. It has a manifest here only if it is new and whole."""

    id: str
    keys: list[str]
    at: datetime
    manifest: CheckpointManifest | None = None


@dataclass(frozen=True)
class Request:
    kind: RequestKind
    stamp: str
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    reason: str | None = None
    checkpoint: str | None = None
    spec: Spec | None = None
    images: dict[str, str] = field(default_factory=dict)
    keep_replay: bool = False


@dataclass(frozen=True)
class Order:
    """From a search to one of its trials."""

    search: str  # The search's id.
    number: int
    command: Command
    goal: int
    spec: Spec
    images: dict[str, str]


@dataclass(frozen=True)
class Subnet:
    id: str
    addresses: IPv4Network | IPv6Network
    zone: str


@dataclass(frozen=True)
class Zones:
    subnets: tuple[Subnet, ...] = ()

    @property
    def are_several(self) -> bool:
        return len({subnet.zone for subnet in self.subnets}) > 1

    def of(self, address: str) -> str | None:
        with suppress(ValueError):  # Nodes write it.
            return next((s.zone for s in self.subnets if ip_address(address) in s.addresses), None)
        return None

    def of_head(self, record: Record) -> str | None:
        """Of the last one, which a restart most often comes back to. None if it cannot matter."""
        return self.of(record.head.address) if record.head and self.are_several else None

    def subnets_in(self, zone: str | None) -> list[str]:
        return [subnet.id for subnet in self.subnets if subnet.zone == zone]


@dataclass(frozen=True)
class Observation:
    now: datetime
    job_prefix: str
    max_run_time: timedelta
    zones: Zones = Zones()
    admitted: bool = False
    boots: dict[str, list[Boot]] = field(default_factory=dict)  # By job, oldest first.
    reports: dict[str, JobReport] = field(default_factory=dict)
    calls: dict[str, CallResult] = field(default_factory=dict)
    published: dict[int, bool] = field(default_factory=dict)  # By the number of the event.
    uploads: list[Upload] = field(default_factory=list)
    backlog: bool = False  # There are newer checkpoints than these.
    model: ModelManifest | None = None
    requests: list[Request] = field(default_factory=list)
    order: Order | None = None
    places: int = 1  # How many runs may hold machines at once.
    # By name, for a search: the record of each trial that is going, or why it cannot run.
    trials: dict[str, Record | str] = field(default_factory=dict)


def newest_by_host(boots: list[Boot]) -> dict[str, Boot]:
    return {boot.host: boot for boot in boots}
