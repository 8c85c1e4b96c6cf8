from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from support.scenes import job, launched, receipt, story

from benchmarks import cost, spot_policies
from benchmarks.spot_policies import Window
from spotrl_contract.protocol.record import Pace
from spotrl_coordinator.decide.run import pace

HOUR = {"iterations": 180}


def withhold(world, spot=True):
    world.sagemaker.conditions.has_capacity = lambda _, is_spot: is_spot != spot


def submit(world, within, stop=HOUR, **spec):
    schedule = {"every": "10 iterations"}
    deadline = {"within": within, "reserve": "5m"} | spec.pop("deadline", {})
    world.submit(stop=stop, checkpoint=schedule, deadline=deadline, **spec)


def hours(world, spot):
    jobs = [j for j in world.sagemaker.jobs.values() if j["Environment"]["SPOTRL_SLOT"] != "export"]
    in_market = [j for j in jobs if j["EnableManagedSpotTraining"] == spot]
    return sum(j.get("TrainingTimeInSeconds", 0) for j in in_market) / 3600


def finishes_in_time(world):
    record = world.until(lambda record: record.training_ending)
    assert (record.training_ending.state, world.clock.now() < record.pace.due_at) == (
        "succeeded",
        True,
    )
    world.finish()


def test_with_spot_throughout_nothing_is_on_demand(world):
    submit(world, "90m")
    finishes_in_time(world)
    assert [slot for slot, _, spot in launched(world) if not spot] == ["export"]


def test_with_no_spot_it_measures_then_waits_as_long_as_it_can_and_still_ends_in_time(world):
    withhold(world)
    submit(world, "4h")
    world.run_for(2 * 3600)
    assert hours(world, spot=False) < 0.5
    assert world.record().pace.left_s == pytest.approx(
        3600 - 20 * world.record().progress.iteration, rel=0.02
    )
    assert not any(map(world.sagemaker.billing, world.sagemaker.live))
    finishes_in_time(world)
    assert hours(world, spot=False) < 1.1


@pytest.mark.parametrize("overlap", [True, False])
def test_it_returns_to_spot_and_with_overlap_only_once_that_machine_is_ready(world, overlap):
    world.sagemaker.conditions.downloading_s = 200
    withhold(world)
    submit(world, "150m", {"time": "2h"}, deadline={"overlap": overlap})
    world.until(lambda record: record.state == "training")
    on_demand = job(world)
    withhold(world, spot=None)
    world.until(lambda _: job(world).spot)
    assert ("spot is back" in story(world), on_demand.spot) == (True, False)
    assert (job(world).name in world.machines.of_job) == overlap
    finishes_in_time(world)


def test_a_run_that_slows_down_leaves_spot_before_it_is_too_late(world):
    submit(world, "75m", secondary={})
    world.until(lambda record: record.progress.iteration > 20)
    world.machines.script.iteration_s = world.head().work.script.iteration_s = 30
    world.until(lambda _: not job(world).spot and not job(world, "secondary.0.0").spot)
    assert world.record().progress.iteration < 100


def test_a_slow_start_causes_no_alarm(world):
    world.machines.script.iteration_s = 50
    submit(world, "12h", {"iterations": 2000}, secondary={})
    world.until(lambda record: record.progress.iteration >= 2)
    world.head().work.script.iteration_s = 10
    world.run_for(3600)
    assert (world.notifications, len(launched(world))) == ([], 2)


def test_a_pause_for_too_few_secondaries_lasts_until_it_is_time_for_on_demand(world):
    world.sagemaker.conditions.has_capacity = lambda name, spot: not spot or name == "ml.c5.xlarge"
    scarce = {"instance_type": "ml.c6i.xlarge", "min_count": 1, "capacity_wait": "2m"}
    submit(world, "4h", {"time": "1h"}, secondary=scarce, limits={"wait": "30m"})
    finishes_in_time(world)
    assert "pausing" in story(world)


def test_a_deadline_that_cannot_be_met_is_announced_within_minutes(world):
    submit(world, "30m")
    record = world.until(lambda record: record.warnings)
    assert world.clock.seconds < 600
    assert "training ends 3" in record.warnings["deadline"]
    world.finish()
    assert sum("after its deadline" in text for text in world.notifications) == 1
    assert world.record().state == "succeeded"


def test_without_an_on_demand_quota_it_stays_with_spot(world):
    world.sagemaker.conditions.quotas = {("ml.c5.xlarge", False): 0}
    submit(world, "30m")
    world.finish()
    assert (world.record().state, world.record().epoch) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (
            {"stop": {"episode_return": 1}, "deadline": "1h"},
            "needs a stop rule that can be counted",
        ),
        ({"deadline": "100d"}, "MaxRunHours"),
        ({"deadline": "soon"}, "not a length of time"),
    ],
)
def test_a_deadline_that_means_nothing_is_refused(world, spec, cause):
    world.submit(**spec)
    assert cause in receipt(world, "jobs/run.json")["errors"][0]


def test_the_peers_costs_are_as_worked_out_by_hand():
    """Hourly ticks, so that a change takes one. Spot comes only in the second half."""
    late = Window(3600, [False] * 30 + [True] * 30)
    assert spot_policies.optimum(late) == pytest.approx(20 + 30 / 3)
    assert spot_policies.greedy(late) == 49
    assert spot_policies.uniform_progress(Window(3600, [True] * 60)) == pytest.approx(49 / 3)


@pytest.mark.slow
def test_on_a_fitful_trace_it_beats_uniform_progress_in_time():
    window = Window(195, [tick % 90 < 40 for tick in range(1107)])
    paid, missed = cost.replay([window], overlap=True)
    assert not missed
    assert 0.95 * spot_policies.optimum(window) < paid < spot_policies.uniform_progress(window)


@pytest.mark.parametrize(
    ("overlap", "slack_s", "returns"),
    [(True, 179, False), (True, 180, True), (False, 779, False), (False, 780, True)],
)
def test_a_return_to_spot_needs_slack_for_a_change_unless_it_overlaps(overlap, slack_s, returns):
    now, reserve = datetime(2030, 1, 1, tzinfo=UTC), timedelta()
    known = Pace(due_at=now + timedelta(seconds=36_000 + slack_s), left_s=36_000, change_s=600)
    spec = SimpleNamespace(deadline=SimpleNamespace(overlap=overlap, reserve=reserve))
    draft = SimpleNamespace(now=now, record=SimpleNamespace(pace=known, spec=spec))
    assert pace.markets(draft, "primary", spot=None, on_demand=object()) == (returns, True)
