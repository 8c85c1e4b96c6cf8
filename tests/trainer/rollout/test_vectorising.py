from functools import partial

import pytest

from spotrl_trainer.envs.making import make
from spotrl_trainer.rollout import vectorising


@pytest.mark.parametrize(
    ("step_s", "megabytes", "batch", "runners", "envs"),
    [(2e-5, 0, 9000, 1, 32), (2e-3, 0, 4000, 1, 8), (1, 0, 4000, 1, 1), (2e-5, 200, 4000, 1, 2),
     (2e-5, 0, 4000, 7, 4), (2e-5, 0, 2048, 1, 16), (2e-5, 0, 40, 1, 1)],
    ids=["cheap", "costlier", "slow", "large", "many runners", "128 steps each", "a small batch"],
)  # fmt: skip
def test_environments_are_stepped_together_where_that_pays(step_s, megabytes, batch, runners, envs):
    assert vectorising.choose(vectorising.Cost(step_s, megabytes * 2**20), batch, runners) == envs


def test_an_environment_that_fails_or_shares_its_state_stays_alone():
    assert vectorising.measure(partial(make, "old_envs:Shared", {})) is None
    assert vectorising.measure(partial(make, "old_envs:Hotel", {}))
    assert vectorising.measure(partial(make, "toys:Puppet", {"step_s": 0.02})).step_s >= 0.02
    assert vectorising.measure(partial(make, "toys:Puppet", {"broken": True})) is None
