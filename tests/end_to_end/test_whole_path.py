"""Real processes: the command line, the local cloud, Ray and the export."""

import json
import re
import signal

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from support import ROOT, SUPPORT, iam
from support.browser import inspect
from support.processes import command, finish, left_over, puppet_spec
from support.waiting import wait_for
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import spotrl
from spotrl_contract.storage import metrics
from spotrl_local.template import Template

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def status(home, run):
    path = home / f"bucket/runs/{run}/status.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def mean_return(act):
    """Twenty new episodes, played as one batch."""
    envs = gym.make_vec("CartPole-v1", 20, vectorization_mode="sync")
    observations, _ = envs.reset(seed=12345)
    returns, going = np.zeros(20), np.ones(20, bool)
    while going.any():
        observations, rewards, terminated, truncated, _ = envs.step(act(observations))
        returns, going = returns + rewards * going, going & ~(terminated | truncated)
    return returns.mean()


def test_the_demo(tmp_path, home):
    import tensorflow as tf

    out, watch = (
        tmp_path / "out",
        {"PYTHONPATH": str(SUPPORT / "watch"), "WATCH_FOLDER": str(tmp_path)},
    )
    spec = ROOT / "examples/cartpole.yaml"
    # Longer than the example, which can be over before a runner has started on a busy machine.
    longer = "stop.episode_return=501", "stop.env_steps=200000", "checkpoint.every=15 iterations"
    options = "--interrupt", "primary@3", "--out", out, *(f"--set={setting}" for setting in longer)
    code, output = finish(command("run", spec, *options, **watch))
    assert code == 0
    assert left_over() == []

    record, curve = json.loads((out / "status.json").read_text()), lines(out / "metrics.jsonl")
    assert (record["state"], record["interruptions"], record["serial"]) == ("succeeded", 1, 3)
    assert [line["iteration"] for line in curve] == list(range(1, len(curve) + 1))
    assert next(line for line in curve if line["epoch"] == 2)["iteration"] > 45
    for epoch in (1, 2):
        nodes = {node for line in curve if line["epoch"] == epoch for node in line["steps_by_node"]}
        assert nodes == {"primary", "secondary.0.0"}
    assert all(2048 <= sum(line["steps_by_node"].values()) < 2048 + 16 for line in curve)

    session = onnxruntime.InferenceSession(out / "model/model.onnx")
    assert mean_return(lambda batch: session.run(["action"], {"observation": batch})[0]) >= 450
    saved = tf.saved_model.load(str(out / "model/1"))
    serve = saved.signatures["serving_default"]
    assert mean_return(lambda batch: serve(observation=batch)["action"].numpy()) >= 450

    seen = inspect((out / "report.html").read_text(), tmp_path)
    assert (seen["marks"], seen["videos"]) == (2, [pytest.approx(500 / 30, abs=2)])
    board = EventAccumulator(str(out / "tensorboard")).Reload().Tensors("iteration")
    assert [point.step for point in board] == [line["env_steps"] for line in curve]
    logged = finish(command("logs", "cartpole", "--node", "primary"))[1]
    assert "secondary.0.0  " not in logged
    for name, field in {
        "episode_reward_mean": "episode_return",
        "timesteps_total": "env_steps",
    }.items():
        found = re.findall(metrics.PATTERNS[name], logged)
        assert {line[field] for line in curve} <= set(map(float, found))

    assert lines(tmp_path / "contacts") == []
    needed = [need for call in lines(tmp_path / "calls") for need in iam.needs(*call)]
    assert {action for action, *_ in needed} == {"s3:GetObject", "s3:PutObject"}
    template, tags = Template(), {"aws:PrincipalTag/spotrl-run": "cartpole"}
    assert [n for n in needed if not iam.allows(template, "TrainerRole", *n[:2], n[2] | tags)] == []
    files = [path for path in home.rglob("*") if path.is_file()]
    tokens = [path.read_bytes() for path in files if path.name == "token"]
    everything = output.encode() + b"".join(p.read_bytes() for p in files if p.name != "token")
    assert len(tokens) == 2
    assert not any(token in everything for token in tokens)


def test_two_commands_at_once_each_end_with_their_user_error(tmp_path):
    specs = {
        "unknown": ({"env": "CartPol-v1"}, "Did you mean: `CartPole`"),
        "broken": ({"env_config": {"broken": True}, "secondary": {}}, 'toys.py", line'),
    }
    started = {}
    for name, (changes, _) in specs.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(puppet_spec(**changes)))
        started[name] = command("run", tmp_path / f"{name}.json", "--out", tmp_path / name)
    for name, process in started.items():
        assert finish(process)[0] == 1
        record = json.loads((tmp_path / name / "status.json").read_text())
        assert (record["state"], record["jobs"]) == ("failed", {})
        assert specs[name][1] in record["traceback"]
    assert left_over() == []


