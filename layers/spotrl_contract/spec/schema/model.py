"""The job spec. Checks that depend on today's AWS or RLlib are in `checks`."""

import re
import unicodedata
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    field_validator,
)

from spotrl_contract.errors import RefusedError
from spotrl_contract.spec.parse import document
from spotrl_contract.spec.schema.search import Search
from spotrl_contract.spec.schema.sections import (
    CODE,
    Adjustments,
    Checkpointing,
    Command,
    Deadline,
    Evaluation,
    Export,
    Imitation,
    Limits,
    Machines,
    Metrics,
    Primary,
    Recording,
    Secondaries,
    Simulator,
    Stop,
)
from spotrl_contract.spec.schema.values import (
    DOTTED,
    Arguments,
    InstanceType,
    Listed,
    Number,
    RunName,
    Section,
    Seeds,
    TagKey,
    TagValue,
    Text,
    Variable,
    matching,
    unquoted,
    unquoted_settings,
)

ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN", "SAC", "DDPG", "TD3")
RANDOM = "random"  # The baseline that every run has.
POLICY_RETURN = "policy_return."  # And a policy's name.

Channel = Annotated[str, matching(r"[A-Za-z0-9_.-]{1,64}", "up to 64 letters, digits and - _ .")]
Requirement = Annotated[str, matching(r"[A-Za-z0-9][^\r\n]{0,500}", "a package, like `mujoco>=3`")]


def _one_wrapper(value: Any) -> Any:
    """Any way of writing a wrapper becomes `{name: arguments}`."""
    if isinstance(value, str):
        value = {value: {}}
    is_one = isinstance(value, dict) and len(value) == 1
    if not is_one or not all(isinstance(arguments, dict | None) for arguments in value.values()):
        example = "gymnasium.wrappers:TimeLimit: {max_episode_steps: 100}"
        raise ValueError(f"must be one wrapper, with any arguments under it, like `{example}`")
    ((name, arguments),) = value.items()
    if not re.fullmatch(f"atari|minigrid|{CODE}", name):
        raise ValueError(f"must be atari, minigrid or module:Class, not {name!r}")
    return {name: arguments or {}}


Wrapper = Annotated[dict[str, Arguments], BeforeValidator(_one_wrapper)]


def _as_meant(hyperparameters: dict[str, Any]) -> dict[str, Any]:
    """SageMaker's own are all text, so people write `"0.001"`, `"None"` and `"[64, 64]"`."""

    def meant(value: Any) -> Any:
        if isinstance(value, str) and value.startswith(("[", "{")):
            with suppress(RefusedError):
                return document.read(value.encode()).value
        return None if value == "None" else unquoted(value)

    return {name: meant(v) if name.startswith("rl.") else v for name, v in hyperparameters.items()}


def _secret_name(value: str) -> str:
    if not re.fullmatch(r"[\w/+=.@-]{1,512}", value, re.ASCII):  # It may be the secret itself.
        raise ValueError("must be a secret's name in Secrets Manager, and not its ARN or its value")
    return value


SecretName = Annotated[str, AfterValidator(_secret_name)]


def _baselines(value: Any) -> Any:
    if not isinstance(value, dict):
        raise ValueError("must give each a name, like `baselines: {rule: battery:rule}`")
    if RANDOM in value:
        raise ValueError(f"{RANDOM} play is always one; remove it, or choose another name")
    return value


Baseline = Annotated[
    str,
    matching(
        rf"{CODE}|[A-Za-z0-9][\w.-]{{0,63}}|s3://\S{{1,1000}}",
        "module:function, module:Class or a run's name",
    ),
]
Baselines = Annotated[dict[Channel, Baseline], Field(max_length=5), BeforeValidator(_baselines)]
# pydantic puts these tags into an error's path, and `checks` takes them out again.
BY_NAME, BY_KEYS = "[name]", "[keys]"
WarmStart = Annotated[
    Annotated[str, Field(max_length=1024), Tag(BY_NAME)] | Annotated[Imitation, Tag(BY_KEYS)],
    Discriminator(lambda value: BY_KEYS if isinstance(value, dict | Imitation) else BY_NAME),
]


