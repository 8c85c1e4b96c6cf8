import pytest
from support.scenes import LONG, receipt

from simulator.searching import by_learning_rate
from spotrl.history import costs

PRICES = {"ml.c5.xlarge": 6, "ml.m5.large": 1}  # Ten cents a minute.


def spent(world):
    return world.record().dollars(world.clock.now(), PRICES)


def resume(world, **asked):
    world.request("resume", **asked)
    return receipt(world, "requests/run/resume")["errors"]


@pytest.mark.parametrize("spot", [True, False])
def test_a_run_stops_at_its_dollars_and_only_then_gets_its_spot_discount(world, spot):
    world.submit(stop=LONG, prices=PRICES, limits={"dollars": 3}, primary={"spot": spot})
    world.finish()
    record = world.record()
    assert record.reason.startswith("it used its $3.00, with unbilled spot at the on-demand price")
    assert 30 <= world.instance_s(record) / 60 < 32
    assert (spent(world) < 3) == spot
    assert spent(world) < costs.most_dollars(record) == 3 + 0.5 + 4 * 2 * 6
    (job,) = world.sagemaker.jobs.values()
    assert job["StoppingCondition"]["MaxRuntimeInSeconds"] == 35 * 60
    assert bool(resume(world)) != spot


def test_a_resume_on_another_type_still_counts_what_was_spent(world):
    world.submit(stop=LONG, prices=PRICES, limits={"dollars": 1}, primary={"spot": False})
    world.finish()
    moved = world.record().spec.model_dump(mode="json") | {
        "primary": {"instance_type": "ml.m5.large"},
        "export": {"instance_type": "ml.m5.large"},
        "prices": {"ml.m5.large": 1},
    }
    assert "is spent; raise limits.dollars" in resume(world, spec=moved)[0]
    assert resume(world, spec=moved, limits={"dollars": 2}) == []


@pytest.mark.parametrize(("prices", "problem"), [(PRICES, "is spent"), ({}, "used ml.c5.xlarge")])
def test_a_limit_that_comes_later_counts_all_that_was_spent(world, prices, problem):
    world.submit(stop=LONG, prices=prices, limits={"instance_hours": 0.5}, primary={"spot": False})
    world.finish()
    moved = world.record().spec.model_dump(mode="json") | {
        "primary": {"instance_type": "ml.m5.large"},
        "export": {"instance_type": "ml.m5.large"},
        "prices": {"ml.m5.large": 1},
        "limits": {"instance_hours": 0.6},
    }
    assert resume(world, spec=moved) == []
    world.finish()
    assert problem in resume(world, limits={"dollars": 1, "instance_hours": 9})[0]


def test_a_search_stops_as_a_whole(world):
    world.machines.script.adapt = by_learning_rate
    search = {"space": {"config.lr": {"uniform": [0.01, 0.5]}}, "budget": 20}
    on_demand = {"primary": {"spot": False}, "stop": {"iterations": 100}}
    world.submit(search=search, prices=PRICES, limits={"dollars": 4}, **on_demand)
    world.finish()
    assert "its $4.00" in world.record().reason
    assert len(world.record().trial_runs) > 2
    assert 4 <= spent(world) < 4 + 0.5 * world.record().spec.search.parallel


def test_a_limit_without_a_price_is_refused(world):
    world.submit(prices={"ml.c5.xlarge": 1}, limits={"dollars": 4})
    assert "needs the price of ml.m5.large" in receipt(world, "jobs/run.json")["errors"][0]
