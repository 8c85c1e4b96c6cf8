"""The kinds of value in a spec or a request, each accepted in every way that people write it."""

import operator
import re
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    StringConstraints,
    model_validator,
)

from spotrl_contract.spec.parse import scalars

CHECKPOINT_ID = r"\d{6}-\d{8}"
RUN_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
DOTTED = r"[^.\s]+(\.[^.\s]+)*"

Item = TypeVar("Item")


def matching(pattern: str, expected: str) -> AfterValidator:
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


def _whole(value: Any) -> Any:
    """pydantic itself refuses a float beyond 64 bits, and without naming the bounds."""
    value = _number(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def unquoted(value: Any) -> Any:
    """RLlib would take "false" as true, and fail on "8" only once a machine is running."""
    if isinstance(value, dict):
        return {key: unquoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [unquoted(item) for item in value]
    return scalars.typed(value) if isinstance(value, str) and value else value


def unquoted_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Leaves alone the settings that go to the user's code, where quotes mean text."""
    own = ("env_config", "learner_config_dict", "policies_to_train")
    return {name: value if name in own else unquoted(value) for name, value in config.items()}


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def full_instance_type(value: str) -> str:
    return "ml." + value.strip().lower().removeprefix("ml.")


def _text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _seeds(value: Any) -> int | list[int]:
    seeds = [str(seed).strip() for seed in _listed(value)]
    if not all(re.fullmatch(r"[0-9]{1,10}", seed) and int(seed) < 2**31 for seed in seeds):
        raise ValueError(f"must be a number from 0 to {2**31 - 1} or a list of them, not {value!r}")
    if not 1 <= len(seeds) == len(set(map(int, seeds))) <= 20:
        raise ValueError("must list from 1 to 20 different seeds")
    return list(map(int, seeds)) if len(seeds) > 1 else int(seeds[0])


Sparse = Annotated[Item, Field(exclude_if=operator.not_)]  # Not written while empty, 0 or false.
Seeds = Annotated[int | list[int], BeforeValidator(_seeds)]
Listed = Annotated[list[Item], BeforeValidator(_listed)]
Text = Annotated[str, StringConstraints(strip_whitespace=False), BeforeValidator(_text)]
Whole = Annotated[int, BeforeValidator(_whole)]
Arguments = Annotated[  # For the user's own code.
    dict[str, Any],
    AfterValidator(scalars.untagged),
    PlainSerializer(scalars.tagged, when_used="json"),
]
Count = Annotated[Whole, Field(ge=1, le=10**15)]
Number = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]
RunName = Annotated[str, matching(RUN_NAME, "up to 64 letters, digits and - _ .")]
InstanceType = Annotated[str, AfterValidator(full_instance_type)]
InstanceTypes = Annotated[Listed[InstanceType], Field(min_length=1, max_length=10)]
CheckpointChoice = Annotated[
    str, matching(rf"best|latest|{CHECKPOINT_ID}", "best, latest or a checkpoint's id")
]
Variable = Annotated[str, matching(r"[A-Za-z_]\w{0,127}", "a variable's name")]
TagKey = Annotated[
    str, matching(r"(?!(?i:aws:|spotrl:))[\w .:/=+@-]{1,128}", "letters, digits and _.:/=+-@")
]
TagValue = Annotated[Text, matching(r"[\w .:/=+@-]{0,256}", "letters, digits and _.:/=+-@")]


class Section(BaseModel):
    """An unknown key is refused at submission, by `checks.check`, and ignored when read back."""

    model_config = ConfigDict(
        frozen=True,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        json_schema_extra={"additionalProperties": False},
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_is_default(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {k: v for k, v in value.items() if v is not None or k not in cls.model_fields}
