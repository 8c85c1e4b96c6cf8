"""Without exploration, some policies never end an episode. It is then cut, and none follows it."""

import itertools
import time
from collections.abc import Iterator

MOST_STEPS = 200_000
CUT = "cut_episodes"  # In the result of such an episode.


def steps(limit_s: float, most: int = MOST_STEPS) -> Iterator[int]:
    """Counts the steps that an episode may take, from now."""
    until = time.monotonic() + limit_s
    return itertools.takewhile(lambda step: not step or time.monotonic() < until, range(most))


def note(whose: str) -> str:
    return (
        f"an episode of {whose} did not end within limits.episode or {MOST_STEPS:,} steps, so it "
        "was cut, counted as it stood, and no more were played"
    )
