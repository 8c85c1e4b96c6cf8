import pytest

from spotrl_contract.protocol.node_files import Progress
from spotrl_contract.spec.schema.sections import Stop
from spotrl_contract.storage import metrics


@pytest.mark.parametrize(
    ("rule", "field"),
    [("episode_return", "episode_return"), ("env_steps", "env_steps"), ("episodes", "episodes"),
     ("iterations", "iteration"), ("time", "training_s")],
)  # fmt: skip
def test_each_stop_rule_is_met_at_its_goal(rule, field):
    stop = Stop(**{rule: 50})
    assert Progress(**{"episodes": 10, field: 49}).rule_met(stop) is None
    assert rule in Progress(**{"episodes": 10, field: 50}).rule_met(stop)


def test_one_lucky_episode_does_not_stop_a_run():
    assert Progress(episodes=1, episode_return=500).rule_met(Stop(episode_return=1)) is None


def test_iterations_lost_to_an_interruption_leave_the_curve(world):
    for epoch, first, last in [(1, 1, 7), (2, 6, 6), (3, 6, 8)]:
        lines = (f'{{"epoch": {epoch}, "iteration": {n}}}\n' for n in range(first, last + 1))
        world.s3.write(metrics.chunk_key("run", epoch, first), "".join(lines).encode())
    curve = metrics.Reader("run").read(world.bucket)
    assert [line["epoch"] for line in curve] == [1] * 5 + [3] * 3
    assert [line["iteration"] for line in curve] == list(range(1, 9))
