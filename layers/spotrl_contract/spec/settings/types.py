"""The types of settings. Each says in words what it wants, for the message of a wrong value."""

import itertools
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StrictFloat, StrictInt, ValidationError, WrapValidator

from spotrl_contract.spec.schema import values


def must_be(wanted: str) -> WrapValidator:
    def check(value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"must be {wanted}, not {value!r}") from None

    return WrapValidator(check)


def one_of(*words: str) -> Any:
    return Annotated[Literal[words], must_be(" or ".join(words))]


def _where(holds: Callable[[Any], bool]) -> AfterValidator:
    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError
        return value

    return AfterValidator(check)


def _is_schedule(points: list[list[float]]) -> bool:
    goes_forward = all(a[0] <= b[0] for a, b in itertools.pairwise(points))
    return points[0][0] == 0 and goes_forward and all(value >= 0 for _, value in points)


def _or_schedule(wanted: str, end: str) -> WrapValidator:
    return must_be(f"{wanted}, or a schedule of [steps, value] from step 0, like [[0, {end}]]")


_ACTIVATIONS = """CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh Identity LeakyReLU
    LogSigmoid LogSoftmax Mish PReLU ReLU6 RReLU SELU Sigmoid Softmin Softplus Softshrink Softsign
    Tanhshrink (?i:relu|tanh|elu|swish|silu|softmax|linear)"""
_INITIALIZERS = """constant dirac eye (kaiming|xavier)_(normal|uniform) normal ones orthogonal
    sparse trunc_normal uniform zeros"""
_AMOUNT, _SHARE, _COUNT = "a number from 0 up", "a number from 0 to 1", "a whole number from 1 up"
_LAYERS = must_be("a list of layers' sizes, like [64, 64]")
_TWO = Field(min_length=2, max_length=2)

Mapping = Annotated[dict[Any, Any], must_be("keys and values")]
Switch = Annotated[bool, must_be("true or false")]
Number = Annotated[StrictInt | StrictFloat, must_be("a number")]
Amount = Annotated[StrictInt | StrictFloat, Field(ge=0), must_be(_AMOUNT)]
Positive = Annotated[StrictInt | StrictFloat, Field(gt=0), must_be("a number above 0")]
Share = Annotated[StrictInt | StrictFloat, Field(ge=0, le=1), must_be(_SHARE)]
Count = Annotated[values.Count, must_be(_COUNT)]
Steps = Annotated[values.Whole, Field(ge=0), must_be("a whole number from 0 up")]
Schedule = Annotated[list[Annotated[list[Number], _TWO]], Field(min_length=2), _where(_is_schedule)]
Rate = Annotated[Amount | Schedule, _or_schedule(_AMOUNT, "1e-3], [1000000, 1e-4")]
Coefficient = Annotated[Amount | Schedule, _or_schedule(_AMOUNT, "0.01], [1000000, 0")]
Epsilon = Annotated[
    Share | Annotated[Schedule, _where(lambda points: all(value <= 1 for _, value in points))],
    _or_schedule(_SHARE, "1], [10000, 0.05"),
]
RewardBound = Annotated[Positive | bool, must_be("a number above 0, or true or false")]
CountOrAuto = Annotated[Count | Literal["auto"], must_be(f"{_COUNT}, or auto")]
NumberOrAuto = Annotated[Number | Literal["auto"], must_be("a number, or auto")]
Code = Annotated[str, Field(pattern=r"^[\w.]+[:.][\w.]+$"), must_be("module:name")]
Codes = Annotated[Code | list[Code], must_be("module:name, or a list of them")]
Names = Annotated[list[Annotated[Any, AfterValidator(str)]], must_be("a list of names")]
Layers = Annotated[list[Count], _LAYERS]
SomeLayers = Annotated[list[Count], Field(min_length=1), _LAYERS]
Bounds = Annotated[list[Number], _TWO, _where(lambda b: b[0] <= b[1]), must_be("[low, high]")]
NStep = Annotated[
    Count | Annotated[list[Count], _TWO, _where(lambda b: b[0] < b[1])],
    must_be(f"{_COUNT}, or a range like [1, 4]"),
]
Activation = Annotated[
    Annotated[str, Field(pattern=f"^({'|'.join(_ACTIVATIONS.split())})$")] | None,
    must_be("relu, tanh, elu, swish, linear, or a class in torch.nn such as LeakyReLU"),
]
Initializer = Annotated[
    Annotated[str, Field(pattern=f"^({'|'.join(_INITIALIZERS.split())})_$")] | None,
    must_be("a function in torch.nn.init, like orthogonal_"),
]
_FilterPart = Count | Annotated[list[Count], _TWO] | Literal["same", "valid"]
Filters = Annotated[
    list[Annotated[list[_FilterPart], Field(min_length=3, max_length=4)]] | None,
    must_be("a list of [channels, kernel, stride], like [[16, 4, 2], [32, 4, 2]]"),
]
ImageChannels = Annotated[Literal["first", "last"], must_be("first or last")]
ObservationFilter = Annotated[
    Literal["NoFilter", "MeanStdFilter"], must_be("NoFilter or MeanStdFilter")
]
TdLoss = Annotated[Literal["huber", "mse"], must_be("huber or mse")]
_BUFFERS = [f"{a}{p}EpisodeReplayBuffer" for a in ("", "MultiAgent") for p in ("", "Prioritized")]
BufferType = Annotated[
    str,
    Field(pattern=rf"^({'|'.join(_BUFFERS)}|[\w.]+[:.][\w.]+)$", examples=_BUFFERS[:2]),
    must_be(f"{' or '.join(_BUFFERS)}, or module:name"),
]
