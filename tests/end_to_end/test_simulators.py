"""A learner that has no simulator, and a secondary that runs one written in C."""

import json

import pytest
from support.processes import left_over, marked
from support.simulators import corridor
from support.waiting import wait_for

import spotrl

pytestmark = pytest.mark.slow

# With large steps and no entropy, PPO can unlearn the corridor for good before it is evaluated.
STEADY = {"lr": 0.001, "entropy_coeff": 0.1, "num_epochs": 4}


def test_it_trains_through_the_loss_of_a_simulator_and_of_its_only_secondary(tmp_path, monkeypatch):
    spec = {
        "algorithm": "PPO",
        "env": "corridor:Client",
        "source": str(source := corridor(tmp_path / "src")),
        "simulator": "./corridor {port}",
        "primary": {"runners": 0},
        "secondary": {},
        "environment": {"NO_CORRIDOR_ON": "primary export"},
        "config": {"train_batch_size_per_learner": 256, "minibatch_size": 64} | STEADY,
        "checkpoint": {"every": "20 iterations"},  # However slowly, it has seen enough to check by.
        "evaluation": {"episodes": 1},
        "export": {"trial": False},
        "stop": {"time": "1h"},
    }
    monkeypatch.setenv("TEST_HOME", str(tmp_path / "home"))
    with spotrl.connect() as client:
        run = client.submit(spec)
        wait_for(run.metrics)
        next(p for p in marked(TEST_HOME=str(tmp_path / "home")) if p.name() == "corridor").kill()
        assert "the simulator was killed" in run.wait(lambda s: s.last_env_crash).last_env_crash
        run.interrupt("secondary")
        run.wait(lambda status: status.interruptions)
        lost_at = len(run.metrics())
        wait_for(lambda: len(run.metrics()) > lost_at + 5)
        run.wait(lambda status: status.best and status.checkpoint("best").score == 10)
        run.stop()
        run.wait()
        run.export()
        assert run.wait().export_ending is None
        assert {node for line in run.metrics() for node in line["steps_by_node"]} == {
            "secondary.0.0"
        }
        told = {node for node, line in run.logs() if line.endswith(": the corridor is open")}
        model = run.fetch(tmp_path / "out") / "model"
    card = json.loads((model / "card.json").read_text())
    assert (told, card["episode_return"]) == ({"secondary.0.0"}, 10)
    assert card["return_from"] == "its checkpoint's evaluation on a secondary"
    assert card["policies"][0]["steps_compared"] >= 256
    assert spotrl.evaluate(model, 2, [source]) == [10, 10]
    assert left_over() == []
