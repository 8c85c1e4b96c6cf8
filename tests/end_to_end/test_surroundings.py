"""What an environment finds around it, and what happens when it takes its time."""

import os
from pathlib import Path

import pytest
from support.processes import puppet_spec
from support.waiting import wait_for

import spotrl

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("faults")]


def test_training_export_and_evaluate_all_give_it_its_inputs_and_the_users_home(
    tmp_path, monkeypatch
):
    for name in [name for name in os.environ if name.startswith("SDL_")]:
        monkeypatch.delenv(name)  # Importing PettingZoo, as other tests do, sets one.
    (tmp_path / "data").mkdir()
    (tmp_path / "data/price").write_text("1")
    spec = puppet_spec(
        env="awkward:Surveyor",
        env_config={"home": str(Path.home())},
        inputs={"data": str(tmp_path / "data")},
        stop={"iterations": 1},
    )
    with spotrl.connect() as client:
        run = client.submit(spec)
        record = run.wait()
        assert (record.progress.episode_return, record.model.episode_return) == (111, 111)
        assert run.evaluate(episodes=1) == [111]


def test_a_run_stuck_in_its_environment_stops_without_being_killed(tmp_path):
    spec = puppet_spec(env="awkward:stuck", env_config={"mark": str(tmp_path / "stuck")})
    with spotrl.connect() as client:
        run = client.submit(spec)
        wait_for((tmp_path / "stuck").exists)
        run.stop()
        assert run.wait().state == "stopped"
        assert any(client._target.home.bucket.glob(f"runs/{run.name}/nodes/**/termination.json"))
