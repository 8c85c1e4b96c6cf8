"""How a batch is shared out, with stand-ins for the runners."""

from types import SimpleNamespace
from unittest import mock

import pytest

from spotrl_trainer import fleet


def orders(steps, speeds, envs=1):
    with mock.patch.object(fleet, "ray"):
        made = fleet.Fleet()
    made._config = SimpleNamespace(num_envs_per_env_runner=envs, batch_mode="truncate_episodes")
    made._members = [
        fleet._Member("id", "node", n, n, mock.Mock(), "idle", steps_per_s=speed)
        for n, speed in enumerate(speeds)
    ]
    made._order(steps, state=None, options={})
    return [member.ordered for member in made._members]


@pytest.mark.parametrize(
    ("steps", "speeds", "envs", "expected"),
    [
        (4000, [1000, 3000], 1, [1000, 3000]),
        (4000, [1000, None], 16, [3984, 16]),
        (4000, [1, 1], 1, [60, 60]),
        (1, [1000, 1000], 1, [1, 0]),
    ],
    ids=["by speed", "a newcomer", "a second a step", "too few to share"],
)
def test_shares(steps, speeds, envs, expected):
    assert orders(steps, speeds, envs) == expected
