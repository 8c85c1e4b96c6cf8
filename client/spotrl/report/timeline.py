"""What each machine did when, and where the run's time went, from its events."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from spotrl_contract.protocol.record import EXPORT, Event
from spotrl_contract.storage.metrics import Line

_AFTER = {
    "launch": "waiting",
    "fallback": "waiting",
    "interruption": "waiting",
    "machine": "starting",
    "ready": "training",
    "release": "finishing",
    "job_end": "ended",
}


@dataclass(frozen=True)
class Span:
    doing: str
    job: str
    start_s: float
    length_s: float


def lanes(events: list[Event], start: datetime, until: datetime) -> dict[str, list[Span]]:
    """By slot."""
    by_job = defaultdict(list)
    for event in events:
        if event.job and event.kind in _AFTER:
            by_job[event.slot or "", event.job].append((event.at, _AFTER[event.kind]))
    found = defaultdict(list)
    for (slot, job), changes in by_job.items():
        for (since, doing), (to, _) in itertools.pairwise([*changes, (until, "ended")]):
            if doing != "ended" and to > since:
                doing = "finishing" if slot == EXPORT and doing == "starting" else doing
                offset_s, length_s = (since - start).total_seconds(), (to - since).total_seconds()
                found[slot].append(Span(doing, job, offset_s, length_s))
    # Waits are drawn first, so that a standby's does not hide the machine that is working.
    return {
        slot: sorted(spans, key=lambda s: s.doing != "waiting") for slot, spans in found.items()
    }


def spent(events: list[Event], curve: list[Line], until: datetime) -> dict[str, float]:
    """Seconds. `lost` is training that had to be done again."""
    totals = dict.fromkeys(
        ["waiting", "starting", "training", "lost", "recovering", "finishing"], 0.0
    )
    changes = [(e.at.timestamp(), e.text) for e in events if e.kind == "phase"]
    changes = [(events[0].at.timestamp(), "waiting"), *changes, (until.timestamp(), "ended")]
    for (since, phase), (to, following) in itertools.pairwise(changes):
        if phase == "training" and following in ("waiting", "recovering"):
            kept_to = max(
                (line["time"] for line in curve if since <= line["time"] <= to), default=since
            )
            totals["lost"], to = totals["lost"] + to - kept_to, kept_to
        if phase in totals:
            totals[phase] += to - since
    return totals
