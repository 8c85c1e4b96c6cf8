"""The sections of a job spec, each with the rules that need no other section."""

import re
from datetime import timedelta
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from spotrl_contract.spec.parse import durations
from spotrl_contract.spec.parse.durations import Duration
from spotrl_contract.spec.schema.instance_types import has_gpu
from spotrl_contract.spec.schema.values import (
    Arguments,
    Count,
    InstanceTypes,
    Listed,
    Number,
    Section,
    Text,
    Whole,
    matching,
)

PORT = "{port}"  # In a simulator's command.
CODE = r"[\w.]+:[\w.]+"
# The stop rules that training is sure to reach, unlike a return.
COUNTABLE = ("env_steps", "episodes", "iterations", "time")
_ITERATIONS = re.compile(r"([1-9]\d{0,8}) ?iterations?")


def _command(value: Any) -> str | list[str]:
    words = value if isinstance(value, list) else [value]
    words = [PORT if word == {"port": None} else word for word in words]  # As YAML reads it.
    if not all(isinstance(word, str | int | float) for word in words):
        raise ValueError("must be a line for the shell, or a list of words; quote any with `: `")
    if not "".join(map(str, words[:1])).strip() or "\0" in "".join(map(str, words)):
        raise ValueError("must name a program, like `python train.py`")
    return list(map(str, words)) if isinstance(value, list) else str(value).strip()


def _subfolder(value: str) -> str:
    path = PurePosixPath(value.replace("\\", "/"))
    if path.is_absolute() or not path.parts or {"..", "~"} & set(path.parts) or "\0" in value:
        raise ValueError(f"must be a folder inside the working folder, like logs, not {value!r}")
    return str(path)


Command = Annotated[str | list[Text], BeforeValidator(_command)]
Name = Annotated[str, Field(min_length=1, max_length=200)]


class Stop(Section):
    """Training ends when the first of these is met."""

    episode_return: Number | None = None
    policy_return: Annotated[dict[str, Number], Field(min_length=1, max_length=20)] | None = None
    env_steps: Count | None = None
    episodes: Count | None = None
    iterations: Count | None = None
    time: Duration | None = None

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        if all(value is None for _, value in self):
            raise ValueError(f"needs at least one of {', '.join(type(self).model_fields)}")
        return self

    @property
    def is_countable(self) -> bool:
        return any(getattr(self, rule) for rule in COUNTABLE)


class Checkpointing(Section):
    every: str | None = None  # As a launcher script says, or else `auto`.
    keep: Annotated[Count, Field(le=100)] = 4
    best_by: Annotated[
        str, matching(r"-?[\w/][^\x00-\x1f\x7f-\x9f]{0,213}", "the name of a number")
    ] = "episode_return"
    # Of a command.
    path: Annotated[Name, AfterValidator(_subfolder)] | None = None
    quiet: Duration = timedelta(seconds=2)
    ignore: Annotated[Listed[Name], Field(max_length=50)] = []

    @field_validator("every")
    @classmethod
    def _schedule(cls, value: str) -> str:
        value = value.lower()
        if value == "auto" or _ITERATIONS.fullmatch(value):
            return value
        if not re.search(r"\d\s*[smhd]", value):
            raise ValueError(f"must be auto, a time like 30s, or like '5 iterations', not {value}")
        return durations.show(durations.parse(value))

    @property
    def iterations(self) -> int | None:
        match = _ITERATIONS.fullmatch(self.every or "")
        return int(match[1]) if match else None

    @property
    def interval(self) -> timedelta | None:
        if self.every in (None, "auto") or self.iterations:
            return None
        return durations.parse(self.every)


class Metrics(Section):
    """Which of a command's numbers is which."""

    episode_return: Name | None = None


class RaySettings(Section):
    """Unset, these follow from the machine."""

    num_cpus: Annotated[Count, Field(le=1024)] | None = None
    object_store_gb: Annotated[Number, Field(ge=0.1, le=4096)] | None = None


