"""Lengths of time as people write them: `90s`, `1h30m`, `2 days`, or a number of seconds."""

import functools
import re
from datetime import timedelta
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

_UNIT_S = {
    **dict.fromkeys(["", "s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
}
_PART = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]*)\s*")
_LONGEST = timedelta(days=3650)


def parse(value: object) -> timedelta:
    return value if isinstance(value, timedelta) else _parse(str(value)[:64])


@functools.lru_cache
def _parse(value: str) -> timedelta:
    text = value.strip().lower()
    parts = _PART.findall(text)
    units = [unit for _, unit in parts]
    ambiguous = len(units) > 1 and "" in units
    if not parts or _PART.sub("", text) or ambiguous or not set(units) <= _UNIT_S.keys():
        raise ValueError(f"{value!r} is not a length of time; write it like 30s, 90m or 1h30m")
    seconds = sum(float(number) * _UNIT_S[unit] for number, unit in parts)
    if not 0.001 <= seconds <= _LONGEST.total_seconds():
        raise ValueError(f"{value!r} must be longer than zero and shorter than ten years")
    return timedelta(seconds=seconds)


@functools.lru_cache
def show(length: timedelta) -> str:
    minutes, seconds = divmod(round(length.total_seconds(), 3), 60)
    hours, minutes = divmod(int(minutes), 60)
    parts = [(hours, "h"), (minutes, "m"), (round(seconds, 3), "s")]
    return "".join(f"{number:g}{unit}" for number, unit in parts if number) or "0s"


Duration = Annotated[
    timedelta,
    PlainValidator(parse),
    PlainSerializer(show),
    WithJsonSchema({"type": ["string", "number"], "examples": ["30s", "90m", "1h30m"]}),
]
