"""The keys by which a spec leaves its settings to spotrl."""

import pytest

import spotrl
from spotrl_contract.spec import search_plan

LEAST = {"env": "CartPole-v1", "stop": {"env_steps": 1000}}


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"defaults": "rllib"}, "algorithm: is required with `defaults: rllib`"),
        ({"config": {"lerning_rate": 1}}, "config.lerning_rate: PPO has no such setting"),
        ({"config": {"gamma": 2}}, "config.gamma: must be a number from 0 to 1"),
        ({"config": {"clip_param": 0.1, "tau": 0.1}}, "config.tau: PPO has no such setting"),
        (
            {"adjust": {"horizon": 2}, "config": {"gamma": 0.9}},
            "ignored, since config.gamma is set",
        ),
        ({"algorithm": "own:Class", "search": {"budget": 20}}, "search.space: is required"),
    ],
)
def test_refusals(keys, problem):
    with pytest.raises(spotrl.RefusedError, match=problem):
        spotrl.validate(LEAST | keys)


def test_a_search_without_a_space_begins_with_the_chosen_settings_and_leaves_the_users():
    spec = spotrl.validate(LEAST | {"search": {"budget": 20}, "config": {"gamma": 0.9}})
    proposals = search_plan.proposals(spec.search, seed=0)
    first, second = (spec.search.values(next(proposals)) for _ in range(2))
    assert first == {"adjust.learning_rate": 1, "adjust.exploration": 1} != second
    assert spec.evaluation
    assert spotrl.validate(spec.model_dump(mode="json", exclude_defaults=True)) == spec
