"""A search's space, its plan, and how its trials are scored and ranked."""

import itertools
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol.node_files import Progress
from spotrl_contract.protocol.search import Membership, SearchState, Trial
from spotrl_contract.search import ranking
from spotrl_contract.search.trial_specs import spec_of
from spotrl_contract.spec import search_plan
from spotrl_contract.spec.checks.validation import check_spec, varied
from spotrl_contract.spec.overrides import override
from spotrl_contract.spec.schema import paths
from spotrl_contract.spec.schema.search import Search
from spotrl_contract.spec.schema.sections import Stop

SPEC = """algorithm: PPO
env: CartPole-v1
stop: {stop}
search:
  {extent}
  space:
    {space}
{more}
"""
LR = {"config.lr": {"loguniform": [1e-5, 1e-2]}}


def checked(
    space="config.lr: {choice: [0.1, 0.2]}", extent="trials: 2", more="", stop="{time: 1h}"
):
    text = SPEC.format(space=space, extent=extent, more=more, stop=stop)
    return check_spec(paths.read_spec(text.encode()))


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        ("config.gama: {uniform: [0.9, 0.99]}", "did you mean gamma"),
        ("lr: {uniform: [0.1, 0.2]}", "would be config.lr, and a command's hyperparameters.lr"),
        ("confg.lr: {uniform: [0.1, 0.2]}", "did you mean config"),
        ("config.lr: {uniform: [1e-2, 1e-5]}", "the low bound comes first"),
        ("config.lr: {loguniform: [0, 1e-2]}", "0 has no logarithm"),
        ("config.lr: {log_uniform: [1e-5, 1e-2]}", "must be one of uniform, loguniform"),
        ("config.lr: [1e-5, 1e-2]", "must be one of uniform, loguniform"),
        ("config.lr: {choice: [0.1, 0.1]}", "lists a value twice"),
        ("config.gamma: {uniform: [0.9, 1.5]}", "1.5"),
        ("config.num_epochs: {uniform: [2, 20]}", "whole number"),
        ("config.num_epochs: {choice: [2, many]}", "many"),
        ("config.tau: {uniform: [0.1, 0.2]}", "PPO"),
        ("config.train_batch_size_per_learner: {uniform: [1000, 1e6]}", "whole number"),
        ("seed: {randint: [1, 9]}", "cannot be searched"),
        ("config.seed: {grid_search: [1, 2]}", "cannot be searched"),
        ("checkpoint: {choice: [{best_by: a}, {}]}", "decides checkpoint.best_by"),
        ("env_config.a: {choice: [1]}\n    env_config: {choice: [{}]}", "what env_config sets"),
        ("config.lr: {choice: [1], uniform: [1, 2]}", "make one of them null"),
    ],
)
def test_a_bad_space_is_refused_with_its_line(space, cause):
    with pytest.raises(RefusedError, match=f"^line 7: search.space.*{cause}"):
        checked(space)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"extent": "trials: 1001"}, "line 5: search.trials"),
        (
            {"extent": "budget: 9000", "space": "config.lr: {uniform: [0.1, 1]}"},
            "than 1,000 trials",
        ),
        ({"extent": "parallel: 2"}, "needs `budget: 30`"),
        ({"extent": "budget: 2\n  finalists: 2"}, "must be at least 6"),
        ({"extent": "trials: 2", "space": "config.lr: {grid_search: [1, 2, 3]}"}, "the grid's 3"),
        ({"extent": "budget: 5\n  seeds: 5"}, "needs a budget of 7"),
        ({"stop": "{episode_return: 400}"}, "a search needs one of env_steps"),
        ({"more": "seed: [1, 2]"}, "search.seeds"),
        ({"more": "deadline: 3h"}, "limits.instance_hours"),
    ],
)
def test_a_search_that_cannot_be_carried_out_is_refused(parts, cause):
    with pytest.raises(RefusedError, match=cause):
        checked(**parts)


def test_a_value_that_the_space_overrules_is_pointed_out():
    (warning,) = checked(more="config: {lr: 0.5}")[1]
    assert warning == "line 8: config.lr: has no effect, since search.space gives its values"


def test_values_that_do_not_go_together_are_pointed_out():
    space = "algorithm: {grid_search: [PPO, DQN]}\n    config.clip_param: {uniform: [0.1, 0.3]}"
    assert "about 50% of its trials cannot run" in checked(space)[1][0]


def test_a_space_smaller_than_its_trials_is_tried_whole():
    assert search_plan.planned(checked(extent="trials: 100")[0].search) == [2, 2, 2]


