"""A run's side of being a trial: it takes each of its search's orders once."""

from spotrl_contract.protocol.record import Record
from spotrl_contract.protocol.search import Membership
from spotrl_coordinator.decide.draft import Draft
from spotrl_coordinator.decide.facts import Order, Request
from spotrl_coordinator.decide.run import requests


def take_order(draft: Draft) -> None:
    record, order = draft.record, draft.seen.order
    if not (order and record.trial and order.search == record.trial.search):
        return
    if order.number <= record.trial.order:
        return
    if order.command == "stop":
        draft.stop("its search has stopped")
    elif record.ended and order.command == "export":
        record.spec = order.spec
        requests.export_again(draft, order.images)
    elif record.ended:
        _train_on(draft, record.trial, order)
    elif record.trial.order:  # Past its first order, it is only busy if a user exports it.
        return
    record.trial.order = order.number


def _train_on(draft: Draft, membership: Membership, order: Order) -> None:
    record, scored_after = draft.record, draft.record.scored_after
    record.spec = record.spec.model_copy(update={"stop": order.spec.stop})  # Not a change to note.
    membership.goal = order.goal
    if membership.score is None or not _meets_stop(record):
        requests.resume(draft, Request("resume", "", spec=order.spec, images=order.images))
    if record.scored_after != scored_after:
        membership.scores, membership.point = {}, None


def has_arrived(record: Record) -> bool:
    ending = record.training_ending
    return bool(ending and ending.state == "succeeded") or _meets_stop(record)


def _meets_stop(record: Record) -> bool:
    latest = record.checkpoint("latest")
    return bool(latest and latest.progress.rule_met(record.spec.stop))
