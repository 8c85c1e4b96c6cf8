"""What the coordinator writes: the run's one record (`status.json`), and receipts."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.file import File
from spotrl_contract.protocol.node_files import Progress, Reference, Scores
from spotrl_contract.protocol.search import Membership, SearchState
from spotrl_contract.protocol.usage import Usage, traffic_dollars
from spotrl_contract.spec import differences
from spotrl_contract.spec.overrides import merge
from spotrl_contract.spec.schema.model import StoredSpec
from spotrl_contract.spec.schema.values import Sparse
from spotrl_contract.version import UNSTATED

PRIMARY = "primary"
EXPORT = "export"
HEAD_HOST = "algo-1"

EndState = Literal["succeeded", "failed", "stopped"]
State = (
    Literal["queued", "starting", "training", "recovering", "paused", "stopping", "exporting"]
    | EndState
)
# What the time is going on. Unlike the state, it tells waiting for a machine from starting on one.
Phase = Literal["waiting", "starting", "training", "recovering", "finishing", "ended"]
EventKind = Literal[
    "run", "launch", "machine", "release", "job_end", "epoch", "ready", "interruption", "failure",
    "checkpoint", "fallback", "warning", "note", "phase", "end",
]  # fmt: skip


class Job(BaseModel):
    """A SageMaker training job. It is named here before it is created, and until it has ended."""

    name: str
    slot: str
    role: Literal["current", "standby", "released"]
    instance_type: str
    count: int
    spot: bool
    zone: Sparse[str | None] = None  # The one that it asks for.
    phase: Literal["planned", "waiting", "running"] = "planned"
    since: datetime
    ready_epoch: int | None = None
    ready_at: datetime | None = None
    released_at: datetime | None = None
    stop_sent_at: datetime | None = None
    # What Describe last said.
    checked_at: datetime | None = None
    interruptions: int = 0
    interrupted_at: datetime | None = None
    downloaded_at: Sparse[datetime | None] = None
    machine_s: float = 0
    silent_checks: int = 0
    silent_at: datetime | None = None
    # A Create or Stop call that did not go through, and why.
    failed_calls: int = 0
    retry_at: datetime | None = None
    obstacle: str | None = None
    quota_in_use: bool = False
    # Of a secondary: a boot and epoch with their traffic, as last read; and how much crossed zones.
    metered: Sparse[tuple[str, int] | None] = None
    cross_zone_bytes: Sparse[int] = 0

    @property
    def wanted(self) -> bool:
        return self.role != "released"

    def instance_s(self, now: datetime) -> float:
        counted_to = max(self.since, self.checked_at or self.since)
        uncounted_s = (now - counted_to).total_seconds() if self.phase == "running" else 0
        return (self.machine_s + uncounted_s) * self.count


class Slot(BaseModel):
    """A place for one job: the primary, one secondary machine, or the export."""

    option: int = 0  # The next of its group's instance types and markets to try.
    ruled_out: dict[int, str] = {}
    failures: int = 0
    not_before: datetime | None = None
    standby_option: int = 0
    standby_not_before: datetime | None = None
    empty_since: datetime | None = None  # Since when it has had no machine.
    given_up: str | None = None
    roams: Sparse[bool] = False  # May use any zone, since the head's had no machine.


class Head(BaseModel):
    """The boot that holds the epoch."""

    job: str
    boot: str
    address: str
    port: int
    started_at: datetime
    granted_at: datetime
    resume_from: list[str]  # Newest first: the rest are for when one turns out corrupt.
    ready: bool = False
    lost: bool = False


class Checkpoint(BaseModel):
    id: str
    at: datetime
    progress: Progress
    score: float | None
    replay_from: str | None = None
    only_saves: Sparse[bool] = False


class Pause(BaseModel):
    """The machines were given back, because this secondary group had too few."""

    group: str
    at: datetime


class Pace(BaseModel):
    """How a run stands against its deadline."""

    due_at: datetime
    left_s: float | None = None  # Of training, once there has been some to go by.
    change_s: float = 600  # From a billed machine to training, as last seen.
    measured_s: float = 0
    measured_share: float = 0
    mark: tuple[datetime, float] | None = None
    mark_epoch: int = 0


class Ending(BaseModel):
    state: EndState
    reason: str
    traceback: str | None = None
    starved: Sparse[bool] = False  # No machine was to be had.


class ExportOrder(BaseModel):
    choice: str
    checkpoint: str


class Model(Scores):
    prefix: str
    checkpoint: str


class Wait(BaseModel):
    what: str
    since: datetime
    until: datetime


class Event(BaseModel):
    number: int
    at: datetime
    kind: EventKind
    text: str
    slot: str | None = None
    job: str | None = None


class Answer(BaseModel):
    """What became of the last request of one kind."""

    request: str
    errors: list[str] = []


class Change(BaseModel):
    """What a resume changed in the spec."""

    at: datetime
    after: str  # Checkpoints up to this id were trained without it.
    env_steps: int
    values: dict[str, list[str]]  # By dotted key: as it was, and as it is.
    keep_replay: bool = False

    @property
    def lines(self) -> list[str]:
        return [f"changed {key}: {old} -> {new}" for key, (old, new) in self.values.items()]


class Undo(BaseModel):
    """The run as it last trained, until a head has shown that the changes since then fit."""

    spec: StoredSpec
    images: dict[str, str]
    version: str = UNSTATED
    latest: str
    best: str | None
    scored_after: str
    envs_per_runner: int | None
    at: datetime


class Record(File):
    name: str
    state: State = "queued"
    state_since: datetime
    reason: str | None = None
    traceback: str | None = None
    interruptions: int = 0
    waiting: list[Wait] = []
    warnings: dict[str, str] = {}
    progress: Progress = Progress()
    last_env_crash: str | None = None
    latest: str | None = None
    best: str | None = None
    model: Model | None = None
    baselines: Sparse[dict[str, Reference]] = {}

    id: str
    group: str | None = None
    deleting: bool = False
    phase: Phase = "waiting"
    upload_key: str
    upload: str  # A hash of the upload's key, its bytes and its source.
    revision: int = 0  # Makes every version's ETag differ.
    generation: int = 1
    created_at: datetime
    admitted_at: datetime | None = None
    spec: StoredSpec
    # With all that spotrl has chosen, as a spec that repeats the run.
    chosen: Sparse[dict[str, Any] | None] = None
    images: dict[str, str]
    version: str = UNSTATED  # The release that those images are of.
    max_run_hours: float

    epoch: int = 0
    head: Head | None = None
    finished: Sparse[dict[str, int]] = {}  # A slot's epoch.
    progressed_at: datetime | None = None
    short_since: datetime | None = None  # Since when a group has been below its `min_count`.
    starved_since: datetime | None = None  # The same, across pauses that did not mend it.
    pause: Pause | None = None
    pace: Pace | None = None
    envs_per_runner: int | None = None
    training_ending: Ending | None = None
    export: ExportOrder | None = None
    export_ending: Ending | None = None

    serial: int = 0
    slots: dict[str, Slot] = {}
    jobs: dict[str, Job] = {}
    usage: list[Usage] = []  # Of the jobs that have ended or, for a search, of all its trials.
    checkpoints: list[Checkpoint] = []
    checkpoints_committed: int = 0
    high_water: str = ""  # No checkpoint with this id or a lower one will be committed.
    # By the high-water mark at a resume from a named checkpoint: that checkpoint.
    forks: dict[str, str] = {}
    changes: Sparse[list[Change]] = []
    # Up to this id, scores were earned in another task, and do not compete for `best`.
    scored_after: Sparse[str] = ""
    undo: Sparse[Undo | None] = None
    search: Sparse[SearchState | None] = None
    trial: Sparse[Membership | None] = None
    answers: dict[str, Answer] = {}
    events: list[Event] = []
    unannounced: list[Event] = []

    @property
    def ended(self) -> bool:
        return self.state in ("succeeded", "failed", "stopped")

    @property
    def verdict(self) -> str | None:
        """Whether its policy beats the baselines. An earlier ending's model says nothing of it."""
        return self.model.verdict if self.model and self.state == "succeeded" else None

    @property
    def outcome(self) -> str:
        return f"{self.state}: {self.reason}" + (f". {self.verdict}" if self.verdict else "")

    @property
    def is_busy(self) -> bool:
        return bool(self.jobs) or not self.ended

    @property
    def marker(self) -> str:
        return keys.RunKeys(self.name).marker(self.generation, of_search=bool(self.search))

    @property
    def trial_runs(self) -> list[str]:
        trials = self.search.trials if self.search else []
        return [trial.run(self.name) for trial in trials if trial.order]

    @property
    def live_head(self) -> Head | None:
        return self.head if self.head and not self.head.lost else None

    def checkpoint(self, choice: str | None) -> Checkpoint | None:
        """A committed checkpoint, by its id or as `best` or `latest`."""
        named = {"best": self.best or self.latest, "latest": self.latest}
        wanted = named.get(choice or "", choice)
        return next((kept for kept in self.checkpoints if kept.id == wanted), None)

    @property
    def with_choices(self) -> StoredSpec:
        """Its spec, with the algorithm and the settings that spotrl has chosen."""
        chosen = self.chosen or {}
        config = merge(chosen.get("config", {}), self.spec.config)
        algorithm = self.spec.algorithm or chosen.get("algorithm")
        return self.spec.model_copy(update={"algorithm": algorithm, "config": config})

    @property
    def exported_checkpoint(self) -> str:
        """Only a command's last one can hold the model that it wrote."""
        latest = self.checkpoint("latest")
        has_model = self.spec.command and latest and not latest.only_saves
        return "latest" if has_model else self.spec.exported

    def lineage(self, checkpoint_id: str | None) -> list[Checkpoint]:
        """This checkpoint and its ancestors, newest first, as far as they are kept."""
        kept = {checkpoint.id: checkpoint for checkpoint in self.checkpoints}
        found, newest = [], checkpoint_id or ""
        for place in sorted([*kept, *self.forks], reverse=True):
            if place > newest:
                continue
            if place in self.forks:
                newest = self.forks[place]
            else:
                found.append(kept[place])
        return found

    def _changes_since(self, checkpoint_id: str) -> list[Change]:
        return [change for change in self.changes if change.after >= checkpoint_id]

    def changed_since(self, checkpoint_id: str) -> frozenset[str]:
        named = {key for change in self._changes_since(checkpoint_id) for key in change.values}
        return frozenset({*named, *map(differences.as_setting, named)})

    def keeps_replay_of(self, checkpoint_id: str) -> bool:
        """Steps of another environment, or with another reward, would teach the old task."""
        later = self._changes_since(checkpoint_id)
        changed = [key for change in later if not change.keep_replay for key in change.values]
        return not differences.of_steps(changed)

    def instance_hours(self, now: datetime) -> float:
        ended_s = sum(usage.machine_s for usage in self.usage)
        return (ended_s + sum(job.instance_s(now) for job in self.jobs.values())) / 3600

    def dollars(self, now: datetime, prices: dict[str, float]) -> float:
        """Until a job has ended, SageMaker does not say what its spot discount was."""
        ended = [(usage.instance_type, usage.billable_s) for usage in self.usage]
        live = [(job.instance_type, job.instance_s(now)) for job in self.jobs.values()]
        machines = sum(prices.get(name, 0) * seconds for name, seconds in ended + live) / 3600
        return machines + traffic_dollars([*self.usage, *self.jobs.values()])


class Group(File):
    """In place of a record, under a name that was submitted with several seeds."""

    name: str
    runs: list[str]
    upload_key: str
    upload: str
    created_at: datetime
    answers: dict[str, Answer]


class History(File):
    """Events that have left the record."""

    events: list[Event]


class Receipt(File):
    upload: str
    outcome: Literal["started", "repeated", "accepted", "refused"]
    run: str | None = None
    runs: list[str] = []  # Of a group.
    errors: list[str] = []
    warnings: list[str] = []  # Of what will have no effect.
    note: str | None = None