class Spec(Section):
    name: RunName | None = None
    extends: str | None = None  # Resolved before the rest is checked, and so never stored.
    aliases: dict[Variable, Annotated[str, matching(DOTTED, "a dotted path")]] = {}
    algorithm: str | None = None
    env: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    entry_point: (
        Annotated[str, matching(r"(?!/|.*\.\./).{1,250}\.py", "a script in `source`")] | None
    ) = None
    command: Command | None = None
    hyperparameters: Annotated[Arguments, AfterValidator(_as_meant)] = {}
    metrics: Metrics = Metrics()
    env_config: Arguments = {}
    env_wrappers: Annotated[Listed[Wrapper], Field(max_length=20)] = []
    simulator: Simulator | None = None
    source: Listed[str] = []
    # The client turns these into one more `source`, so they are never stored.
    requirements: Annotated[Listed[Requirement], Field(max_length=100)] = []
    inputs: Annotated[
        dict[Channel, Annotated[str, Field(max_length=1024)]], Field(max_length=20)
    ] = {}
    config: Annotated[Arguments, AfterValidator(unquoted_settings)] = {}
    defaults: Literal["auto", "rllib"] = "auto"  # Of what `config` leaves unset.
    adjust: Adjustments = Adjustments()
    engine: Literal["auto", "rllib"] = "auto"
    seed: Seeds | None = None
    warm_start: WarmStart | None = None
    baselines: Baselines = {}
    self_play: bool = False
    stop: Stop | None = None  # A launcher script may bring its own, and a command needs none.
    search: Search | None = None
    checkpoint: Checkpointing = Checkpointing()
    deadline: Deadline | None = None
    primary: Primary = Field(Primary(), validate_default=True)
    secondary: Annotated[Listed[Secondaries], Field(max_length=10)] = []
    evaluation: Evaluation | None = None
    record: Recording = Recording()
    export: Export = Export()
    limits: Limits = Limits()
    environment: dict[Variable, Text] = {}
    secrets: Annotated[dict[Variable, SecretName], Field(max_length=20)] = {}
    prices: dict[InstanceType, Annotated[Number, Field(ge=0)]] = {}  # Dollars an hour, on demand.
    tags: Annotated[dict[TagKey, TagValue], Field(max_length=40)] = {}

    @field_validator("algorithm")
    @classmethod
    def _algorithm(cls, value: str) -> str:
        if value.upper() in ALGORITHMS:
            return value.upper()
        if not re.fullmatch(CODE, value):
            raise ValueError(f"must be {', '.join(ALGORITHMS)} or module:Class, not {value!r}")
        return value

    @field_validator("deadline")
    @classmethod
    def _countable(cls, value: Deadline, info: ValidationInfo) -> Deadline:
        stop = info.data.get("stop")
        is_countable = stop.is_countable if stop else not info.data.get("command")
        if not is_countable:  # A launcher script's own rule is checked once it is known.
            raise ValueError("needs a stop rule that can be counted, such as env_steps or time")
        return value

    @field_validator("primary", "secondary")
    @classmethod
    def _fall_back_for_a_deadline(cls, value: Any, info: ValidationInfo) -> Any:
        def settled(group: Machines) -> Machines:
            unsaid = info.data.get("deadline") and group.on_demand_fallback is None
            return group.model_copy(update={"on_demand_fallback": True}) if unsaid else group

        return list(map(settled, value)) if isinstance(value, list) else settled(value)

    @field_validator("secrets")
    @classmethod
    def _not_also_plain(cls, value: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        if both := sorted(value.keys() & info.data.get("environment", {})):
            raise ValueError(f"{both[0]} is in `environment` too; remove one of the two")
        return value

    @property
    def export_machines(self) -> Machines:
        """The export job loads the user's code, so it needs the primary's image and inputs."""
        return Machines(
            instance_type=self.export.instance_type,
            spot=False,
            image=self.primary.image,
            volume_gb=self.primary.volume_gb,
        )

    @property
    def is_tuned(self) -> bool:
        """Whether spotrl chooses what it leaves unset. Users' own code keeps its own defaults."""
        is_own = self.command or self.entry_point or "algo_class" in self.config
        return self.defaults == "auto" and not is_own and self.algorithm in (None, *ALGORITHMS)

    @property
    def head_only_learns(self) -> bool:
        return self.primary.runners == 0

    @property
    def needs_ray(self) -> bool:
        """Whether it does on any engine. RLlib's engine always needs Ray."""
        if self.command:
            return any(not group.command for group in self.secondary)
        return self.instances > 1 or self.simulator is not None

    def command_of(self, slot: str) -> str | list[str] | None:
        group = self.group_of(slot)
        return group.command if isinstance(group, Secondaries) else self.command

    @property
    def groups(self) -> dict[str, Machines]:
        """Every group of machines, by its key in the spec."""
        secondaries = {f"secondary.{n}": group for n, group in enumerate(self.secondary)}
        return {"primary": self.primary, **secondaries, "export": self.export_machines}

    def group_of(self, slot: str) -> Machines:
        if slot.startswith("secondary"):
            return self.secondary[int(slot.split(".")[1])]
        return self.primary if slot == "primary" else self.export_machines

    @property
    def info_keys(self) -> list[str]:
        return list(self.info_signs)

    @property
    def info_signs(self) -> dict[str, int]:
        """By key of an episode's last `info`: 1 if higher is better, and -1 if lower is."""
        named = [*self.record.info, self.checkpoint.best_by]
        signs = {name.removeprefix("-"): -1 if name.startswith("-") else 1 for name in named}
        own = (n for n in signs if n != "episode_return" and not n.startswith(POLICY_RETURN))
        return {name: signs[name] for name in sorted(own)}

    @property
    def exported(self) -> str:
        """In a game, what does best against weak opponents is often the easiest to exploit."""
        return self.export.checkpoint or ("latest" if self.self_play else "best")

    @property
    def test_episodes(self) -> int:
        """A game is short, and its outcome says little."""
        return self.export.episodes or (200 if self.self_play else 20)

    @property
    def imitation(self) -> Imitation | None:
        return self.warm_start if isinstance(self.warm_start, Imitation) else None

    @property
    def warm_start_checkpoint(self) -> str | None:
        return self.warm_start if isinstance(self.warm_start, str) else None

    @property
    def stored_files(self) -> list[str]:
        """The address of each single file that its machines read, once it has been submitted."""
        start = self.imitation.demonstrations if self.imitation else self.warm_start_checkpoint
        named = [*self.source, start, *self.baselines.values()]
        return [address for address in named if address and address.startswith("s3://")]

    @property
    def instances(self) -> int:
        return self.primary.count + sum(group.count for group in self.secondary)

    @property
    def instance_types(self) -> set[str]:
        return {name for group in self.groups.values() for name in group.instance_type}

    def most_hours_of(self, instance_type: str) -> float | None:
        """The instance-hours of this type alone that would use up a limit."""
        dollars, price = self.limits.dollars, self.prices.get(instance_type)
        affordable = dollars / price if dollars and price else None
        return min(filter(None, [self.limits.instance_hours, affordable]), default=None)


def _with_first_defaults(stored: Any) -> Any:
    return {"defaults": "rllib"} | stored if isinstance(stored, dict) else stored


# Formats 1 and 2 have no `defaults`, and their runs began with RLlib's.
StoredSpec = Annotated[Spec, BeforeValidator(_with_first_defaults)]


def name_from_file(path: str) -> str:
    """`jobs/Mon essai été.yaml` gives `Mon-essai-ete`."""
    letters = unicodedata.normalize("NFKD", PurePosixPath(path).stem).encode("ascii", "ignore")
    return re.sub(r"[^\w.-]+", "-", letters.decode()).strip("-_.")[:64] or "run"
