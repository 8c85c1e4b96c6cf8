"""Events that people are told of. Each stays in the record until it is known to be published."""

from collections import defaultdict
from datetime import datetime

from spotrl_contract.protocol.record import Event, Record
from spotrl_coordinator.decide import deadlines
from spotrl_coordinator.decide.draft import Draft

_SUBJECTS = {"fallback": "fell back to on-demand", "warning": "needs a look"}


def _subject(event: Event) -> str | None:
    """An ending's text begins with the state that the run ended in."""
    return event.text.partition(":")[0] if event.kind == "end" else _SUBJECTS.get(event.kind)


def by_subject(events: list[Event]) -> dict[str, list[Event]]:
    """One message a subject, so that 200 secondaries that fall back do not send 200."""
    grouped = defaultdict(list)
    for event in events:
        if subject := _subject(event):
            grouped[subject].append(event)
    return grouped


def track(draft: Draft) -> None:
    record, fresh = draft.record, [event for event in draft.fresh_events if _subject(event)]
    if record.trial:  # Its search announces one ending for all.
        fresh = [event for event in fresh if event.kind != "end"]
    record.unannounced = [e for e in record.unannounced if not _is_settled(draft, e)] + fresh


def _is_settled(draft: Draft, event: Event) -> bool:
    """A topic that stays broken must not keep an ended run in its place for ever."""
    published = draft.seen.published.get(event.number)
    return published is not None and (published or draft.now - event.at > deadlines.NOTIFYING)


def due(record: Record, before: Record, now: datetime, retrying: bool) -> list[Event]:
    """The step that noted an event publishes it. The sweep steps in once that one must be dead."""
    return [
        event
        for event in record.unannounced
        if event not in before.unannounced
        or (retrying and now - event.at > deadlines.FUNCTION_TIMEOUT)
    ]
