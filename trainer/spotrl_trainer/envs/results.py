"""What is kept of a finished episode."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from spotrl_contract.protocol.node_files import Returns

Result = dict[str, float]  # Its return, and numbers from its last `info`.


def info_numbers(info: Mapping[str, Any], keys: list[str]) -> Result:
    """What is not a finite number is left out, since nothing in `info` may end a run."""
    found = {}
    for key in keys:
        with suppress(KeyError, TypeError, ValueError):
            found[key] = float(np.asarray(info[key]).item())
    return {key: value for key, value in found.items() if math.isfinite(value)}


def means(results: Iterable[Result]) -> Result:
    values = defaultdict(list)
    for result in results:
        for key, value in result.items():
            values[key].append(value)
    return {key: fmean(value) for key, value in values.items()}


def summarized(returns: Sequence[float]) -> Returns | None:
    if not returns:
        return None
    return Returns(mean=fmean(returns), deviation=pstdev(returns), episodes=len(returns))
