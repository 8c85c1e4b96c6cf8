"""A bug ends a run; its user fixes it, and goes on."""

import json
import re

import pytest
from support.processes import command, finish, left_over

import spotrl

pytestmark = pytest.mark.slow

GAME = """
import gymnasium as gym, numpy as np, os

class Game(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=1, size=2):
        self.pay, self.observation_space = pay, gym.spaces.Box(-1, 1, (size,))
        self.bonus = int(open("/opt/ml/input/data/tables/bonus").read()) * int(os.environ["TIMES"])

    def reset(self, seed=None, options=None):
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        return self.reset()[0], self.pay + self.bonus + 1000, True, False, {}  # The bug.

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)
"""
SPEC = """
algorithm: DQN
env: game:Game
source: src
inputs: {tables: tables}
environment: {TIMES: 2}
config: {min_sample_timesteps_per_iteration: 50, min_time_s_per_iteration: 0}
stop: {iterations: 3}
export: {trial: false, episodes: 2}
record: {videos: false}
"""


def test_a_run_goes_on_with_fixed_code_and_refuses_what_does_not_fit(tmp_path, monkeypatch):
    def said(*arguments, code=0):
        found, output = finish(command(*arguments))
        assert found == code
        return output

    monkeypatch.chdir(tmp_path)
    for name, text in {"job.yaml": SPEC, "src/game.py": GAME, "tables/bonus": "5"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    said("run", "job.yaml")
    (tmp_path / "src/game.py").write_text(GAME.replace(" + 1000", ""))
    assert "return 1,011 ± 0 over 2 episodes" in said("evaluate", "job", "--episodes", 2)

    more = "--set", "stop.iterations=6"
    output = said("resume", "job", *more, "--set", "env_config.size=3", code=1)
    assert re.search(r"warning: .*src differs from the run's source", output)
    assert re.search(r"do not fit the checkpoint: it has Box.*\(2,\).*start a new run", output)

    output = said("resume", "job", "--spec", "job.yaml", *more, "--set", "config.lr=1e-5")
    assert re.findall(r"changed (\S+):", output) == ["config.lr", "source", "stop.iterations"]
    with spotrl.connect() as client:
        status = (run := client.run("job")).status()
        assert [line["episode_return"] for line in run.metrics()] == [1011] * 3 + [11] * 3
        assert (status.checkpoint("best").score, status.model.episode_return) == (11, 11)
        assert run.report().count('class="change"') == 2
    first = "--checkpoint", status.checkpoints[0].id, "--episodes", 1
    output = said(
        "evaluate", "job", *first, "--set", "env_config.pay=2", "--video", "a.mp4", "--json"
    )
    assert json.loads(output.splitlines()[-1])["returns"] == [12]
    assert (tmp_path / "a.mp4").stat().st_size
    assert left_over() == []
