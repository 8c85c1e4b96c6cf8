"""Every decision, as a pure function of the record, what was observed, and the time.

A run's life:

    queued -> starting -> training -> exporting -> stopping -> succeeded
                           ^   |                           \\-> failed, stopped
                           |   v
                     recovering, paused

The record says which jobs are wanted. Creating and stopping them follows from that alone
(`actions`), so a step that dies halfway is finished by the next one.
"""

from spotrl_contract.protocol.record import Record
from spotrl_coordinator.decide import notices
from spotrl_coordinator.decide.draft import Draft
from spotrl_coordinator.decide.facts import Observation
from spotrl_coordinator.decide.run import (
    capacity,
    checkpoints,
    endings,
    export,
    jobs,
    lifecycle,
    pace,
    primary,
    requests,
    secondaries,
    trials,
)
from spotrl_coordinator.decide.search import controller


def decide(record: Record, seen: Observation) -> Record:
    draft = Draft(record, seen)
    if draft.record.search:
        controller.advance(draft, draft.record.search)
    else:
        _advance(draft)
    notices.track(draft)
    return draft.record


def _advance(draft: Draft) -> None:
    jobs.track(draft)
    # Checkpoints, then terminations, then IP files: the reverse of the order they were read in.
    # A head that finished and was restarted is thus never granted another epoch.
    checkpoints.commit(draft)
    if draft.seen.backlog:  # After an outage. Nothing may resume from or export half the list.
        checkpoints.prune(draft)
        return
    primary.watch(draft)
    export.publish(draft)
    endings.apply(draft)
    requests.apply(draft)
    trials.take_order(draft)
    lifecycle.enforce_version(draft)
    lifecycle.admit(draft)
    lifecycle.enforce_limits(draft)
    pace.watch(draft)
    secondaries.watch(draft)
    capacity.fill_slots(draft)
    primary.grant(draft)
    checkpoints.prune(draft)
    lifecycle.settle(draft)
