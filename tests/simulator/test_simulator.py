import pytest

from simulator.promises import BrokenPromise
from simulator.storm import trial
from spotrl_contract.storage.bucket import Bucket
from spotrl_coordinator.decide import actions, primary

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_the_promises_hold_through_storms(first):
    for seed in range(first, first + 50):
        print("python -m simulator", seed)
        assert all(record.ended for record in trial(seed).promises.records.values())


def test_a_seed_replays_exactly():
    assert trial(7).s3.items == trial(7).s3.items


def first_broken_promise():
    for seed in range(200):
        try:
            trial(seed)
        except (BrokenPromise, AssertionError) as broken:
            return str(broken)
    return None


def test_it_catches_a_missing_epoch_check(monkeypatch):
    monkeypatch.setattr(primary, "may_lead", lambda record, job, ask: True)
    assert first_broken_promise() == "1: a healthy head was deposed"


def test_it_catches_an_unconditional_write(monkeypatch):
    put = Bucket.put
    monkeypatch.setattr(Bucket, "put", lambda self, key, body, expect=None: put(self, key, body))
    assert first_broken_promise() is not None


def test_it_catches_a_missing_final_stop(monkeypatch):
    stops = actions.stops
    monkeypatch.setattr(
        actions,
        "stops",
        lambda record, *rest: [] if record.training_ending else stops(record, *rest),
    )
    assert first_broken_promise().startswith("3:")
