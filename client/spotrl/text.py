"""How times and users' text are written, in the terminal and in the report."""

import re
from datetime import datetime


def plain(text: str) -> str:
    """Text from specs, environments and tracebacks must not drive the terminal."""
    uncoloured = re.sub(r"\x1b\[[\d;]*m", "", text)
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", uncoloured)


def clock(at: datetime) -> str:
    return f"{at.astimezone():%H:%M:%S}"


def length(seconds: float) -> str:
    minutes, seconds = divmod(round(max(seconds, 0)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"
