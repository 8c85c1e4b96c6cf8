"""The job spec. Checks that depend on today's AWS or RLlib are in `spec_checks`."""

import re
import unicodedata
from datetime import timedelta
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from spotrl_contract import document, durations
from spotrl_contract.durations import Duration

ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN", "SAC", "DDPG", "TD3")
CHECKPOINT_ID = r"\d{6}-\d{8}"
_ITERATIONS = re.compile(r"([1-9]\d{0,8}) ?iterations?")


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"must be {expected}, not {value!r}")
        return value

    return AfterValidator(check)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}")
    if isinstance(value, str) and re.fullmatch(r"\s*[\d.]+[eE]\+?\d+\s*", value):
        return float(value)
    return value


def _unquoted(value: Any) -> Any:
    """RLlib would take "false" as true, and fail on "8" only once a machine is running."""
    if isinstance(value, dict):
        return {key: _unquoted(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_unquoted(each) for each in value]
    return document.typed(value) if isinstance(value, str) and value else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _instance_type(value: str) -> str:
    return "ml." + value.lower().removeprefix("ml.")


def _text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


Whole = Annotated[int, BeforeValidator(_number)]
Count = Annotated[Whole, Field(ge=1, le=10**15)]
Number = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]
RunName = Annotated[
    str, _matching(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", "up to 64 letters, digits and - _ .")
]
InstanceTypes = Annotated[
    list[Annotated[str, AfterValidator(_instance_type)]],
    BeforeValidator(_listed),
    Field(min_length=1, max_length=10),
]
CheckpointChoice = Annotated[
    str, _matching(rf"best|latest|{CHECKPOINT_ID}", "best, latest or a checkpoint's id")
]
Variable = Annotated[str, _matching(r"[A-Za-z_]\w{0,127}", "a variable's name")]
TagKey = Annotated[
    str, _matching(r"(?!(?i:aws:|spotrl:))[\w .:/=+@-]{1,128}", "letters, digits and _.:/=+-@")
]
TagValue = Annotated[str, _matching(r"[\w .:/=+@-]{0,256}", "letters, digits and _.:/=+-@")]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_is_default(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {k: v for k, v in value.items() if v is not None or k not in cls.model_fields}


class Stop(Section):
    """Training ends when the first of these is met."""

    episode_return: Number | None = None
    env_steps: Count | None = None
    episodes: Count | None = None
    iterations: Count | None = None
    time: Duration | None = None

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        if all(value is None for _, value in self):
            raise ValueError(f"needs at least one of {', '.join(type(self).model_fields)}")
        return self


class Checkpointing(Section):
    every: str = "auto"
    keep: Annotated[Count, Field(le=100)] = 4
    best_by: Annotated[str, _matching(r"-?\w+", "episode_return, or a key of info")] = (
        "episode_return"
    )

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
        match = _ITERATIONS.fullmatch(self.every)
        return int(match[1]) if match else None

    @property
    def interval(self) -> timedelta | None:
        return None if self.every == "auto" or self.iterations else durations.parse(self.every)


class Machines(Section):
    """A group of equal machines."""

    instance_type: InstanceTypes = ["ml.c5.xlarge"]
    count: Annotated[Count, Field(le=1000)] = 1
    spot: bool = True
    capacity_wait: Duration = timedelta(minutes=15)
    on_demand_fallback: bool = False
    image: Annotated[str, _matching(r"[\w./:@-]{1,255}", "a tag or an image address")] | None = None
    volume_gb: Annotated[Count, Field(le=16384)] = 30

    @property
    def options(self) -> list[tuple[str, bool]]:
        """Each (instance type, spot) to try, in order of preference."""
        markets = [True, False] if self.spot and self.on_demand_fallback else [self.spot]
        return [(name, spot) for spot in markets for name in self.instance_type]

    @property
    def image_name(self) -> str:
        has_gpu = any(name.startswith(("ml.g", "ml.p")) for name in self.instance_type)
        return self.image or ("gpu" if has_gpu else "cpu")


class Secondaries(Machines):
    min_count: Annotated[Whole, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if self.min_count > self.count:
            raise ValueError(f"min_count ({self.min_count}) must be at most count ({self.count})")
        return self


class Evaluation(Section):
    """Plays a checkpoint's policy without exploration, to score it."""

    episodes: Annotated[Count, Field(le=1000)] = 10
    every: Duration | None = None  # Unset, every checkpoint is evaluated.


class Recording(Section):
    info: Annotated[list[str], BeforeValidator(_listed), Field(max_length=20)] = []


class Export(Section):
    checkpoint: Literal["best", "latest"] = "best"
    episodes: Annotated[Count, Field(le=1000)] = 20
    probabilities: bool = False
    trial: bool = True
    instance_type: InstanceTypes = ["ml.m5.large", "ml.c5.xlarge"]


class Limits(Section):
    instance_hours: Annotated[Number, Field(gt=0)] | None = None
    retries: Annotated[Whole, Field(ge=0, le=20)] = 3
    stall: Duration = timedelta(minutes=30)
    wait: Duration = timedelta(hours=24)
    env_timeout: Duration = timedelta(minutes=5)


class Spec(Section):
    name: RunName | None = None
    algorithm: str
    env: Annotated[str, Field(min_length=1, max_length=256)]
    env_config: dict[str, Any] = {}
    source: Annotated[list[str], BeforeValidator(_listed)] = []
    config: Annotated[dict[str, Any], AfterValidator(_unquoted)] = {}
    seed: Annotated[Whole, Field(ge=0, lt=2**31)] | None = None
    warm_start: Annotated[str, Field(max_length=1024)] | None = None
    stop: Stop
    checkpoint: Checkpointing = Checkpointing()
    primary: Machines = Machines()
    secondary: Annotated[list[Secondaries], BeforeValidator(_listed), Field(max_length=10)] = []
    evaluation: Evaluation | None = None
    record: Recording = Recording()
    export: Export = Export()
    limits: Limits = Limits()
    environment: dict[Variable, Annotated[str, BeforeValidator(_text)]] = {}
    tags: Annotated[
        dict[TagKey, Annotated[TagValue, BeforeValidator(_text)]], Field(max_length=40)
    ] = {}

    @field_validator("algorithm")
    @classmethod
    def _algorithm(cls, value: str) -> str:
        if value.upper() in ALGORITHMS:
            return value.upper()
        if not re.fullmatch(r"[\w.]+:[\w.]+", value):
            raise ValueError(f"must be {', '.join(ALGORITHMS)} or module:Class, not {value!r}")
        return value

    @property
    def export_machines(self) -> Machines:
        """The export job plays the environment, so it needs the primary's own image, if any."""
        return Machines(
            instance_type=self.export.instance_type, spot=False, image=self.primary.image
        )

    @property
    def groups(self) -> dict[str, Machines]:
        """Every group of machines, by its key in the spec."""
        secondaries = {f"secondary.{n}": group for n, group in enumerate(self.secondary)}
        return {"primary": self.primary, **secondaries, "export": self.export_machines}

    @property
    def info_keys(self) -> list[str]:
        names = {*self.record.info, self.checkpoint.best_by.removeprefix("-")}
        return sorted(names - {"episode_return"})

    @property
    def instances(self) -> int:
        return self.primary.count + sum(group.count for group in self.secondary)


def name_from_file(path: str) -> str:
    """`jobs/Mon essai été.yaml` gives `Mon-essai-ete`."""
    letters = unicodedata.normalize("NFKD", PurePosixPath(path).stem).encode("ascii", "ignore")
    return re.sub(r"[^\w.-]+", "-", letters.decode()).strip("-_.")[:64] or "run"
