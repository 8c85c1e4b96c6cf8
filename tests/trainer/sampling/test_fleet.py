"""How a batch is shared out, with stand-ins for the runners."""

from types import SimpleNamespace
from unittest import mock

import pytest

from spotrl_trainer.sampling import pool


def fleet_of(speeds, envs=1, streaming=False):
    with mock.patch.object(pool, "ray"):
        made = pool.Fleet()
    made._config = SimpleNamespace(num_envs_per_env_runner=envs, batch_mode="truncate_episodes")
    made._streaming = streaming
    made._members = [
        pool._Member("id", "node", n, n, mock.Mock(), "idle", steps_per_s=speed)
        for n, speed in enumerate(speeds)
    ]
    return made


def orders(steps, speeds, envs):
    made = fleet_of(speeds, envs)
    made._order(made._members, steps, state=None, options={})
    return [member.ordered for member in made._members]


def piece(steps):
    return pool.Piece([], steps, seconds=steps / 1000, results=[], metrics={}, connectors={})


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


@pytest.mark.parametrize(
    ("arrivals", "streaming", "expected"),
    [
        ([(1, 40), (0, 100)], False, [[100], [60, 40]]),
        ([(1, 40), (0, 70)], False, [[70, 30], [60, 40]]),
        ([(0, 50), (1, 70), (1, 10)], False, [[50, 50], [20, 70, 10]]),
        ([(1, 100), (0, 100)], True, [[100], [100]]),
    ],
    ids=["done twice", "partly done twice", "a runner's pieces stay in order", "streaming"],
)
@pytest.mark.parametrize("secondary", ["frozen", "lost"])
def test_late_pieces_neither_grow_a_batch_nor_stall_it(arrivals, streaming, expected, secondary):
    made = fleet_of([1000, 1000], streaming=streaming)
    head, other = made._members
    for index, steps in arrivals:
        made._receive(made._members[index], piece(steps))
    other.stage = "sampling"
    if secondary == "lost":
        made._members.remove(other)

    def only_the_head_answers():
        assert head.stage == "sampling"
        made._receive(head, piece(head.ordered))

    made._attend, made._collect = mock.Mock(), only_the_head_answers
    with mock.patch.object(pool, "ray"):
        batches = [[each.steps for each in made.sample(100, state={})] for _ in expected]
    assert batches == expected
    assert (made.steps_by_node.total(), made.pending_steps) == (200, 0)
