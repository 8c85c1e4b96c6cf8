"""Searches, in the simulator. A higher `lr` scores more there, and one over 0.9 diverges."""

from collections import Counter

import pytest
from support.scenes import launched, once, receipt, story

from simulator.searching import by_learning_rate
from simulator.world import Faults, World
from spotrl import RefusedError
from spotrl.history import clearing, costs
from spotrl.history.run_list import Summary
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import Progress, Termination
from spotrl_contract.search.ranking import ranked
from spotrl_contract.storage import record_store


def search(world, highest=0.9, spec=(), **settings):
    world.machines.script.adapt = by_learning_rate
    space = {"config.lr": {"uniform": [0.01, highest]}}
    settings = {"space": space} | ({} if "trials" in settings else {"budget": 8}) | settings
    world.submit(**{"stop": {"iterations": 10}, "seed": 1, "search": settings} | dict(spec))
    return receipt(world, "jobs/run.json")


def finish(world):
    world.finish(within_s=48 * 3600)
    return world.record()


def ask(world, kind, run="run", **asked):
    world.request(kind, run, **asked)
    return receipt(world, f"requests/{run}/{kind}")["errors"]


def decisions(record):
    return [(trial.label, trial.draws, trial.scores) for trial in record.search.trials]


def test_the_best_go_on_and_only_the_winner_is_exported_and_announced(world):
    search(world, budget=12)
    record = finish(world)
    trials, winner = record.search.trials, ranked(record.search)[0]
    assert Counter((t.reached, bool(t.fresh)) for t in trials) == {
        (2, False): 15,
        (5, False): 4,
        (10, False): 3,
        (10, True): 4,
    }
    assert winner.trial.draws == max(trial.draws for trial in trials)
    assert record.model == world.record(winner.best_run.run("run")).model
    assert [slot for slot, *_ in launched(world)].count("export") == 1
    assert world.notifications == [f"run: succeeded: {record.reason}"]
    assert record.progress.episode_return == sum(winner.fresh_scores) / 2
    runs = [world.record(name) for name in record.trial_runs]
    assert sum(run.progress.iteration for run in runs) == record.progress.env_steps / 1000 <= 120
    assert len({run.spec.seed for run in runs}) == len(runs)
    assert [run.name for run in runs if run.spec.record.videos] == [record.search.exported]


def test_lost_events_crashes_and_rollbacks_change_no_decision(world):
    search(world, parallel=1)
    calm = decisions(finish(world))
    with World(seed=1) as rough:
        search(rough, parallel=3)
        rough.faults = Faults(event_lost=0.5, event_repeated=0.3, reply_lost=0.03, crash=0.02)
        for _ in range(6):
            rough.run_for(200)
            for job in filter(rough.is_billing, list(rough.sagemaker.live)):
                rough.sagemaker.interrupt(job, 0)
        assert decisions(finish(rough)) == calm
        assert rough.record().interruptions > 2
        assert "lost a machine, and goes on" in story(rough)


@pytest.mark.parametrize("iterations", [1, 3, 7])
def test_the_budget_holds_though_trials_overshoot_their_rungs(world, iterations):
    search(world, spec={"stop": {"iterations": iterations}})
    record = finish(world)
    assert record.state == "succeeded"
    assert sum(world.record(n).progress.iteration for n in record.trial_runs) <= 8 * iterations


def test_a_trial_that_diverges_is_ranked_last(world):
    search(world, highest=1.5)
    record = finish(world)
    failed = [bool(standing.trial.failure) for standing in ranked(record.search)]
    assert (record.state, failed[-1], failed) == ("succeeded", True, sorted(failed))