def test_a_space_is_changed_by_its_keys():
    text = SPEC.format(space="a: 1", extent="trials: 2", more="secondary: {}", stop="{time: 1h}")
    read = paths.read_spec(text.encode())
    override(read, "search.space.a", None)
    override(read, "search.space.secondary.count.choice", [1, 2])
    spec = check_spec(read)[0]
    assert varied(spec, spec.search.values([1]))[0].secondary[0].count == 2


def test_fresh_seeds_meet_other_episodes():
    spec = checked(more="name: a\nseed: 1\nevaluation: {}")[0]
    runs = [Trial(number=n, fresh=fresh, draws=[0], goal=10) for n in (1, 2) for fresh in (0, 1)]
    seeds = [spec_of(run, spec).evaluation.seed for run in runs]
    assert seeds[:2] == seeds[2:]
    assert abs(seeds[0] - seeds[1]) > 1000


def test_a_choice_is_read_as_its_key_would_be():
    space = checked("environment.LEVEL: {choice: [1.10, NO]}")[0].search.space
    assert space["environment.LEVEL"].choice == ["1.10", "NO"]


def first(count, space, seed=0):
    search = Search(space=space, trials=count)
    drawn = itertools.islice(search_plan.proposals(search, seed), count)
    return [search.values(point) for point in drawn]


def test_proposals_follow_from_the_seed_alone():
    epochs = {"config.num_epochs": {"randint": [2, 5]}}
    assert first(9, LR | epochs) == first(9, epochs | LR) != first(9, LR | epochs, seed=1)
    assert first(1, LR, seed=1) == [{"config.lr": 0.000386932}]  # In every later release too.


def test_draws_are_spread_as_their_names_say():
    drawn = first(900, LR | {"n": {"randint": [2, 5]}, "g": {"grid_search": ["a", "b"]}})
    decades = Counter(f"{point['config.lr']:e}"[-1] for point in drawn)
    assert sorted(decades) == ["3", "4", "5"]
    assert min(decades.values()) > 250
    assert {point["n"] for point in drawn} == {2, 3, 4}
    assert Counter(point["g"] for point in drawn) == {"a": 450, "b": 450}


def test_a_finite_space_is_tried_whole_and_once():
    drawn = first(99, {"a": {"choice": [1, 2, 3]}, "b": {"grid_search": [1, 2]}})
    assert sorted(tuple(point.values()) for point in drawn) == [
        *itertools.product((1, 2, 3), (1, 2))
    ]


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(1, 300), st.booleans(), st.integers(1, 10))
def test_the_plan_is_the_largest_within_the_budget(budget, early_stopping, seeds):
    search = Search(space=LR, budget=budget, early_stopping=early_stopping, seeds=seeds)
    counts = search_plan.planned(search)
    one_more = search_plan.counts(search, counts[0] + 1)
    assert counts[0] >= 1
    assert search_plan.cost(search, counts) <= budget + 1e-6 < search_plan.cost(search, one_more)


def score(*points, goal=10):
    trial = Membership(search="", whole=Stop(iterations=100, episode_return=400), goal=goal)
    for iteration, value in points:
        trial.take(Progress(iteration=iteration, episodes=99, episode_return=value), value)
    return trial.score


def test_a_score_is_the_mean_of_the_last_three_tenths_whatever_else_is_saved():
    tenths = [(10, 1), (20, 2), (30, 3), (40, 4), (50, 8)]
    assert score(*tenths) == score((5, 99), *tenths[:4], (44, 99), (40, 99), tenths[4]) == 5


@pytest.mark.parametrize("batch", [1, 7, 10, 20, 33, 60])
@pytest.mark.parametrize(("goal", "expected"), [(2, 15), (5, 40), (10, 90)])
def test_one_curve_has_one_score_whatever_the_batch(batch, goal, expected):
    points = ((steps, steps) for steps in range(0, 10 * goal + batch, batch))
    assert score(*points, goal=goal) == pytest.approx(expected)


def test_a_trial_that_meets_its_return_early_has_that_return():
    assert score((10, 20), (20, 90), (23, 410)) == 410


def verdict(*finalists):
    trials = [
        Trial(number=number, fresh=fresh, draws=[], goal=10, scores={10: score})
        for number, scores in enumerate(finalists, 1)
        for fresh, score in enumerate(scores)
    ]
    return ranking.verdict(SearchState(trials=trials), "episode_return")


def test_the_winner_is_reported_by_fresh_seeds_alone_and_with_its_rivals():
    assert verdict([208, -20, -16], [150, 100, 104]) == (
        "trial2 won, with episode_return 102 (s.d. 2.83) on 2 fresh seeds"
    )
    assert verdict([150, 90, 130], [140, 80, 120]).endswith("cannot be told apart from trial2")
    assert verdict([150]).endswith("the one seed that it was chosen by, which flatters it")
