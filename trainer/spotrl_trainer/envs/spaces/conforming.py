"""Holds what an environment returns to its spaces: loose types are mended, and the rest named."""

import math
import reprlib
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from spotrl_trainer.envs.spaces.leaves import Path, dotted
from spotrl_trainer.errors import UserError
from spotrl_trainer.node.redaction import redact

_ARRAYS = spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary


class _Short(reprlib.Repr):
    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(redact(x), level)  # Once it is cut, a secret is not recognised.


class MismatchError(Exception):
    def __init__(self, what: str, value: Any, wanted: str) -> None:
        has_axes = isinstance(value, np.ndarray) and value.ndim > 1
        shape = f", of the shape {value.shape}" if has_axes else ""
        super().__init__(f"gave {what}{_Short().repr(value)}{shape}; it must give {wanted}")

    def blaming(self, env: Any, method: str) -> UserError:
        code = getattr(getattr(env, method), "__code__", None)
        place = f" ({code.co_filename.rpartition('/')[2]}:{code.co_firstlineno})" if code else ""
        return UserError(f"{type(env).__name__}.{method}{place} {self}")


def reward(value: Any, final: bool = False) -> float:
    try:
        number = float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise MismatchError("the reward ", value, "one number") from None
    if final and not math.isfinite(number):
        raise MismatchError("a reward of ", number, "a finite number")
    return number


def observation(space: Any, value: Any, final: bool = False, path: Path = ()) -> Any:
    """A `final` one, which no wrapper will change, must be finite and keeps its precision."""
    if isinstance(space, _ARRAYS):
        keeps = final and getattr(space.dtype, "kind", "") == "f"
        fits = type(value) is np.ndarray and value.shape == space.shape
        if not (fits and value.dtype == space.dtype):
            value = _converted(space, value, np.float64 if keeps else space.dtype)
        if keeps and np.count_nonzero(np.isfinite(value)) < value.size:
            raise _not_finite(value, path)
    elif isinstance(space, spaces.Dict):
        if not isinstance(value, dict) or not value.keys() >= space.spaces.keys():
            raise MismatchError("the observation ", value, f"keys {list(space)}")
        return {
            key: observation(own, value[key], final, (*path, key)) for key, own in space.items()
        }
    elif isinstance(space, spaces.Tuple):
        if not isinstance(value, tuple | list | np.ndarray) or len(value) != len(space):
            raise MismatchError("the observation ", value, f"a tuple of {len(space)}")
        return tuple(observation(own, value[n], final, (*path, n)) for n, own in enumerate(space))
    elif isinstance(space, spaces.Discrete):
        value = _converted(space, value, space.dtype)[()]
    # Outside its range, a choice would be taken for another.
    if type(space) in (spaces.Discrete, spaces.MultiDiscrete) and not space.contains(value):
        raise MismatchError("the observation ", value, f"a value in {space}")
    return value


def _not_finite(value: Any, path: Path) -> MismatchError:
    index = np.argwhere(~np.isfinite(value))[0].tolist()
    place = dotted("observation", *path) + (str(index) if index else "")
    return MismatchError(f"{place} = ", float(value[*index]), "finite numbers")


def _converted(space: Any, value: Any, dtype: Any) -> Any:
    with suppress(TypeError, ValueError), np.errstate(invalid="ignore"):
        if value is not None and not _is_transposed(space, value):
            # A list may mix numbers and one-element arrays, which `np.array` refuses.
            parts = value if isinstance(value, list | tuple) else [value]
            exact = np.concatenate([np.ravel(part) for part in parts]).reshape(space.shape)
            converted = exact.astype(dtype)
            if converted.dtype.kind == "f" or np.array_equal(converted, exact):
                return converted
    wanted = f"{space.dtype} values in the shape {space.shape}, as its observation_space says"
    raise MismatchError("the observation ", value, wanted)


def _is_transposed(space: Any, value: Any) -> bool:
    """Whether reshaping would scramble it. A flat list and axes of length 1 do no harm."""
    if len(wanted := [size for size in space.shape if size != 1]) < 2:
        return False
    with suppress(ValueError):  # A ragged list has no shape.
        given = [size for size in np.shape(value) if size != 1]
        return len(given) > 1 and given != wanted
    return False
