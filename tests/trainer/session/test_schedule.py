import pytest

from spotrl_contract.protocol.node_files import Progress
from spotrl_contract.spec.schema.sections import Checkpointing, Stop
from spotrl_trainer.session.checkpoints.schedule import Schedule


@pytest.mark.parametrize(
    ("every", "cost_s", "first_due_s"),
    [("auto", 0.01, 9), ("auto", 0.5, 50), ("30s", 0, 30), ("5 iterations", 0, 5)],
)
def test_checkpoints_are_due_on_schedule(monkeypatch, every, cost_s, first_due_s):
    clock = [0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    schedule = Schedule(Checkpointing(every=every))
    schedule.saved(Progress(), cost_s)
    while not schedule.due(Progress(iteration=clock[0]), iteration_s=1):
        clock[0] += 1
    assert clock[0] == first_due_s


def test_a_trial_also_saves_at_each_tenth_of_a_whole_training():
    schedule, saved = Schedule(Checkpointing(every="1h"), Stop(env_steps=30)), []
    for steps in range(2, 16, 2):
        if schedule.due(progress := Progress(env_steps=steps), iteration_s=0):
            schedule.saved(progress, cost_s=0)
            saved.append(steps)
    assert saved == [4, 6, 10, 12]
