from types import SimpleNamespace

import pytest

from spotrl.history import group_verdicts
from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol.record import Model


def group(name, *scores):
    def run(score):
        model = Model(prefix="", checkpoint="c", episode_return=score, info={"cost": score})
        spec = SimpleNamespace(info_signs={"cost": -1})
        return SimpleNamespace(model=model, best="c", latest="c", spec=spec)

    return SimpleNamespace(name=name, statuses=list(map(run, scores)))


GROUPS = [
    group("low", 1, 2, 3),
    group("high", 11, 12, 13),
    group("near", 9, 12, 14),
    group("one", 5),
]


def test_the_best_group_is_held_against_each_other():
    texts = [own["text"] for own in group_verdicts.of(GROUPS, "episode_return", [])]
    assert [text.partition(":")[0] for text in texts] == [
        "high is not clearly better than near",
        "high and one have too few seeds to tell",
        "high is better than low",
    ]


def test_a_key_of_info_has_its_own_direction():
    (found,) = group_verdicts.of(GROUPS[:2], "cost", ["env_config.level"])
    assert (found["best"], found["verdict"], found["difference"]) == ("low", "better", -10)
    assert found["text"].endswith("They differ in env_config.level too")
    with pytest.raises(RefusedError, match="there are episode_return, cost"):
        group_verdicts.of(GROUPS, "costs", [])
