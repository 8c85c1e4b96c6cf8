"""Holds what a model is given to its card: shapes, types, and the ranges of training."""

from typing import Any

import numpy as np

from spotrl_contract.errors import RefusedError
from spotrl_contract.text import figure

Array = np.ndarray[Any, Any]


class BadInputError(RefusedError, ValueError):
    """A model was given what it cannot take."""


class Input:
    def __init__(self, name: str, declared: dict[str, Any], known: dict[str, Any] | None) -> None:
        """`known` has its `low` and `high` in training, and whether it `is_choice`."""
        self.name, self.shape = name, tuple(declared["shape"])
        self.dtype = np.dtype(declared["dtype"])
        self._is_whole = self.dtype.kind != "f"
        self._is_choice = bool(known and known.get("is_choice"))
        limits: Any = (np.iinfo if self._is_whole else np.finfo)(self.dtype)
        # As a float, the largest int64 is too large for one.
        widest = float(limits.min), float(min(limits.max, 2**62) if self._is_whole else limits.max)
        bounds = (known["low"], known["high"]) if known else widest
        self._low, self._high = (np.broadcast_to(np.float64(edge), self.shape) for edge in bounds)
        usual = self._low, self._high
        if known and not self._is_choice:
            usual = _near(*usual)
        self._least, self._most = (np.clip(bound, *widest).astype(self.dtype) for bound in usual)

    def batch(self, values: Any, notes: list[str]) -> Array:
        """[rows, *shape]. What is far outside its range is added to `notes`."""
        try:
            rows = np.asarray(values)
        except ValueError:
            raise BadInputError(f"{self.name}: its rows are not all of one shape") from None
        if rows.shape[1:] != self.shape or not rows.ndim:
            given = list(rows.shape[1:]) if rows.ndim else "no list of rows"
            raise BadInputError(f"{self.name}: must have the shape {list(self.shape)}, not {given}")
        if rows.dtype != self.dtype:
            rows = self._converted(rows)
        # A NaN fails both comparisons, so the usual case costs one look at each number.
        if np.count_nonzero((rows >= self._least) & (rows <= self._most)) < rows.size:
            notes.append(self._unusual(rows))
        return rows

    def _converted(self, rows: Array) -> Array:
        if rows.dtype.kind not in "biuf":
            raise BadInputError(f"{self.name}: must hold numbers, and no text or null")
        with np.errstate(invalid="ignore", over="ignore"):
            converted = rows.astype(self.dtype)
        if self._is_whole and not np.array_equal(converted, rows):
            raise BadInputError(f"{self.name}: must hold whole numbers that fit {self.dtype}")
        return converted

    def _unusual(self, rows: Array) -> str:
        not_finite = ~np.isfinite(rows)
        outside = (rows < self._least) | (rows > self._most)
        row, *at = np.argwhere(not_finite if not_finite.any() else outside)[0].tolist()
        found = f"{self.name}{at or ''} is {figure(rows[row, *at])}"
        if len(rows) > 1:
            found += f" in row {row}"
        if not_finite.any():
            raise BadInputError(f"{found}; it must be a finite number")
        span = f"{figure(self._low[*at])} to {figure(self._high[*at])}"
        if self._is_choice:
            raise BadInputError(f"{found}; it must be from {span}")
        return f"{found}, far outside its range in training, {span}; check its unit"


def _near(low: Array, high: Array) -> tuple[Array, Array]:
    """The range, widened by its width on both sides. Toward zero, it stops at a tenth of its end.

    A price in too large a unit is close to zero, and the width alone would let it pass.
    """
    width = np.where(high > low, high - low, np.maximum(abs(high), 1))
    least = np.where(low > width / 1000, np.maximum(low - width, low / 10), low - width)
    return least, np.where(-high > width / 1000, np.minimum(high + width, high / 10), high + width)
