"""Reads demonstrations: a table of observations and actions, as a spreadsheet may have saved it."""

import csv
import io
import itertools
import math
import re
from array import array
from collections.abc import Iterator
from pathlib import Path

from spotrl_contract.errors import RefusedError

MAX_BYTES = 100 * 1024**2

_COLUMN = re.compile(r"(observation|action)(\..+)?|policy", re.IGNORECASE)
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 20
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SWITCHES = {"true": 1.0, "false": 0.0}


class Table:
    """`columns` has the numbers of each column that is of the observation or the action."""

    def __init__(self, path: Path) -> None:
        try:
            if path.stat().st_size > MAX_BYTES:
                raise RefusedError("is larger than 100 MB; keep fewer rows")
            text = path.read_text("utf-8-sig", errors="replace")
        except OSError as error:
            raise RefusedError(f"cannot be read: {error.strerror}") from None
        self.row_numbers = array("q")  # As a spreadsheet shows them.
        # By decimal mark: a cell that has it, and whether it may separate thousands there.
        self._marks: dict[str, tuple[str, bool]] = {}
        try:
            self._read(text)
        except csv.Error as error:
            raise RefusedError(f"is not a CSV file: {error}") from None
        self._require_one_decimal_mark()

    def _read(self, text: str) -> None:
        header, rows = self._from_header(text)
        names = [_name(cell) for cell in header]
        places = {name: n for n, name in enumerate(names) if _COLUMN.fullmatch(name)}
        if twice := next((name for name, n in places.items() if names.index(name) < n), None):
            raise RefusedError(f"has two columns named {twice}")
        policy, policies = places.pop("policy", None), set[str]()
        self.columns = {name: array("d") for name in places}
        for number, row in rows:
            if not any(row) or row == header:
                continue
            if any(row[len(header) :]):
                raise RefusedError(f"row {number} has {len(row)} cells, under {len(header)} names")
            row += [""] * (len(header) - len(row))
            for name, place in places.items():
                self.columns[name].append(self._number(row[place], number, name))
            self.row_numbers.append(number)
            if policy is not None:
                policies.add(row[policy])
            if len(policies) > 1:
                both = " and ".join(map(repr, sorted(policies)))
                raise RefusedError(
                    f"row {number}, column policy: it has rows of {both}; keep one's"
                )
        if not self.row_numbers:
            raise RefusedError("has no rows under its columns' names")

    def _from_header(self, text: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
        for delimiter in _DELIMITERS:
            cells = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            rows = enumerate(([cell.strip() for cell in row] for row in cells), 1)
            for _, row in itertools.islice(rows, _MOST_TITLE_ROWS):
                if {"observation", "action"} <= {_name(cell).partition(".")[0] for cell in row}:
                    self._delimiter = delimiter
                    return row, rows
        raise RefusedError(
            "has no row of names like observation.0 and action, as `spotrl evaluate --trace` "
            "writes them. From a spreadsheet, save it as CSV UTF-8"
        )

    def _number(self, cell: str, row: int, column: str) -> float:
        if cell.lower() in _SWITCHES:
            return _SWITCHES[cell.lower()]
        text = cell.replace("\N{MINUS SIGN}", "-")
        if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
            what = f"{cell[:40]!r} is not a plain number" if cell else "is empty"
            raise RefusedError(f"row {row}, column {column}: {what}")
        mark = "," if "," in text else "." if "." in text else None
        if mark and self._marks.get(mark, ("", True))[1]:
            is_ambiguous = bool(_GROUPED.fullmatch(text))
            if mark not in self._marks or not is_ambiguous:
                self._marks[mark] = f"row {row}, column {column}: {cell!r}", is_ambiguous
        return value

    def _require_one_decimal_mark(self) -> None:
        """`1,234` is read only if another cell shows that the comma is the decimal mark."""
        for mark, (cell, is_ambiguous) in sorted(self._marks.items()):
            may_group = mark == "," or self._delimiter != ","
            if len(self._marks) > 1 or (is_ambiguous and may_group):
                remedy = "save numbers with one decimal mark, and no separator of thousands"
                raise RefusedError(f"{cell} may be a fraction or have thousands; {remedy}")


def _name(cell: str) -> str:
    """A Dict's keys keep their case."""
    root, dot, rest = cell.partition(".")
    return root.lower() + dot + rest