def test_trials_that_all_fail_alike_end_the_search_early(world):
    search(world, parallel=1)
    world.machines.script.ending = Termination(outcome="user_error", reason="a", traceback="here")
    record = finish(world)
    assert (record.state, record.traceback, len(launched(world))) == ("failed", "here", 4)
    assert record.reason.startswith("the first 4 trials all failed alike")
    world.machines.script.ending = None
    assert "cannot change" in ask(world, "resume", stop={"iterations": 20})[0]
    assert not ask(world, "resume", env="Mended-v0")
    assert not any(trial.failure for trial in finish(world).search.trials)
    assert (world.record().state, world.record("run.trial1").spec.env) == ("succeeded", "Mended-v0")


def test_trials_with_too_few_episodes_are_not_ranked_by_chance(world, monkeypatch):
    monkeypatch.setattr(Progress, "settled_return", None)
    search(world, parallel=1)
    assert "too few episodes have ended by 20%" in finish(world).reason
    assert len(launched(world)) == 4


def test_a_want_of_machines_stops_the_search_and_costs_no_trial_its_place(world):
    search(world)
    unbroken = decisions(finish(world))
    with World() as other:
        search(other, spec={"limits": {"wait": "1h"}})
        other.until(lambda record: record.search.rung == 1)
        other.sagemaker.conditions.has_capacity = lambda *market: False
        assert (finish(other).state, "limits.wait" in other.record().reason) == ("stopped", True)
        other.sagemaker.conditions.has_capacity = lambda *market: True
        assert not ask(other, "resume")
        assert decisions(finish(other)) == unbroken


def test_instance_hours_cover_all_trials(world):
    search(world, spec={"limits": {"instance_hours": 0.1}})
    record = finish(world)
    used = sum(world.instance_s(world.record(name)) for name in record.trial_runs) / 3600
    assert (record.state, "0.1 instance-hours" in record.reason) == ("stopped", True)
    assert 0.1 <= used < 0.2 < costs.most_instance_hours(record)
    assert "raise limits.instance_hours" in ask(world, "resume")[0]
    assert not ask(world, "resume", limits={"instance_hours": 9})
    assert finish(world).state == "succeeded"


def test_a_search_leaves_other_runs_a_place():
    with World(MaxConcurrentRuns=3) as world:
        assert "at most 2 trials" in search(world, parallel=9)["warnings"][0]
        world.run_for(100)
        world.submit("other")
        assert receipt(world, "jobs/other.json")["run"] == "other"
        world.run_for(5)
        assert world.record("other").state == "starting"


def test_a_stop_and_a_resume_change_no_decision(world):
    search(world)
    unbroken = decisions(finish(world))
    with World() as other:
        search(other)
        for seconds in (0, 100, 400):
            other.run_for(seconds)
            assert not ask(other, "stop")
            assert finish(other).state == "stopped"
            assert not ask(other, "resume")
        assert decisions(finish(other)) == unbroken


def test_a_larger_budget_tries_more_and_repeats_nothing(world):
    search(world)
    before = finish(world)
    assert "raise search.budget to" in ask(world, "resume")[0]
    assert "can only be raised" in ask(world, "resume", search={"budget": 7})[0]
    changed = ask(world, "resume", search={"budget": 20}, env_config={"a": 1})
    assert "env_config.a: cannot change" in changed[0]
    assert not ask(world, "resume", search={"budget": 20})
    assert world.record().model is None
    after = finish(world)
    assert decisions(after)[: len(before.search.trials)] == decisions(before)
    assert (after.state, 14 < after.search.spent <= 20) == ("succeeded", True)
    assert ranked(after.search)[0].trial.draws == max(t.draws for t in after.search.trials)


def test_a_trial_is_steered_and_deleted_only_with_its_search(world):
    search(world)
    assert "stop it first" in ask(world, "delete")[0]
    finish(world)
    world.submit("run.trial99")
    world.finish()
    assert "its search steers" in ask(world, "resume", "run.trial1")[0]
    assert "delete run as a whole" in ask(world, "delete", "run.trial1")[0]
    assert "name one of its trials" in ask(world, "export")[0]
    assert not ask(world, "export", "run.trial1")
    world.finish()
    assert world.record("run.trial1").model
    assert not ask(world, "delete")
    assert {keys.run_of(key) for key in world.s3.keys(keys.RUNS)} == {"run.trial99"}


