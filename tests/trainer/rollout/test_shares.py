"""How a batch is divided and put together, with stand-ins for the runners and no Ray started."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spotrl_trainer.errors import UserError
from spotrl_trainer.rollout import pool, shares
from spotrl_trainer.rollout.crashes import Crash, Crashes
from spotrl_trainer.rollout.pool_sampler import PoolSampler
from spotrl_trainer.rollout.sampler import OutOfTime, Plan, RolloutFragment


@pytest.mark.parametrize(
    ("steps", "speeds", "envs", "expected"),
    [
        (4000, [1000, 3000], 1, [1000, 3000]),
        (4000, [None, 1000], 16, [16, 3984]),
        (4000, [1, 1], 1, [60, 60]),
        (1, [1000, 1000], 1, [1, 0]),
    ],
    ids=["by speed", "a newcomer", "a second a step", "too few to share"],
)
def test_shares(steps, speeds, envs, expected):
    assert shares.divide(steps, speeds, envs) == expected


@settings(derandomize=True, max_examples=200)
@given(st.integers(1, 5000), st.lists(st.floats(100, 1e5), min_size=1), st.integers(1, 32))
def test_shares_add_up_to_the_batch_within_one_step_of_each_environment(steps, speeds, envs):
    assert steps <= sum(shares.divide(steps, speeds, envs)) < steps + envs


class ScriptedPool:
    """It first gives the scripted answers. From then on only the head's runner answers."""

    def __init__(self, answers):
        self.runners = [
            pool.RunnerHandle("id", f"node{n}", 0, n, steps_per_s=1000) for n in range(2)
        ]
        self.answers = [(self.runners[n], answer) for n, answer in answers]

    def share(self, policy):
        return policy

    def order_sample(self, member, policy, steps):
        member.stage, member.ordered = "sampling", steps

    def collect(self, wait_s):
        head = self.runners[0]
        assert self.answers or head.stage == "sampling"
        answers, self.answers = self.answers or [(head, fragment(head.ordered))], []
        head.stage = "idle"
        return answers


def fragment(steps):
    return RolloutFragment(data=None, steps=steps, results=[{"episode_return": steps}], seconds=1)


def sampler_of(scripted, streaming=False, crashes=None, backlog=0):
    plan = Plan(
        make_worker=None, most_runners=2, env_timeout_s=1, streaming=streaming, backlog=backlog
    )
    return PoolSampler(scripted, plan, crashes or Crashes())


@pytest.mark.parametrize(
    ("arrivals", "streaming", "expected"),
    [
        ([(1, 40), (0, 100)], False, [[100], [60, 40]]),
        ([(1, 40), (0, 70)], False, [[70, 30], [60, 40]]),
        ([(0, 50), (1, 70), (1, 10)], False, [[50, 50], [20, 70, 10]]),
        ([(1, 100), (0, 100)], True, [[100], [100]]),
    ],
    ids=["done twice", "partly done twice", "a runner's fragments stay in order", "streaming"],
)
@pytest.mark.parametrize("secondary", ["frozen", "lost"])
def test_late_pieces_neither_grow_a_batch_nor_stall_it(arrivals, streaming, expected, secondary):
    scripted = ScriptedPool([(runner, fragment(steps)) for runner, steps in arrivals])
    scripted.runners[1].stage = "sampling"
    if secondary == "lost":
        scripted.runners.pop()
    sampler = sampler_of(scripted, streaming)
    batches = [[part.steps for part in sampler.sample({}, 100, lambda: None)] for _ in expected]
    assert (batches, sampler.steps) == (expected, 200)
    sampled = sampler.end_iteration()
    assert (sampled.steps_by_node.total(), sampled.runner_s) == (200, len(sampled.results))
    assert sampler.steps == 0


@pytest.mark.parametrize(("backlog", "fragments", "goes_on"), [(0, 1, 0), (1, 1, 1), (1, 2, 0)])
def test_a_runner_goes_on_while_few_of_its_pieces_wait_for_the_learner(backlog, fragments, goes_on):
    scripted = ScriptedPool([(0, fragment(1))] + [(1, fragment(1))] * fragments)
    second = scripted.runners[1]
    second.stage, collect = "sampling", scripted.collect
    scripted.collect = lambda wait_s: setattr(second, "stage", "idle") or collect(wait_s)
    sampler_of(scripted, streaming=True, backlog=backlog).sample({}, 1, lambda: None)
    assert second.ordered == goes_on


@pytest.mark.parametrize(
    ("proven", "crashes", "cause"),
    [
        (False, [Crash("ValueError: no")], "the environment failed: ValueError: no"),
        (True, [Crash("UserError: bad", fatal=True)], "the environment failed: bad"),
        (True, [Crash.of_death("Timeout", False)] * 11, "11 times in one iteration: it hung"),
    ],
)
def test_an_environment_that_is_broken_ends_the_run(proven, crashes, cause):
    sampler = sampler_of(ScriptedPool([(0, c) for c in crashes]), crashes=Crashes(0, proven))
    with pytest.raises(UserError, match=cause):
        sampler.sample({}, 100, lambda: None)


def test_a_flaky_environment_is_counted_and_the_batch_is_filled():
    sampler = sampler_of(ScriptedPool([(0, Crash("oops"))] * 10), crashes=Crashes(3, proven=True))
    assert [part.steps for part in sampler.sample({}, 100, lambda: None)] == [100]
    assert (sampler.crashes.count, sampler.crashes.last) == (13, "oops")


def test_a_failure_while_runners_are_being_gathered_is_not_dropped():
    def nodes():
        raise ConnectionError("the cluster is gone")

    with pytest.raises(ConnectionError), pool.Pool(SimpleNamespace(nodes=nodes)).gathering():
        pass


def test_no_share_outlasts_the_time_that_is_left():
    assert shares.divide(4000, [10, 30], 1, left_s=5) == [50, 150]


def test_when_time_is_up_a_batch_is_what_has_arrived_and_there_is_no_other():
    sampler = sampler_of(ScriptedPool([(0, fragment(7))]))

    def time_passes():
        sampler.until = 0 if sampler._arrived else sampler.until

    assert [part.steps for part in sampler.sample({}, 100, time_passes)] == [7]
    with pytest.raises(OutOfTime):
        sampler.sample({}, 100, time_passes)
