"""A run's side of being a trial: it takes each of its search's orders once."""

from spotrl_contract.protocol.record import Record
from spotrl_coordinator.decide import requests
from spotrl_coordinator.decide.draft import Draft
from spotrl_coordinator.decide.facts import Request


def obey(draft: Draft) -> None:
    record, order = draft.record, draft.seen.order
    if not (order and record.trial and order.search == record.trial.search):
        return
    if order.number <= record.trial.order:
        return
    if order.wish == "stop":
        requests.carry_out(draft, Request("stop", "", reason="its search has stopped"))
    elif record.ended:
        record.spec, record.trial.goal = order.spec, order.goal
        if order.wish == "export":
            requests.carry_out(draft, Request("export", ""))
        elif not _meets_stop(record):
            requests.carry_out(draft, Request("resume", "", images=record.images))
    elif record.trial.order:  # Someone is exporting it. Its first order finds it begun already.
        return
    record.trial.order = order.number


def has_arrived(record: Record) -> bool:
    ending = record.training_ending
    return bool(ending and ending.state == "succeeded") or _meets_stop(record)


def _meets_stop(record: Record) -> bool:
    latest = record.checkpoint("latest")
    return bool(latest and latest.progress.rule_met(record.spec.stop))
