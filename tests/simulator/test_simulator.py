"""The promises hold through storms, and the storms would notice if they did not."""

from importlib import import_module

import pytest

from simulator.copies import Copy
from simulator.searching import SearchStorm
from simulator.storm import blow, first_broken_promise

pytestmark = pytest.mark.slow

DECIDE = "layers/spotrl_coordinator/decide/"
CHECKPOINTS = DECIDE + "run/checkpoints.py"
PRIMARY = DECIDE + "run/primary.py"
BUCKET = "layers/spotrl_contract/storage/bucket.py"

# The rules of the races in docs/architecture.md: each one's code, and what is left without it.
RACES = {
    "a job created after the end": (
        DECIDE + "run/endings.py",
        "(job.released_at or job.since) > deadlines.STRAGGLERS",
        "job.since",
    ),
    "a name used again": (
        "layers/spotrl_coordinator/intake/creation.py",
        "id=secrets.token_hex(6)",
        'id=f"{name:0<12}"',
    ),
    "a stalled prune": (DECIDE + "actions.py", "u.id <= record.high_water and ", ""),
    "a dead boot's IP file": (
        PRIMARY,
        "        if may_lead(record, job, boot.ip)\n",
        "",
    ),
    "an IP file for an earlier epoch": (PRIMARY, "ask.replaces_epoch != record.epoch", "False"),
    "a finished head is restarted": (
        DECIDE + "__init__.py",
        "    primary.watch(draft)\n",
        "    primary.grant(draft)\n    primary.watch(draft)\n",
    ),
    "a reclaim is no failure": (DECIDE + "run/endings.py", " or (signalled and job.spot)", ""),
    "a stopping run takes checkpoints": (
        CHECKPOINTS,
        "return in_epoch and",
        "return in_epoch and not record.training_ending and",
    ),
    "an ending removes a resume's marker": (
        "layers/spotrl_coordinator/step.py",
        "[record.marker]",
        "[record.marker, f'active/{record.name}/{record.generation + 1}']",
    ),
    "a request applies twice": (
        DECIDE + "run/requests.py",
        " if (request.kind, request.stamp) not in answered",
        "",
    ),
    "an upload during the emptying": (BUCKET, " IfMatch=entry.etag", " IfMatch=None"),
    "throttling": (DECIDE + "run/capacity.py", '"planned" and job.quota_in_use', '"planned"'),
    "an outage of S3": (DECIDE + "deadlines.py", "SILENT_CHECKS = 3", "SILENT_CHECKS = 1"),
    "a lost reply to an ending": (
        DECIDE + "notices.py",
        "published is not None and (published or",
        "(True or",
    ),
}
BUGS = {
    "resuming from the oldest": (
        PRIMARY,
        "in record.lineage(record.latest)]",
        "in record.checkpoints]",
    ),
    "pruning best": (
        CHECKPOINTS,
        "if checkpoint.id in kept]",
        "if checkpoint.id in kept - {record.best} | {record.latest}]",
    ),
    "best of an abandoned branch": (
        CHECKPOINTS,
        "(record, record.lineage(record.latest))",
        "(record, record.checkpoints)",
    ),
    "an unconditional write": ("layers/spotrl_coordinator/step.py", ", expect=etag)", ")"),
    "no final stop": (
        DECIDE + "actions.py",
        "if _needs_stop(job, now)\n",
        "if _needs_stop(job, now) and not record.training_ending\n",
    ),
}


@pytest.mark.parametrize("first", range(0, 100, 50))
def test_the_promises_hold_through_storms(first):
    assert first_broken_promise(range(first, first + 50)) is None


def test_the_promises_hold_through_storms_of_searches():
    assert first_broken_promise(range(25), SearchStorm) is None


RARE = {
    "a finishing head cannot write": 645,
    "an earlier boot says farewell while its successor is silent": 4570,
    "a deleted run's head saves into the next run of its name": 5490,
    "a secondary gives up on a primary that never starts": 7267,
}


@pytest.mark.parametrize("name", RARE)
def test_the_promises_hold_when(name):
    assert first_broken_promise(range(RARE[name], RARE[name] + 1)) is None


def test_the_promises_hold_when_a_stalled_deletion_meets_a_new_search():
    assert first_broken_promise(range(792, 793), SearchStorm) is None


def test_a_seed_replays_exactly():
    assert blow(7).s3.items == blow(7).s3.items


# These are tried first, to save time. If a change moves them, the search finds others.
CAUGHT_AT = {
    "an ending removes a resume's marker": 116,
    "a finished head is restarted": 79,
    "an upload during the emptying": 30,
}


@pytest.mark.parametrize("name", RACES | BUGS)
def test_storms_catch(name):
    seeds = dict.fromkeys([CAUGHT_AT.get(name, 0), *range(200)])
    with Copy((RACES | BUGS)[name]).imported():
        broken = import_module("simulator.storm").first_broken_promise(seeds)
    assert broken
    assert "a handler raised" not in broken  # That would be a fault of the change itself.


SEARCH_BUGS = {
    "a trial goes to its old rung": (
        DECIDE + "run/trials.py",
        "membership.goal = order.goal",
        "pass",
    ),
    "a stopped search's trials go on": (
        DECIDE + "search/controller.py",
        '_order(trial, "stop")',
        "pass",
    ),
    "a report from before the order": (
        DECIDE + "search/controller.py",
        "report.trial.order < trial.order or ",
        "",
    ),
    "overshooting is free": (DECIDE + "search/halving.py", "worst <= left", "True"),
    "the worst go on": (DECIDE + "search/halving.py", "_best(arrived)[:", "_best(arrived)[::-1][:"),
    "no place is left": (DECIDE + "search/controller.py", "max(places - 1, 1)", "places"),
}


@pytest.mark.parametrize("name", SEARCH_BUGS)
def test_storms_of_searches_catch(name):
    with Copy(SEARCH_BUGS[name]).imported():
        kind = import_module("simulator.searching").SearchStorm
        broken = import_module("simulator.storm").first_broken_promise(range(25), kind)
    assert broken
    assert "a handler raised" not in broken
