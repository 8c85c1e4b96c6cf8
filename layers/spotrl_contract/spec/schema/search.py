"""The spec's `search`: the space, with Ray Tune's names, and how much may be spent on it."""

import math
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from spotrl_contract.spec.parse import scalars
from spotrl_contract.spec.schema.values import (
    DOTTED,
    Count,
    Number,
    Section,
    Sparse,
    Whole,
    matching,
)

MOST_TRIALS = 1000

_MOST_VALUES = 2000  # Each is checked at submission.
_EXAMPLE = "like {loguniform: [1e-5, 1e-2]} or {choice: [64, 256]}"


def _bounds(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError(f"must be [low, high], not {value!r}")
    return value


def _rising(bounds: list[float]) -> list[float]:
    if bounds[0] >= bounds[1]:
        raise ValueError(f"the low bound comes first, and {bounds[0]:g} is not below {bounds[1]:g}")
    return bounds


def _positive(bounds: list[float]) -> list[float]:
    if bounds[0] <= 0:
        raise ValueError(f"{bounds[0]:g} has no logarithm; begin above zero, or use uniform")
    return bounds


def _different(values: list[Any]) -> list[Any]:
    if len(set(map(repr, values))) < len(values):
        raise ValueError("lists a value twice")
    return values


def _without_nulls(space: Any) -> Any:
    return {k: v for k, v in space.items() if v is not None} if isinstance(space, dict) else space


_Bounds = BeforeValidator(_bounds), AfterValidator(_rising)
Range = Annotated[list[Annotated[Number, Field(ge=-1e30, le=1e30)]], *_Bounds]
WholeRange = Annotated[list[Annotated[Whole, Field(ge=-(10**15), le=10**15)]], *_Bounds]
Values = Annotated[
    list[Any],
    Field(min_length=1, max_length=MOST_TRIALS),
    AfterValidator(_different),
    AfterValidator(scalars.untagged),
    PlainSerializer(scalars.tagged, when_used="json"),
]


class Distribution(Section):
    """A *draw* from one is the number itself or, from a list, its position."""

    uniform: Sparse[Range | None] = None
    loguniform: Sparse[Annotated[Range, AfterValidator(_positive)] | None] = None
    randint: Sparse[WholeRange | None] = None  # As in Tune, the high bound is left out.
    choice: Sparse[Values | None] = None
    grid_search: Sparse[Values | None] = None

    @model_validator(mode="before")
    @classmethod
    def _is_one_kind(cls, value: Any) -> Any:
        kinds = [k for k, v in value.items() if v is not None] if isinstance(value, dict) else []
        if len(kinds) > 1 and set(kinds) <= cls.model_fields.keys():
            raise ValueError(f"has both {kinds[0]} and {kinds[1]}; make one of them null")
        if len(kinds) != 1 or kinds[0] not in cls.model_fields:
            raise ValueError(
                f"must be one of {', '.join(cls.model_fields)}, {_EXAMPLE}, under a whole key "
                "such as config.lr"
            )
        return value

    @property
    def listed(self) -> list[Any]:
        return self.choice or self.grid_search or []

    @property
    def size(self) -> float:
        return self.randint[1] - self.randint[0] if self.randint else len(self.listed) or math.inf

    def draw(self, share: float) -> float:
        """The draw below which this share of all draws lie."""
        if (bounds := self.uniform or self.loguniform) is None:
            first = self.randint[0] if self.randint else 0
            return first + min(int(share * self.size), self.size - 1)
        low, high = bounds
        exact = low * (high / low) ** share if self.loguniform else low + share * (high - low)
        return min(max(float(f"{exact:.6g}"), low), high)

    def value(self, draw: float) -> Any:
        return self.listed[int(draw)] if self.listed else draw


# The space of a search that names none.
ADJUSTMENTS = {
    "adjust.learning_rate": Distribution(loguniform=[0.2, 5]),
    "adjust.horizon": Distribution(loguniform=[0.1, 3]),
    "adjust.exploration": Distribution(loguniform=[0.2, 8]),
}


class Search(Section):
    space: Annotated[
        dict[Annotated[str, matching(DOTTED, "a dotted key")], Distribution],
        Field(min_length=1, max_length=32),
        BeforeValidator(_without_nulls),
    ] = ADJUSTMENTS
    budget: Annotated[Number, Field(ge=1, le=10**6)] | None = None  # In whole trainings.
    trials: Annotated[Count, Field(le=MOST_TRIALS)] | None = None
    parallel: Annotated[Count, Field(le=50)] = 4
    early_stopping: bool = True
    finalists: Annotated[Whole, Field(ge=0, le=10)] | None = None
    seeds: Annotated[Count, Field(le=10)] = 2

    @model_validator(mode="after")
    def _has_an_extent(self) -> Self:
        if self.budget and self.trials:
            raise ValueError("has both budget and trials; keep one")
        if not (self.budget or self.trials or self.grid_size == self.size):
            raise ValueError("needs `budget: 30` (whole trainings) or `trials: 30`")
        if self.grid_size > MOST_TRIALS:
            raise ValueError(f"its grid has {self.grid_size:,} trials; the most is {MOST_TRIALS:,}")
        if sum(len(axis.listed) for axis in self.space.values()) > _MOST_VALUES:
            raise ValueError(f"lists more than {_MOST_VALUES:,} values")
        return self

    @property
    def size(self) -> float:
        return math.prod(float(axis.size) for axis in self.space.values())

    @property
    def grid_size(self) -> int:
        return math.prod(len(axis.grid_search) for axis in self.space.values() if axis.grid_search)

    def values(self, draws: list[float]) -> dict[str, Any]:
        """Draws are in the order of the sorted keys, so that the file's own order is free."""
        drawn = dict(zip(sorted(self.space), draws, strict=True))
        return {key: value.value(drawn[key]) for key, value in self.space.items()}