def test_signals_leave_no_process_and_lose_no_checkpoint_even_with_slow_steps(tmp_path, home):
    spec = puppet_spec(
        env_config={"step_s": 1},
        algorithm="DQN",
        primary={"count": 2},
        checkpoint={"every": "1000 iterations"},
    )
    spec["config"] = {"rollout_fragment_length": 4, "min_sample_timesteps_per_iteration": 4}
    (tmp_path / "slow.json").write_text(json.dumps(spec))

    def curve():
        return [
            line for path in sorted(home.glob("bucket/runs/slow/metrics/*")) for line in lines(path)
        ]

    process = command("run", tmp_path / "slow.json", "--out", tmp_path)
    wait_for(lambda: any(len(line["steps_by_node"]) == 2 for line in curve()))
    process.send_signal(signal.SIGTERM)
    assert finish(process)[0] == 1
    saved = status(home, "slow")["checkpoints"]
    assert [checkpoint["progress"]["iteration"] for checkpoint in saved] == [len(curve())]
    assert {sum(line["steps_by_node"].values()) for line in curve()} == {4}
    assert (home / "bucket/runs/slow/replay" / saved[0]["replay_from"]).exists()
    assert left_over() == []

    process = command("resume", "slow")
    wait_for(lambda: status(home, "slow")["epoch"] == 2 and curve()[-1]["epoch"] == 2)
    process.kill()
    finish(process)
    wait_for(lambda: not left_over())
    code, output = finish(command("status", "slow"))
    assert (code, status(home, "slow")["checkpoints"]) == (0, saved)
    assert "`spotrl resume` goes on" in output
    assert status(home, "slow")["state"] == "stopped"  # With no wait for the sweep.
    assert status(home, "slow")["progress"]["iteration"] >= saved[0]["progress"]["iteration"]
    assert status(home, "slow")["epoch"] == 2


def test_the_doctor_sees_a_primary_and_a_secondary_reach_each_other():
    code, output = finish(command("doctor", "--live"))
    assert (code, output.splitlines()[-2:]) == (
        0,
        ["ok    a job's log arrives", "ok    a primary and a secondary reach each other"],
    )


def test_a_module_without_a_saved_model_is_announced_early_and_can_start_another_run(
    tmp_path, home
):
    spec = puppet_spec(
        env="toys:Guess",
        defaults="rllib",
        # Training at full speed would starve the recording, which yields the processor to it.
        env_config={"observations": "dict", "step_s": 0.01},
        config={"rl_module": "rllib_toys:Own", "model_config": {"function": "sin"}, "lr": 0.01},
        checkpoint={"every": "5 iterations", "best_by": "-cost"},
        export={},
        record={"trajectories": 2, "profile": True, "every": "1s"},
    )
    with spotrl.connect() as client:
        first = client.submit(spec)
        wait_for(lambda: len(first.metrics()) > 30)  # The status would be a heartbeat later.
        warned = first.wait(lambda status: status.warnings)
        assert "operator Sin" in warned.warnings["export"]
        wait_for(lambda: any(home.glob(f"bucket/runs/{first.name}/output/trajectories/*")))
        first.stop()
        best = first.wait().checkpoint("best")
        assert best.score == -first.metrics()[best.progress.iteration - 1]["info"]["cost"]
        assert "there is no video" in first._repr_html_()
        profile = first.fetch(tmp_path / "first") / "output/profile/epoch-1.txt"
        assert "training_step" in profile.read_text()
        changes = {"warm_start": first.name, "stop.iterations": 1, "export.trial": False}
        second = client.submit(spec, changes)
        assert second.wait().state == "succeeded"
        # Choosing at random earns 0.6 an episode, and the best policy 1.2.
        assert second.metrics()[0]["episode_return"] > 1
        files = {path.name for path in (second.fetch(tmp_path / "out") / "model").iterdir()}
    assert files == {"card.json", "episode.json", "model.json", "model.onnx"}


def test_a_new_users_first_two_commands(tmp_path, home):
    assert finish(command("init", tmp_path / "job.yaml"))[0] == 0
    assert finish(command("init", tmp_path / "job.yaml"))[0] == 2
    code, output = finish(command("check", tmp_path / "job.yaml"))
    assert (code, output.splitlines()[-1]) == (0, "exported and verified: ONNX, SavedModel")
    assert "chose PPO, because steps are cheap" in output
    assert "it trains on the array engine" in output
    assert re.search(r"sampled 4,\d{3} steps, at [\d,]+ a second", output)
    assert (left_over(), home.exists()) == ([], False)


def test_a_submitted_group_outlives_the_command_and_is_steered_as_one(tmp_path, home):
    def spotrl(*arguments):
        return finish(command(*arguments))[1]

    (tmp_path / "many.json").write_text(
        json.dumps(puppet_spec(seed=[1, 2], limits={"instance_hours": 1}))
    )
    assert "many can use at most 19 instance-hours" in spotrl("submit", tmp_path / "many.json")
    following = command("logs", "many.seed2", "--follow", "--json")
    watching = command("watch", "many", "--json")
    wait_for(lambda: all(status(home, f"many.seed{n}").get("epoch") for n in (1, 2)))
    assert spotrl("stop", "many") == "many.seed1: stopped\nmany.seed2: stopped\n"
    last = json.loads(finish(following)[1].splitlines()[-1])
    assert (last["node"], last["line"][9:].split(":")[0]) in {
        ("primary", "signalled"),
        ("primary", "dismissed"),
    }
    assert json.loads(finish(watching)[1].splitlines()[-1])["state"] == "stopped"
    wait_for(lambda: not left_over())
    assert re.fullmatch(r"many .* 2 stopped +PPO .*\n", spotrl("list"))
    spotrl("fetch", "many", "--out", tmp_path / "out")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"report.html", "seed1", "seed2"}
    assert re.fullmatch(r"many: .*B\ndeleted many\n", spotrl("delete", "many", "--yes"))
    assert [*home.glob("bucket/runs/*"), *home.glob("logs/*/")] == []