class Machines(Section):
    """A group of equal machines."""

    instance_type: InstanceTypes = ["ml.c5.xlarge"]
    count: Annotated[Count, Field(le=1000)] = 1
    spot: bool = True
    capacity_wait: Duration = timedelta(minutes=15)
    on_demand_fallback: bool | None = None  # Unset, it is allowed if there is a deadline.
    image: Annotated[str, matching(r"[\w./:@-]{1,255}", "a tag or an image address")] | None = None
    volume_gb: Annotated[Count, Field(le=16384)] = 30
    ray: RaySettings = RaySettings()

    @property
    def falls_back(self) -> bool:
        return self.spot and bool(self.on_demand_fallback)

    @property
    def options(self) -> list[tuple[str, bool]]:
        """Each (instance type, spot) to try, in order of preference."""
        markets = [True, False] if self.falls_back else [self.spot]
        return [(name, spot) for spot in markets for name in self.instance_type]

    @property
    def image_name(self) -> str:
        return self.image or ("gpu" if any(map(has_gpu, self.instance_type)) else "cpu")


class Primary(Machines):
    runners: Whole | None = None

    @field_validator("runners")
    @classmethod
    def _none_or_all(cls, value: int) -> int:
        if value:
            raise ValueError("must be 0 or unset; for fewer than one a core, set ray.num_cpus")
        return value


class Secondaries(Machines):
    min_count: Annotated[Whole, Field(ge=0)] = 0
    command: Command | None = None

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if self.min_count > self.count:
            raise ValueError(f"min_count ({self.min_count}) must be at most count ({self.count})")
        return self


class Simulator(Section):
    """A program that each environment has a process of."""

    command: Command
    start_within: Duration = timedelta(minutes=2)

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"command": value}

    @field_validator("command")
    @classmethod
    def _has_a_port(cls, value: str | list[str]) -> str | list[str]:
        if PORT not in str(value):
            raise ValueError(f"must say where its port goes, like `./racer --port {PORT}`")
        return value


class Evaluation(Section):
    """Plays a checkpoint's policy without exploration, to score it."""

    episodes: Annotated[Count, Field(le=1000)] = 10
    every: Duration | None = None  # Unset, every checkpoint is evaluated.
    seed: Annotated[Whole, Field(ge=0, lt=2**31)] = 1_000_000
    env_config: Arguments = {}  # Merged over the spec's.


class Imitation(Section):
    """A warm start from what someone else does."""

    imitate: Annotated[str, matching(CODE, "a rule, like module:function")] | None = None
    demonstrations: Annotated[str, Field(min_length=1, max_length=1024)] | None = None

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if bool(self.imitate) == bool(self.demonstrations):
            raise ValueError("needs either `imitate: module:function` or `demonstrations: FILE`")
        return self


Factor = Annotated[Number, Field(ge=0.001, le=1000)]


class Adjustments(Section):
    """Multiplies settings that spotrl has chosen, whichever algorithm they are of."""

    learning_rate: Factor = 1
    horizon: Factor = 1  # Which is 1 / (1 - gamma).
    exploration: Factor = 1


class Recording(Section):
    info: Annotated[Listed[str], Field(max_length=20)] = []  # After a `-`, lower is better.
    videos: bool = True
    trajectories: Annotated[Whole, Field(ge=0, le=100)] = 0  # Episodes, each time.
    every: Duration = timedelta(minutes=5)
    profile: bool = False


class Export(Section):
    checkpoint: Literal["best", "latest"] | None = None
    episodes: Annotated[Count, Field(le=1000)] | None = None
    env_config: Arguments | None = None  # Merged over the spec's. Unset, it is the evaluation's.
    probabilities: bool = False
    trial: bool = True
    instance_type: InstanceTypes = ["ml.m5.large", "ml.c5.xlarge"]


class Limits(Section):
    instance_hours: Annotated[Number, Field(gt=0)] | None = None
    dollars: Annotated[Number, Field(gt=0)] | None = None
    retries: Annotated[Whole, Field(ge=0, le=20)] = 3
    stall: Duration = timedelta(minutes=30)
    wait: Duration = timedelta(hours=24)
    env_timeout: Duration = timedelta(minutes=5)
    episode: Duration = timedelta(minutes=5)  # In an evaluation or an export.


class Deadline(Section):
    within: Duration  # From the submission, or from a resume.
    reserve: Duration = timedelta(minutes=90)  # To get an on-demand machine, start it, and export.
    overlap: bool = True

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"within": value}
