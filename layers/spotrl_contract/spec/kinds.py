"""The kinds of value that RLlib's settings take."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictFloat, StrictInt, TypeAdapter, ValidationError

from spotrl_contract.spec.schema.values import Count, Whole


@dataclass(frozen=True)
class Kind:
    wanted: str  # In words.
    annotation: Any

    def __or__(self, other: Self) -> "Kind":
        return Kind(f"{self.wanted}, or {other.wanted}", self.annotation | other.annotation)

    @property
    def or_null(self) -> "Kind":
        return Kind(self.wanted, self.annotation | None)

    def settled(self, value: Any) -> Any:
        """As RLlib needs it: `1e6` steps become a whole number. Raises ValueError."""
        try:
            return self._adapter.validate_python(value)
        except ValidationError:
            raise ValueError(f"must be {self.wanted}, not {value!r}") from None

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation)


def one_of(*words: str) -> Kind:
    return Kind(" or ".join(words), Literal[words])


def _number(wanted: str, **bounds: Any) -> Kind:
    return Kind(wanted, Annotated[StrictInt | StrictFloat, Field(**bounds)])


def _where(annotation: Any, holds: Any) -> Any:
    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError
        return value

    return Annotated[annotation, AfterValidator(check)]


def _list(item: Any, least: int = 0, most: int | None = None) -> Any:
    return Annotated[list[item], Field(min_length=least, max_length=most)]


def scheduled(kind: Kind, end: str) -> Kind:
    def goes_forward(points: list[list[float]]) -> bool:
        for _, value in points:
            kind.settled(value)
        return points[0][0] == 0 and all(a[0] <= b[0] for a, b in itertools.pairwise(points))

    points = _where(_list(_list(NUMBER.annotation, 2, 2), 2), goes_forward)
    return kind | Kind(f"a schedule of [steps, value] from step 0, like [[0, {end}]]", points)


ANYTHING = Kind("anything", Any)
MAPPING = Kind("keys and values", dict[Any, Any])
SWITCH = Kind("true or false", bool)
NUMBER = _number("a number")
AMOUNT = _number("a number from 0 up", ge=0)
POSITIVE = _number("a number above 0", gt=0)
SHARE = _number("a number from 0 to 1", ge=0, le=1)
COUNT = Kind("a whole number from 1 up", Count)
STEPS = Kind("a whole number from 0 up", Annotated[Whole, Field(ge=0)])
RATE = scheduled(AMOUNT, "1e-3], [1000000, 1e-4")
CODE = Kind("module:name", Annotated[str, Field(pattern=r"^[\w.]+[:.][\w.]+$")])
CODES = CODE | Kind("a list of them", list[CODE.annotation])  # type: ignore[name-defined]
NAMES = Kind("a list of names", list[Annotated[Any, AfterValidator(str)]])
LAYERS = Kind("a list of layers' sizes, like [64, 64]", _list(Count))
SOME_LAYERS = Kind(LAYERS.wanted, _list(Count, 1))
BOUNDS = Kind("[low, high]", _where(_list(NUMBER.annotation, 2, 2), lambda b: b[0] <= b[1]))
N_STEP = COUNT | Kind("a range like [1, 4]", _where(_list(Count, 2, 2), lambda b: b[0] < b[1]))
_ACTIVATIONS = """CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh Identity LeakyReLU
    LogSigmoid LogSoftmax Mish PReLU ReLU6 RReLU SELU Sigmoid Softmin Softplus Softshrink Softsign
    Tanhshrink (?i:relu|tanh|elu|swish|silu|softmax|linear)"""
_INITIALIZERS = """constant dirac eye (kaiming|xavier)_(normal|uniform) normal ones orthogonal
    sparse trunc_normal uniform zeros"""
ACTIVATION = Kind(
    "relu, tanh, elu, swish, linear, or a class in torch.nn such as LeakyReLU",
    Annotated[str, Field(pattern=f"^({'|'.join(_ACTIVATIONS.split())})$")],
).or_null
INITIALIZER = Kind(
    "a function in torch.nn.init, like orthogonal_",
    Annotated[str, Field(pattern=f"^({'|'.join(_INITIALIZERS.split())})_$")],
).or_null
FILTERS = Kind(
    "a list of [channels, kernel, stride], like [[16, 4, 2], [32, 4, 2]]",
    _list(_list(Count | _list(Count, 2, 2) | Literal["same", "valid"], 3, 4)),
).or_null
