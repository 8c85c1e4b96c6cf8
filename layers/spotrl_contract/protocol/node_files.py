"""What nodes write. Nodes run users' code, so every field here is bounded."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, FiniteFloat, PlainSerializer

from spotrl_contract.protocol.file import File
from spotrl_contract.spec.choices import Choices
from spotrl_contract.spec.schema.model import POLICY_RETURN
from spotrl_contract.spec.schema.sections import COUNTABLE, Checkpointing, Stop
from spotrl_contract.spec.schema.values import CHECKPOINT_ID, Sparse

MAX_BYTES = 256 * 1024
MIN_EPISODES = 10  # A mean of fewer is too much a matter of luck to stop on or to rank by.
DIVERGED = "try a lower `lr`"  # In the reason of every run that ends because it has diverged.


def _cut(part: slice) -> tuple[AfterValidator, PlainSerializer]:
    """Cuts text only in JSON, so that secrets are redacted while they are still whole."""
    return (
        AfterValidator(lambda text, info: text[part] if info.mode == "json" else text),
        PlainSerializer(lambda text: text[part], str, when_used="json"),
    )


Amount = Annotated[int, Field(ge=0, le=10**18)]
Seconds = Annotated[FiniteFloat, Field(ge=0, le=10**9)]
Sentence = Annotated[str, *_cut(slice(1000))]
Paragraph = Annotated[str, *_cut(slice(6000))]
Traceback = Annotated[str, *_cut(slice(-8000, None))]
CheckpointId = Annotated[str, Field(pattern=f"^{CHECKPOINT_ID}$")]
CheckpointIds = Annotated[list[CheckpointId], Field(max_length=256)]
MOST_FILES = 1000  # In a manifest.


def is_inside(path: str) -> bool:
    """Whether it stays in the folder that it is joined to, on any system, and can be a key."""
    climbs = {"", ".", ".."} & set(path.split("/")) or "\\" in path or path[1:2] == ":"
    return not climbs and path.isprintable() and len(path.encode()) <= 800


def _inside(path: str) -> str:
    if not is_inside(path):
        raise ValueError("must be a relative path")
    return path


RelativePath = Annotated[str, AfterValidator(_inside)]


Address = Annotated[str, Field(pattern=r"^\d{1,3}(\.\d{1,3}){3}$")]


class IpConfig(File):
    """This boot has started. From the primary's first host it also asks for the next epoch."""

    address: Address
    started_at: AwareDatetime
    port: Annotated[int, Field(ge=0, le=65535)] = 0
    replaces_epoch: Amount | None = None


class Ready(File):
    """This boot has joined the epoch's cluster. The head says which checkpoints it had to skip."""

    epoch: Amount
    corrupt: CheckpointIds = []
    notes: Annotated[list[Paragraph], Field(max_length=20)] = []
    # What the head goes by, which a launcher script may have supplied.
    stop: Stop | None = None
    checkpoint: Checkpointing | None = None
    envs_per_runner: Annotated[int, Field(ge=1, le=1024)] | None = None
    choices: Choices | None = None


def is_countable(rule: str) -> bool:
    """Whether the way to a stop rule can be measured. A return may never come."""
    return rule in COUNTABLE


class Progress(BaseModel):
    iteration: Amount = 0
    env_steps: Amount = 0
    episodes: Amount = 0
    episode_return: FiniteFloat | None = None
    training_s: Seconds = 0
    env_crashes: Amount = 0
    # Of the policies that `stop` names. A line of the metrics has them all.
    policy_return: Sparse[dict[Sentence, FiniteFloat]] = Field(default={}, max_length=20)
    # The return is a mean that a command has taken, of episodes that nobody here has counted.
    averaged: Sparse[bool] = False

    @property
    def settled_return(self) -> float | None:
        return self.episode_return if self.averaged or self.episodes >= MIN_EPISODES else None

    def without_returns(self) -> Self:
        return self.model_copy(update={"episode_return": None, "policy_return": {}})

    def toward(self, stop: Stop | None) -> dict[str, tuple[float | None, float]]:
        """Where training stands and where it stops, for each rule that is set."""
        if stop is None:
            return {}
        settled = self.policy_return if self.episodes >= MIN_EPISODES else {}
        goals = (stop.policy_return or {}).items()
        pairs = {
            "episode_return": (self.settled_return, stop.episode_return),
            **{POLICY_RETURN + name: (settled.get(name), goal) for name, goal in goals},
            "env_steps": (self.env_steps, stop.env_steps),
            "episodes": (self.episodes, stop.episodes),
            "iterations": (self.iteration, stop.iterations),
            "time": (self.training_s, stop.time.total_seconds() if stop.time else None),
        }
        return {rule: (now, goal) for rule, (now, goal) in pairs.items() if goal is not None}

    def share_of(self, stop: Stop | None) -> float:
        """Of the way to the nearest rule that can be counted."""
        rules = self.toward(stop).items()
        return max(((now or 0) / goal for r, (now, goal) in rules if is_countable(r)), default=0)

    def rule_met(self, stop: Stop | None) -> str | None:
        for rule, (now, goal) in self.toward(stop).items():
            if now is not None and now >= goal:
                return f"stop.{rule} was reached ({round(now, 2)} of {goal:.12g})"
        return None