def test_a_deletion_that_is_refused_for_one_trial_deletes_nothing(world):
    search(world)
    finish(world)
    assert not ask(world, "export", "run.trial5")
    before = {key for key in world.s3.keys(keys.RUNS) if "trial5" not in key}
    assert ask(world, "delete") == ["run.trial5 still has jobs; stop it first"]
    assert (world.record().state, before <= world.s3.items.keys()) == ("succeeded", True)
    with pytest.raises(RefusedError, match="trial5 still has jobs"):
        clearing.require_deletable([Summary.of("run", [world.record()])], world.bucket)


def test_a_trial_that_is_exported_once_its_deletion_has_begun_is_stopped_and_deleted(world):
    search(world)
    finish(world)

    def export():
        world.request("export", "run.trial5")
        world.clock.sleep(5)

    fired = once(world, "put_object", export, key="run.trial1/status")
    assert (ask(world, "delete"), len(fired)) == ([], 1)
    world.finish()
    assert world.s3.keys(keys.RUNS) == []


def test_parallel_changes_no_decision_when_trials_overshoot():
    def decided(parallel):
        with World(MaxConcurrentRuns=10) as world:
            search(world, spec={"stop": {"iterations": 3}}, budget=12, parallel=parallel)
            record = finish(world)
        assert "have overshot" in story(world)
        assert record.search.spent <= 12
        return decisions(record)

    assert decided(1) == decided(3) == decided(8)


def test_two_searches_together_leave_a_place_to_other_runs():
    with World(MaxConcurrentRuns=3) as world:
        space = {"config.lr": {"uniform": [0.01, 0.5]}}
        for name in ("a", "b"):
            world.submit(name, stop={"iterations": 10_000}, search={"space": space, "trials": 9})
        world.run_for(300)
        world.submit()
        world.run_for(120)
        assert world.record().state == "training"


def test_a_trial_whose_name_is_taken_leaves_that_run_alone(world):
    world.submit("run.trial2")
    theirs = world.until(lambda record: record.ended, "run.trial2")
    search(world)
    assert finish(world).search.trials[1].failure == "the name run.trial2 is taken"
    assert world.record("run.trial2").generation == theirs.generation


def test_a_thousand_trials_keep_invocations_short_and_the_record_bounded(world):
    """`benchmarks.scale` plays one to its end. Here the record is filled with the worst by hand."""
    space = {f"env_config.key{n}": {"uniform": [-1e-20, 1e-20]} for n in range(32)}
    search(world, space=space, trials=1000, parallel=2)
    world.until(lambda record: record.search.spent)
    calls = world.calls.total()
    world.until(lambda record: record.search.trials[2].scores)
    assert world.calls.total() - calls < 1000  # So none is made for each trial.
    assert max(world.invocations_s) < 10
    full = world.record().model_copy(deep=True)
    for trial in full.search.trials:
        trial.scores, trial.failure = dict.fromkeys((2, 5, 10), -1 / 3), "\U0001f4a5" * 300
        trial.usage = full.usage * 10
    assert len(full.to_bytes()) < record_store.MAX_BYTES / 2


def test_the_budget_that_a_refusal_advises_is_taken(world):
    search(world)
    finish(world)
    advised = int(ask(world, "resume")[0].split()[-1])
    assert ask(world, "resume", search={"budget": advised - 1})
    assert not ask(world, "resume", search={"budget": advised})


def test_where_the_first_trials_tie_the_cut_is_made_later(world):
    def sparse(script, record):
        script.score = lambda iteration: record.spec.config["lr"] * (iteration > 4)

    search(world, budget=20)
    world.machines.script.adapt = sparse
    record = finish(world)
    firsts = record.search.firsts
    assert Counter(trial.reached for trial in firsts) == {6: 16, 10: 4}
    assert ranked(record.search)[0].trial.draws == max(trial.draws for trial in firsts)
    assert record.search.spent <= 20
