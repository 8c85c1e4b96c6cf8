"""What a value or a key without quotes means. An ambiguous one raises ValueError."""

import math
import re
from collections.abc import Callable
from typing import Any

_WORDS = {
    **dict.fromkeys(["", "~", "null"]),
    **dict.fromkeys(["true", "yes", "on"], True),
    **dict.fromkeys(["false", "no", "off"], False),
}
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,30}(_\d{3}){0,9})", re.ASCII)
_FLOAT = re.compile(r"[-+]?((\d+\.\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d+|\.inf|\.nan)", re.ASCII)
_WITH_COMMAS = re.compile(r"[-+]?(\d{1,3}(,\d{3})+(\.\d+)?|\d+,\d+)", re.ASCII)
_CURLY = "\u201c\u201d\u201e\u2018\u2019"  # What word processors and web pages make of quotes.
_TAG = "!!key "

COMMA_IN_A_NUMBER = "write a number without commas, like 10000 or 2.5"


def typed(text: str) -> Any:
    word = text.lower()
    if word in _WORDS:
        return _WORDS[word]
    if _INTEGER.fullmatch(word):
        return int(word)
    if not _FLOAT.fullmatch(word):
        return text
    if word.endswith(("inf", "nan")) or not math.isfinite(float(word)):
        raise ValueError(f"{text} cannot be stored; use a large number like 1e30")
    return float(word)


def uncurled(text: str) -> str | None:
    """What stands between curly quotes, if it is in them."""
    if not text.startswith(tuple(_CURLY)):
        return None
    if len(inner := text.removesuffix(",")) < 2 or inner[-1] not in _CURLY + "\"'":
        raise ValueError(f'{text} has a curly quote that is not closed; use straight ones: "')
    return inner[1:-1]


def value_of(text: str, wants_text: bool) -> Any:
    if (quoted := uncurled(text)) is not None:
        return quoted
    if wants_text:
        return None if _WORDS.get(text.lower(), text) is None else text
    value = typed(text.removesuffix(",").rstrip())  # The comma is a habit from JSON and Python.
    if isinstance(value, str) and _WITH_COMMAS.fullmatch(value):
        raise ValueError(f"{text} is ambiguous; {COMMA_IN_A_NUMBER}, or put text in quotes")
    if isinstance(value, str) and text.endswith(","):
        raise ValueError(f"{text} ends in a comma; remove it, or put the text in quotes")
    return value


def key(text: str) -> Any:
    """Of a mapping for the user's own code. Words like `on` and `no` stay text."""
    return text if text.lower() in _WORDS.keys() - {"true", "false"} else typed(text)


def tagged(value: Any) -> Any:
    """JSON's keys are text, so any other key is stored with a tag."""
    return _rekeyed(value, lambda k: f"{_TAG}{k}" if isinstance(k, int | float) else k)


def untagged(value: Any) -> Any:
    return _rekeyed(value, untagged_key)


def untagged_key(stored: Any) -> Any:
    is_tagged = isinstance(stored, str) and stored.startswith(_TAG)
    return key(stored.removeprefix(_TAG)) if is_tagged else stored


def _rekeyed(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {change(k): _rekeyed(item, change) for k, item in value.items()}
    return [_rekeyed(item, change) for item in value] if isinstance(value, list | tuple) else value