class Returns(BaseModel):
    """Of some episodes."""

    mean: FiniteFloat
    deviation: FiniteFloat
    episodes: Amount


class Reference(BaseModel):
    """What a baseline scores, to read a run's curves by."""

    training: Returns | None = None
    evaluation: Returns | None = None  # On the evaluation's own episodes.


class Traffic(BaseModel):
    """What a boot has sent and received since it joined this epoch's head."""

    address: Address
    epoch: Amount
    size_bytes: Amount


class Heartbeat(File):
    traffic: Sparse[Traffic | None] = None
    progress: Progress | None = None
    last_env_crash: Traceback | None = None
    export_warning: Sentence | None = None
    warnings: Sparse[dict[Sentence, Sentence]] = Field(default={}, max_length=10)
    baselines: Sparse[dict[Sentence, Reference]] = Field(default={}, max_length=10)
    # A command that has reported nothing, and so cannot be said to stall.
    unmeasured: Sparse[bool] = False


Outcome = Literal["finished", "signalled", "dismissed", "user_error", "system_error"]


class Termination(File):
    outcome: Outcome
    reason: Sentence
    traceback: Traceback | None = None
    epoch: Amount | None = None
    corrupt: CheckpointIds = []
    # The changes of a resume do not fit the checkpoint.
    misfit: Sparse[bool] = False
    heartbeat: Heartbeat = Heartbeat()


class Digest(BaseModel):
    size_bytes: Amount
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Manifest(File):
    """Written after the files that it lists."""

    files: Annotated[dict[RelativePath, Digest], Field(max_length=MOST_FILES)]
    # A bucket has neither links nor empty folders.
    links: Sparse[dict[RelativePath, RelativePath]] = {}
    folders: Sparse[list[RelativePath]] = []


class Evaluated(BaseModel):
    """Enough for a model to play the same episodes, and be held to their return."""

    seed: Amount
    episodes: Annotated[int, Field(ge=1, le=1000)]
    copies: Annotated[int, Field(ge=1, le=1000)]  # Of the environment.
    episode_return: FiniteFloat
    deviation: FiniteFloat


class CheckpointFacts(BaseModel):
    progress: Progress
    score: FiniteFloat | None
    replay_from: CheckpointId | None = None  # The oldest replay segment that it needs.
    # Format 1 has none of these.
    engine: Sentence = "rllib"
    engine_version: Sentence | None = None
    spaces: Paragraph | None = None
    parent: CheckpointId | None = None
    run_id: Sentence | None = None
    evaluation: Evaluated | None = None
    # Of a command: it holds no model; and a trial's score at `progress`, where its files are older.
    only_saves: Sparse[bool] = False
    trial_score: FiniteFloat | None = Field(default=None, exclude_if=lambda v: v is None)

    def is_of(self, run_id: str) -> bool:
        """A cut-off head may outlive its run, and write into a later one of the same name."""
        return self.run_id in (None, run_id)


class CheckpointManifest(CheckpointFacts, Manifest):
    files: Annotated[dict[RelativePath, Digest], Field(min_length=1, max_length=MOST_FILES)]


class Scores(BaseModel):
    """How a model did on the export's episodes. Its card has the rest."""

    episode_return: FiniteFloat | None
    info: Sparse[dict[Sentence, FiniteFloat]] = Field(default={}, max_length=21)
    verdict: Sparse[Sentence | None] = None
    worse_than: Sparse[list[Sentence]] = Field(default=[], max_length=10)


class ModelManifest(Scores, Manifest):
    checkpoint: Sparse[CheckpointId | None] = None  # A command's.
    notes: Annotated[list[Sentence], Field(max_length=20)] = []
    checked: bool = Field(default=True, exclude_if=lambda v: v)  # Against the trained policy.
