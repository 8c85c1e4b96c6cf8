import pytest

from spotrl_contract.spec.model import Checkpointing
from spotrl_trainer.checkpoints.schedule import Schedule


@pytest.mark.parametrize(
    ("every", "cost_s", "first_due_s"),
    [("auto", 0.01, 9), ("auto", 0.5, 50), ("30s", 0, 30), ("5 iterations", 0, 5)],
)
def test_checkpoints_are_due_on_schedule(monkeypatch, every, cost_s, first_due_s):
    clock = [0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    schedule = Schedule(Checkpointing(every=every))
    schedule.saved(0, cost_s)
    while not schedule.due(clock[0], iteration_s=1):
        clock[0] += 1
    assert clock[0] == first_due_s
