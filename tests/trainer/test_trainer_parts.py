import errno

import pytest
from support import ROOT

import spotrl
from spotrl_contract.protocol.node_files import Progress
from spotrl_contract.spec.model import Checkpointing, Stop
from spotrl_contract.storage import metrics
from spotrl_contract.storage.bucket import UnavailableError
from spotrl_trainer.checkpoints import saving
from spotrl_trainer.machine.tasks import UserError, ending_for
from spotrl_trainer.sampling import vectorising

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_is_a_valid_spec(path):
    assert spotrl.validate(path).name == path.stem


@pytest.mark.parametrize(
    ("rule", "field"),
    [("episode_return", "episode_return"), ("env_steps", "env_steps"), ("episodes", "episodes"),
     ("iterations", "iteration"), ("time", "training_s")],
)  # fmt: skip
def test_each_stop_rule_is_met_at_its_goal(rule, field):
    stop = Stop(**{rule: 50})
    assert Progress(**{"episodes": 10, field: 49}).rule_met(stop) is None
    assert rule in Progress(**{"episodes": 10, field: 50}).rule_met(stop)


def test_one_lucky_episode_does_not_stop_a_run():
    assert Progress(episodes=1, episode_return=500).rule_met(Stop(episode_return=1)) is None


@pytest.mark.parametrize(
    ("every", "cost_s", "first_due_s"),
    [("auto", 0.01, 9), ("auto", 0.5, 50), ("30s", 0, 30), ("5 iterations", 0, 5)],
)
def test_checkpoints_are_due_on_schedule(monkeypatch, every, cost_s, first_due_s):
    clock = [0]
    monkeypatch.setattr(saving.time, "monotonic", lambda: clock[0])
    schedule = saving.Schedule(Checkpointing(every=every), 0)
    schedule.saved(0, cost_s)
    while not schedule.due(clock[0], iteration_s=1):
        clock[0] += 1
    assert clock[0] == first_due_s


@pytest.mark.parametrize(
    ("error", "outcome", "reason"),
    [
        (OSError(errno.ENOSPC, "No space"), "system_error", "the disk is full"),
        (MemoryError(), "system_error", "out of memory"),
        (UnavailableError("S3 failed"), "system_error", "S3 failed"),
        (UserError("a bad setting"), "user_error", "a bad setting"),
        (KeyError("size"), "user_error", "KeyError: 'size'"),
    ],
)
def test_errors_get_their_class_and_their_name(error, outcome, reason):
    ending = ending_for(error, otherwise="user_error")
    assert ending.outcome == outcome
    assert reason in ending.reason


def test_iterations_lost_to_an_interruption_leave_the_curve(world):
    for epoch, first, last in [(1, 1, 7), (2, 6, 6), (3, 6, 8)]:
        lines = (f'{{"epoch": {epoch}, "iteration": {n}}}\n' for n in range(first, last + 1))
        world.s3.write(metrics.chunk_key("run", epoch, first), "".join(lines).encode())
    curve = metrics.Reader("run").read(world.bucket)
    assert [line["epoch"] for line in curve] == [1] * 5 + [3] * 3
    assert [line["iteration"] for line in curve] == list(range(1, 9))


@pytest.mark.parametrize(
    ("step_s", "megabytes", "batch", "runners", "envs"),
    [(2e-5, 0, 9000, 1, 32), (2e-3, 0, 4000, 1, 8), (1, 0, 4000, 1, 1), (2e-5, 200, 4000, 1, 2),
     (2e-5, 0, 4000, 7, 4), (2e-5, 0, 2048, 1, 16), (2e-5, 0, 40, 1, 1)],
    ids=["cheap", "costlier", "slow", "large", "many runners", "128 steps each", "a small batch"],
)  # fmt: skip
def test_environments_are_stepped_together_where_that_pays(step_s, megabytes, batch, runners, envs):
    assert vectorising.choose(vectorising.Cost(step_s, megabytes * 2**20), batch, runners) == envs


def test_an_environment_that_fails_or_shares_its_state_stays_alone():
    assert vectorising.measure("old_envs:Shared", {}) is None
    assert vectorising.measure("old_envs:Hotel", {})
    assert vectorising.measure("toys:Puppet", {"step_s": 0.02}).step_s >= 0.02
    assert vectorising.measure("toys:Puppet", {"broken": True}) is None
